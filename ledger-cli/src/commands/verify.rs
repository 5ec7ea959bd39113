//! `vpnw verify`: is this ledger or book as it was written, and what vouches for it?

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use ledger_core::read::{self, ReadOptions, Report, Segments, Verdict};
use ledger_core::{keyring, layout, printable};
use serde::Serialize;

const FINDING: u8 = 1;
const CANNOT_CHECK: u8 = 2;

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 intact, 1 changed or cut short, 2 cannot check, \
                        3 intact but nothing outside the file vouches for it.")]
pub struct Args {
    /// A ledger file, a book or a cgroup's name [default: the latest run]
    path: Option<PathBuf>,
    /// Traces to compare with it
    #[arg(value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// The last hash, as it was kept elsewhere
    #[arg(long, value_name = "HASH")]
    head: Option<String>,
    /// Demand this public key, or a key that it handed over to: its text, or a file
    #[arg(long)]
    key: Option<String>,
    /// Accept the chain alone, with nothing to vouch for it
    #[arg(long)]
    unsigned: bool,
    /// Exit 1 if anything was lost or there is a gap
    #[arg(long)]
    complete: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    let (text, code) = match check(args) {
        Ok(report) => {
            let code = if args.complete && !report.complete { FINDING } else { report.exit_code() };
            (if args.json { as_json(&report) } else { as_lines(&report, args).join("\n") }, code)
        }
        Err(error) => (cannot_check(&format!("{error:#}"), args.json), CANNOT_CHECK),
    };
    finish(&text, code)
}

/// A wrong call is a verdict too, so that the first line of output always starts with one.
pub fn wrong_call(error: &clap::Error) -> ExitCode {
    let message = error.to_string();
    let cause = message.lines().next().unwrap_or_default().trim_start_matches("error: ");
    let json = std::env::args_os().any(|argument| argument == "--json");
    finish(&cannot_check(&format!("{cause}; see `vpnw verify --help`"), json), CANNOT_CHECK)
}

fn finish(text: &str, code: u8) -> ExitCode {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("vpnw: cannot print the verdict: {error}");
            if code == FINDING { FINDING } else { CANNOT_CHECK }.into()
        }
        _ => code.into(),
    }
}

fn check(args: &Args) -> anyhow::Result<Report> {
    let options = ReadOptions {
        keys: args
            .key
            .as_deref()
            .map(keyring::public_keys_from)
            .transpose()
            .context("--key")?
            .unwrap_or_default(),
        head: args.head.as_deref().map(str::parse).transpose().context("--head")?,
        traces: args.traces.clone(),
        unsigned: args.unsigned,
        ..ReadOptions::local()
    };
    Ok(read::verify(layout::resolve(args.path.as_deref())?, &options)?)
}

fn cannot_check(cause: &str, json: bool) -> String {
    if json {
        serde_json::json!({"verdict": "cannot-check", "error": cause}).to_string()
    } else {
        format!("cannot check: {}", printable(cause))
    }
}

fn as_json(report: &Report) -> String {
    #[derive(Serialize)]
    struct Answer<'a> {
        #[serde(flatten)]
        report: &'a Report,
        file: std::borrow::Cow<'a, str>,
        line: Option<u64>,
    }
    let problem = report.problems.first();
    let file = problem.map_or(&report.path, |problem| &problem.file).to_string_lossy();
    let answer = Answer { report, file, line: problem.and_then(|problem| problem.line) };
    serde_json::to_string(&answer).expect("a report is plain data")
}

fn as_lines(report: &Report, args: &Args) -> Vec<String> {
    let intact = report.verdict == Verdict::Intact;
    let mut details: Vec<_> =
        report.vouched_by.iter().map(|voucher| format!("vouched for by: {voucher}")).collect();
    details.extend(report.head.filter(|_| intact).map(|head| format!("last hash: {head}")));
    if let Some(live) = &report.live {
        let (entries, bytes) = (live.unsigned_entries, live.unsigned_bytes);
        details.push(format!("live: still being written; unsigned tail of {entries} entries, {bytes} bytes"));
    }
    match &report.segments {
        Some(Segments { intact: count, .. }) if !intact => {
            details.push(format!("segments that are intact: {count}"))
        }
        Some(Segments { first_began: Some(first), last_began: Some(last), .. }) => {
            details.push(format!(
                "segments: the first began {:.0}, the last {:.0}",
                first.to_jiff(),
                last.to_jiff()
            ));
        }
        _ if report.verdict == Verdict::CutShort => {
            details.push(format!("entries that check out: {}", report.entries))
        }
        _ => {}
    }
    let only_signed = report.vouched_by.iter().all(|voucher| voucher.starts_with("key "));
    let open_ended = intact && report.segments.is_some() && report.live.is_none() && only_signed;
    if open_ended || report.verdict == Verdict::CutShort {
        details.push(
            "the end is unproven: only a hash or trace kept elsewhere shows that nothing came after it"
                .into(),
        );
    }
    details.extend(report.notes.iter().map(|note| format!("note: {note}")));
    if args.complete && intact && !report.complete {
        details.push("--complete was asked for, and the record is incomplete".into());
    }
    let details = details.iter().map(|line| printable(line).into_owned()).chain(report.remarks());
    std::iter::once(report.headline()).chain(details.map(|line| format!("  {line}"))).collect()
}
