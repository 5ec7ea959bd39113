//! The privileged half of `vpnw guard`. [`ledger_core::guard_protocol`] describes the exchange.

mod cage;
mod caller;
mod files;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use ledger_core::guard_protocol::{Report, Request, send};

use cage::Cage;
use caller::Caller;

/// Options that only `vpnw guard` passes.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[arg(long, hide = true, exclusive = true, value_parser = |json: &str| serde_json::from_str::<Request>(json))]
    guard: Option<Request>,
    /// Remove the cgroup of a run whose recorder died
    #[arg(long, hide = true, exclusive = true)]
    guard_sweep: Option<PathBuf>,
}

impl Args {
    pub fn is_given(&self) -> bool {
        self.guard.is_some() || self.guard_sweep.is_some()
    }
}

/// This forks, so no other thread may exist yet.
pub fn run(args: &Args) -> ExitCode {
    let done = match &args.guard {
        Some(request) => serve(request),
        None => args.guard_sweep.as_deref().map_or(Ok(()), Cage::sweep),
    };
    match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("vpnw-ledgerd: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn serve(request: &Request) -> Result<()> {
    let caller = Caller::connect_in_background(&request.socket)?;
    let report = run::record(request, &caller).map_or_else(Report::Failed, Report::Ended);
    // If `vpnw` was killed there is nobody left to tell.
    let _ = send(&caller.socket, &report);
    Ok(())
}
