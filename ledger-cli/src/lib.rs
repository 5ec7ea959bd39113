//! The commands of `vpnw`. They are a library so that the man pages can be made from their definitions.

mod commands;
mod sink;

pub use commands::{Cli, not_run};
