//! `vpnw ship`: keeps a copy of a book where the machine's root cannot change it.

mod checkpoints;
mod events;
mod job;
mod segments;
mod status;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use ledger_core::{hold, layout, printable, read};

use self::checkpoints::{Audit, Checkpoints};
use self::events::Events;
use self::segments::Segments;
use self::status::Status;
use crate::sink::{Address, Sink, evidence};

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 shipped, 1 the record is changed or a sink holds something different, 2 cannot ship."
)]
pub struct Args {
    /// A book, a cgroup's name or a ledger file [default: the latest run]
    path: Option<PathBuf>,
    /// file:///FOLDER or s3://BUCKET[/PREFIX] for checkpoints and closed segments, nats://HOST[:PORT] for events
    #[arg(long, value_name = "URL", required = true, num_args = 1..)]
    to: Vec<String>,
    /// Ship what is there and exit, instead of following the book
    #[arg(long)]
    once: bool,
    /// Lock each S3 object for so long, which nobody can undo; 0 adds no lock [default: the bucket's rule, or 90]
    #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u16).range(..=36500))]
    lock_days: Option<u16>,
    /// Store at most one checkpoint in so many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 3)]
    every: u16,
    /// Ship nothing, and stop keeping segments from retention for these sinks
    #[arg(long, conflicts_with = "once")]
    release: bool,
}

/// One book on its way to one sink.
struct Route {
    book: PathBuf,
    /// The sink's URL, without credentials.
    name: String,
    status: Arc<Status>,
}

impl Route {
    /// Lets retention remove the segments up to this number, and no others.
    fn hold(&self, shipped_through: u64) -> Result<()> {
        if !read::is_original(&self.book) {
            return Ok(());
        }
        hold::set(&self.book, &self.name, shipped_through).with_context(|| no_hold(&self.book))
    }

    fn ship(&self, sink: &Sink, spacing: Duration) {
        match sink {
            Sink::Stream(address) => drop(job::drive(self, Events::new(self, address))),
            Sink::Store(store) if job::drive(self, Audit { route: self, store: &**store }) => {
                thread::scope(|scope| {
                    scope.spawn(|| job::drive(self, Checkpoints::new(self, &**store, spacing)));
                    job::drive(self, Segments::new(self, &**store));
                });
            }
            Sink::Store(_) => {}
        }
    }
}

fn no_hold(book: &Path) -> String {
    format!("cannot tell retention what is shipped; run as a member of the group of {}", book.display())
}

pub fn run(args: &Args) -> ExitCode {
    ship(args).map(ExitCode::from).unwrap_or_else(|error| {
        eprintln!("vpnw: {}", printable(&format!("{error:#}")));
        status::CANNOT_SHIP.into()
    })
}

fn ship(args: &Args) -> Result<u8> {
    let mut addresses =
        args.to.iter().map(|url| url.parse()).collect::<Result<Vec<Address>>>().context("--to")?;
    addresses.sort_by_cached_key(Address::to_string);
    addresses.dedup_by_key(|address| address.to_string());
    let book = layout::resolve(args.path.as_deref())?;
    evidence::identify(&book)?;
    if args.release {
        let release = |address: &Address| hold::release(&book, &address.to_string());
        return addresses.iter().try_for_each(release).map(|()| 0).with_context(|| no_hold(&book));
    }

    let status = Status::start(args.once)?;
    let mut routes = Vec::new();
    for address in &addresses {
        let route = Route { book: book.clone(), name: address.to_string(), status: Arc::clone(&status) };
        routes.push((route, Sink::new(address, args.lock_days).with_context(|| address.to_string())?));
    }
    // Before any sink is contacted, so that one that is down from the start misses nothing either.
    routes.iter().try_for_each(|(route, _)| route.hold(0))?;
    status.ready(&book);
    thread::scope(|scope| {
        for (route, sink) in &routes {
            scope.spawn(|| route.ship(sink, Duration::from_secs(args.every.into())));
        }
    });
    Ok(status.exit_code())
}
