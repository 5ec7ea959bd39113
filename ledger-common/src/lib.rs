//! Records shared by the probes and the recorder.
#![no_std]
