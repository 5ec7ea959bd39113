//! Debian's kernels under QEMU, with systemd as PID 1.

mod image;
mod machine;
pub mod suite;

pub use image::{Image, Kernel};
pub use machine::{Boot, Machine};
