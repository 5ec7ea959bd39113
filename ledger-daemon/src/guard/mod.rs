//! The privileged half of `vpnw guard`. [`ledger_core::guard_protocol`] describes the exchange.

mod cage;
mod caller;
mod files;
mod run;
mod terms;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use ledger_core::guard_protocol::{Report, Request, send};

use crate::probes::fence;
use cage::Cage;
use caller::Caller;

/// Options that only `vpnw guard` and the systemd drop-ins pass.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[arg(long, hide = true, exclusive = true, value_parser = |json: &str| serde_json::from_str::<Request>(json))]
    guard: Option<Request>,
    /// Remove the cgroup of a run whose recorder died
    #[arg(long, hide = true, exclusive = true)]
    guard_sweep: Option<PathBuf>,
    /// Close the ways around a policy for the systemd service that runs this
    #[arg(long, hide = true, exclusive = true, num_args = 0..=1, default_missing_value = "all")]
    fence: Option<Fence>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Fence {
    All,
    AllowUnixSockets,
}

impl Args {
    pub fn is_given(&self) -> bool {
        self.guard.is_some() || self.guard_sweep.is_some() || self.fence.is_some()
    }
}

/// This forks, so no other thread may exist yet.
pub fn run(args: &Args) -> ExitCode {
    let done = match args {
        Args { guard: Some(request), .. } => serve(request),
        Args { guard_sweep: Some(cgroup), .. } => Cage::sweep(cgroup),
        Args { fence, .. } => fence::raise_around_own_service(*fence == Some(Fence::AllowUnixSockets)),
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
