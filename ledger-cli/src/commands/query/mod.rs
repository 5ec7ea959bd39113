//! `vpnw where`, `log`, `report` and `serve`. `ledger-query` finds the answers; these modules show them.

mod args;
mod caveats;
mod csv;
pub mod decisions;
mod destinations;
mod event_line;
pub mod learn;
pub mod log;
mod output;
mod page;
pub mod report;
pub mod serve;
mod story;
pub mod summary;
mod table;
pub mod r#where;
mod words;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressStyle};
use ledger_core::printable;
use ledger_core::read::{ReadError, ReadOptions, Report, Verdict};
use ledger_query::Source;

const FINDING: u8 = 1;
const CANNOT_CHECK: u8 = 2;
/// Shorter work is over before a progress line could be read.
const PROGRESS_ENTRIES_MIN: u64 = 200_000;

/// Runs a query on the ledger at `path`. With `show_progress`, a terminal sees how far it has come.
fn ask<T>(
    path: &Path,
    show_progress: bool,
    query: impl FnOnce(Source<'_>) -> Result<T, ReadError>,
) -> anyhow::Result<T> {
    let style = ProgressStyle::with_template("{spinner} {human_pos} entries verified in {elapsed}")?;
    let bar = if show_progress { ProgressBar::no_length().with_style(style) } else { ProgressBar::hidden() };
    let entries = std::cell::Cell::new(0);
    let progress = |more| {
        entries.set(entries.get() + more);
        if entries.get() >= PROGRESS_ENTRIES_MIN {
            bar.set_position(entries.get());
        }
    };
    let answer = query(Source { path, options: &ReadOptions::local(), progress: &progress });
    bar.finish_and_clear();
    Ok(answer?)
}

/// The exit code of an answer that was printed as far as its reader wanted it.
fn conclude(report: &Report, printed: io::Result<()>) -> anyhow::Result<ExitCode> {
    unless_pipe_closed(printed)?;
    Ok(if report.verdict == Verdict::Intact { ExitCode::SUCCESS } else { FINDING.into() })
}

fn unless_pipe_closed(printed: io::Result<()>) -> anyhow::Result<()> {
    match printed {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write the answer: {error}")
        }
        _ => Ok(()),
    }
}

fn exit(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        output::say(&format!("vpnw: {}", printable(&error.to_string())));
        CANNOT_CHECK.into()
    })
}
