//! The recorder.

pub mod names;
