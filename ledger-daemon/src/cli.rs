//! The command line of `vpnw-ledgerd`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::cgroup::Target;
use crate::config::Config;
use crate::recorder::OnStop;
use crate::service::{self, Source};
use crate::{guard, probes};

const SIGNALS: &str = "\
Signals:
  SIGTERM, SIGINT  seal what is left, end the ledger and stop
  SIGUSR1          start a new segment
  SIGHUP           read the config file again

Example:
  sudo vpnw-ledgerd --cgroup agent.slice";

/// Records where the programs of a cgroup send data, into a book of signed ledgers.
#[derive(Parser)]
#[command(name = "vpnw-ledgerd", version, after_help = SIGNALS, arg_required_else_help = true)]
pub struct Cli {
    #[command(flatten)]
    given: Config,
    /// A TOML file of settings. The command line overrides it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Leave the probes attached on a clean stop, so that the next recorder misses nothing
    #[arg(long)]
    keep_probes: bool,
    /// Check the settings, and attach nothing
    #[arg(long, group = "instead")]
    check: bool,
    /// Seal what a stopped recorder's probes still hold, and detach them: for --cgroup, or for all
    #[arg(long, group = "instead")]
    detach: bool,
    /// Succeed only if probes are recording --cgroup, whether or not a recorder runs
    #[arg(long, group = "instead", requires = "cgroup")]
    attached: bool,
    /// Load the probes without attaching them, and print what they can see as JSON
    #[arg(long, group = "instead")]
    probe_check: bool,
    /// Log the probes' diagnostics, and the verifier's whole report on a program that it refuses
    #[arg(long, short)]
    pub verbose: bool,
    #[command(flatten)]
    pub guard: guard::Args,
}

impl Cli {
    pub fn run(self) -> Result<()> {
        let source = Source { given: self.given, file: self.config };
        let config = source.read()?;
        if self.check {
            config.cgroup.as_deref().map(Target::named).transpose()?;
            service::readers(&config)?;
            eprintln!("the settings are valid");
            return Ok(());
        }
        ensure!(nix::unistd::geteuid().is_root(), "recording needs root; run this with sudo");
        if self.probe_check {
            println!("{}", serde_json::to_string(&probes::try_loading()?)?);
            return Ok(());
        }
        if self.attached {
            return probes::ensure_attached(&Target::unchecked(
                config.cgroup.as_deref().unwrap_or_default(),
            )?);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        if self.detach {
            return runtime.block_on(service::detach(&config));
        }
        runtime
            .block_on(service::record(source, if self.keep_probes { OnStop::Keep } else { OnStop::Detach }))
    }
}
