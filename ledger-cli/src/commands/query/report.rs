//! `vpnw report`: the page as one file, for a ticket.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use jiff::ZonedDateTime;

use super::args::{Filters, Ledger};
use super::output::Output;
use super::{ask, caveats, conclude, exit, page};

/// Keeps the report of any ledger to a size that a ticket takes.
const ROWS_MAX: usize = 2000;

const EXAMPLES: &str = "\
Examples:
  vpnw report -o run.html                     the latest run
  vpnw report agent.slice --since 2h -o incident.html
  vpnw report agent.slice --program curl --since yesterday -o curl.html

Exits with 1 if the ledger is changed or cut short, and 2 if it cannot be checked.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    ledger: Ledger,
    /// The HTML file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

pub fn run(args: &Args) -> ExitCode {
    exit(write_report(args))
}

fn write_report(args: &Args) -> anyhow::Result<ExitCode> {
    let now = ZonedDateTime::now();
    let (filter, path, zone) = (args.filters.parse(&now)?, args.ledger.resolve()?, now.time_zone());
    let target = args.output.canonicalize().unwrap_or_else(|_| args.output.clone());
    let is_evidence = target
        .extension()
        .and_then(OsStr::to_str)
        .is_some_and(|end| ["ledger", "zst", "jsonl"].contains(&end));
    ensure!(
        !is_evidence && !path.canonicalize().is_ok_and(|ledger| target.starts_with(ledger)),
        "-o {} could overwrite a ledger or its files; give a name like report.html, outside the book",
        args.output.display()
    );
    let index = ask(&path, true, |source| source.index(&filter))?;
    let mut model = page::model::of(&index, &filter, ROWS_MAX, zone);
    model["asked"] = ledger_core::printable(&args.filters.to_string()).into();
    let html = page::html(Some(&model));
    let mut printed = Ok(());
    if args.output == Path::new("-") {
        printed = io::stdout().write_all(html.as_bytes());
    } else {
        save(&target, &html)
            .map_err(|error| anyhow!("cannot write {}: {}", args.output.display(), error.kind()))?;
    }
    caveats::print(&mut Output::stderr(), &index.verdict(&filter), zone).ok();
    conclude(index.report(), printed)
}

/// A report is whole or absent, and as private as a ledger.
fn save(target: &Path, html: &str) -> io::Result<()> {
    if target.exists() && !target.is_file() {
        return fs::write(target, html);
    }
    let mut file = tempfile::NamedTempFile::new_in(target.with_file_name("."))?;
    file.write_all(html.as_bytes())?;
    Ok(file.persist(target).map(drop)?)
}
