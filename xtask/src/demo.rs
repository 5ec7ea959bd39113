//! `cargo xtask run`: guards a command, then shows where it sent data and that the ledger is intact.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Result, bail};

use crate::shell::{Run, workspace};
use crate::{build, tools};

/// With these `vpnw guard` says that the command never ran, so the latest ledger is of an earlier run.
const GUARD_FAILED: [i32; 3] = [121, 122, 124];

#[derive(clap::Args)]
pub struct Args {
    /// The command to guard [default: examples/agent.py, which talks to local servers]
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    let vpnw = build::programs(&[])?.path("vpnw")?;
    let mut guard = if args.command.is_empty() {
        tools::install(tools::FOR_EXAMPLES)?;
        // The servers stay outside the guard, so that the ledger shows the agent alone.
        let examples = workspace().join("examples");
        let mut servers = Command::new("/usr/bin/python3");
        servers.arg(examples.join("with_servers.py")).arg(&vpnw);
        servers.args(["guard", "--", "/usr/bin/python3"]).arg(examples.join("agent.py"));
        servers
    } else {
        let mut guard = Command::new(&vpnw);
        guard.args(["guard", "--"]).args(&args.command);
        guard
    };

    eprintln!("\n$ vpnw guard -- …");
    let status = guard.status()?;
    if status.code().is_some_and(|code| GUARD_FAILED.contains(&code)) {
        bail!("`vpnw guard` failed; `{} doctor` shows what this machine lacks", vpnw.display());
    }
    for question in ["where", "verify"] {
        eprintln!("\n$ vpnw {question}");
        Command::new(&vpnw).arg(question).run()?;
    }
    if !status.success() {
        bail!("the guarded command failed: {status}");
    }
    Ok(())
}
