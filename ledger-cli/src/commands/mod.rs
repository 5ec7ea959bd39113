//! The command line: one module for each subcommand.

#[cfg(target_os = "linux")]
mod doctor;
#[cfg(target_os = "linux")]
mod guard;
mod key;
mod query;
mod verify;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Records where a program sends data, in a ledger that shows any later change.
#[derive(Parser)]
#[command(name = "vpnw", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command and record where it sends data
    #[cfg(target_os = "linux")]
    Guard(guard::Args),
    /// Show where data went: one row for each destination
    Where(query::r#where::Args),
    /// Show the events, or one flow's story
    Log(query::log::Args),
    /// Check that a ledger or book is as it was written
    Verify(verify::Args),
    /// Show this machine's public key, trust another's, or rotate it
    Key(key::Args),
    /// Show what this machine supports, and the remedy for each thing it lacks
    #[cfg(target_os = "linux")]
    Doctor(doctor::Args),
}

impl Cli {
    pub fn run(self) -> ExitCode {
        match self.command {
            Command::Verify(args) => verify::run(&args),
            Command::Key(args) => key::run(&args),
            #[cfg(target_os = "linux")]
            Command::Guard(args) => guard::run(&args),
            Command::Where(args) => query::r#where::run(&args),
            Command::Log(args) => query::log::run(&args),
            #[cfg(target_os = "linux")]
            Command::Doctor(args) => doctor::run(&args),
        }
    }
}

/// Shows help, or what is wrong with the command line.
pub fn not_run(error: clap::Error) -> ExitCode {
    #[cfg(target_os = "linux")]
    if error.use_stderr() && std::env::args_os().nth(1).is_some_and(|word| word == "guard") {
        return guard::wrong_call(&error);
    }
    if error.use_stderr() && std::env::args_os().nth(1).is_some_and(|word| word == "verify") {
        return verify::wrong_call(&error);
    }
    error.exit()
}
