//! `vpnw`: guard a command, verify a ledger, ask where data went.

use std::process::ExitCode;

use clap::Parser;
use ledger_cli::{Cli, not_run};

fn main() -> ExitCode {
    Cli::try_parse().map_or_else(not_run, Cli::run)
}
