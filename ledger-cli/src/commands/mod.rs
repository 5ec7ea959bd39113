//! The command line: one module for each subcommand.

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
enum Command {}

impl Cli {
    pub fn run(self) -> ExitCode {
        match self.command {}
    }
}
