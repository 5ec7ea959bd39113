//! The daemon around the recorder: its files, its signals and its word with systemd.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ledger_core::layout::State;
use ledger_core::store::{self, Access, Ended, Keys, Options, Trace};
use nix::unistd::Group;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedSender;

use crate::cgroup::Target;
use crate::config::Config;
use crate::probes::Abandoned;
use crate::recorder::{Command, OnStop, Output, Recorder, Settings};

const READERS: &str = "vpnw";

/// The command line's settings and the file under them, which SIGHUP reads again.
pub struct Source {
    pub given: Config,
    pub file: Option<PathBuf>,
}

impl Source {
    pub fn read(&self) -> Result<Config> {
        self.given.over(self.file.as_deref())
    }
}

pub async fn record(source: Source, on_stop: OnStop) -> Result<()> {
    // Caught from here on, so that an early one still ends the ledger.
    let signals = Signals::catch()?;
    let config = source.read()?;
    let name =
        config.cgroup.as_deref().context("no cgroup to record; give one, as in `--cgroup agent.slice`")?;
    let target = Target::named(name)?;
    let book = config.book.clone().unwrap_or_else(|| state(&config).book(&target.path().to_string_lossy()));
    store::check_lease(&book)?;
    let (cgroup, exists) = (target.path().to_owned(), target.id().is_some());
    let recorder = Recorder::start(settings(&config, target, book.clone(), on_stop)?)?;
    let waiting = if exists { "" } else { ", which does not exist yet," };
    eprintln!("ready: recording cgroup {}{waiting} into {}", cgroup.display(), book.display());
    notify(NotifyState::Ready);
    tokio::spawn(feed_watchdog());
    let stop = signals.serve(source, recorder.commands());
    report(&recorder.run(stop).await?);
    Ok(())
}

/// Seals what dead recorders left, each into its own book, and detaches their probes.
pub async fn detach(config: &Config) -> Result<()> {
    let only = config.cgroup.as_deref().map(Target::unchecked).transpose()?;
    let found = Abandoned::find(only.as_ref())?;
    if found.is_empty() {
        eprintln!("no probes were left attached");
    }
    for left in found {
        let book = config.book.clone().or(left.book.clone().filter(|book| book.is_dir()));
        let Some((cgroup, book)) = left.cgroup.clone().zip(book) else {
            tracing::warn!(
                "detached probes whose book is gone or of another version; what they held is dropped"
            );
            left.discard();
            continue;
        };
        drop(left);
        let target = Target::unchecked(&cgroup.to_string_lossy())?;
        let ended = Recorder::wind_up(settings(config, target, book, OnStop::Detach)?).await?;
        eprintln!("detached the probes of cgroup {}", cgroup.display());
        report(&ended);
    }
    Ok(())
}

fn report(ended: &Ended) {
    eprintln!("ledger: {}\nlast hash: {}", ended.path.display(), ended.head);
}

fn state(config: &Config) -> State {
    config.state_dir.as_ref().map_or_else(State::from_env, State::new)
}

fn settings(config: &Config, target: Target, book: PathBuf, on_stop: OnStop) -> Result<Settings> {
    let credential = std::env::var_os("CREDENTIALS_DIRECTORY").map(|folder| Path::new(&folder).join("key"));
    let key = config.key.clone().or(credential.filter(|key| key.exists()));
    let mut options = Options::new(key.map_or_else(|| Keys::Ring(state(config).keyring()), Keys::File));
    options.trace = config.trace.clone().map_or(Trace::Default, Trace::At);
    options.access = readers(config)?.map_or(Access::PRIVATE, |group| Access::group(group.gid.as_raw()));
    Ok(Settings { target, output: Output::Book(book), options, tuning: config.tuning(), on_stop })
}

pub fn readers(config: &Config) -> Result<Option<Group>> {
    let Some(name) = &config.group else { return Ok(Group::from_name(READERS)?) };
    let group = Group::from_name(name)?
        .with_context(|| format!("there is no group {name}; make it with `groupadd`"))?;
    Ok(Some(group))
}

struct Signals {
    terminate: tokio::signal::unix::Signal,
    interrupt: tokio::signal::unix::Signal,
    hangup: tokio::signal::unix::Signal,
    rotate: tokio::signal::unix::Signal,
}

impl Signals {
    fn catch() -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
            rotate: signal(SignalKind::user_defined1())?,
        })
    }

    /// Passes requests on until one says to stop.
    async fn serve(mut self, source: Source, recorder: UnboundedSender<Command>) -> Option<i32> {
        loop {
            let command = tokio::select! {
                _ = self.terminate.recv() => break,
                _ = self.interrupt.recv() => break,
                _ = self.rotate.recv() => Ok(Command::Rotate),
                _ = self.hangup.recv() => source.read().map(|config| Command::Retune(config.tuning())),
            };
            match command {
                // The recorder is there for as long as it polls this.
                Ok(command) => drop(recorder.send(command)),
                Err(error) => tracing::error!("{error:#}; keeping the settings in force"),
            }
        }
        notify(NotifyState::Stopping);
        None
    }
}

/// It shares the recorder's thread, so it falls silent when that is stuck.
async fn feed_watchdog() {
    let Some(period) = sd_notify::watchdog_enabled() else { return };
    loop {
        notify(NotifyState::Watchdog);
        tokio::time::sleep(period / 2).await;
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach systemd: {error}");
    }
}
