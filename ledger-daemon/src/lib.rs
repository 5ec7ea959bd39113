//! The recorder: [`probes`] hands up the kernel's records, [`observe`] turns them into events, and
//! [`recorder`] seals those. [`service`] and [`guard`] are the two ways to run it.

pub mod cgroup;
pub mod cli;
mod clock;
pub mod config;
pub mod door;
pub mod enforce;
pub mod guard;
pub mod names;
pub mod observe;
pub mod probes;
pub mod recorder;
pub mod service;
