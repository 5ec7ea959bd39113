//! `vpnw`: guard a command, verify a ledger, ask where data went.

mod commands;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    commands::Cli::try_parse().map_or_else(commands::not_run, commands::Cli::run)
}
