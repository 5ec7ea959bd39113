//! The verdict that goes with every answer, and all that the answer may lack.

use std::io;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ledger_core::read::Verdict;
use ledger_query::{Answer, Gap};

use super::output::{ALARM, GOOD, Output, WARNING};
use super::words::{counted, moment};

const GAPS_LISTED_MAX: usize = 10;

pub fn print<T>(out: &mut Output, answer: &Answer<T>, zone: &TimeZone) -> io::Result<()> {
    let report = &answer.report;
    let is_intact = report.verdict == Verdict::Intact;
    out.line(if is_intact { GOOD } else { ALARM }, &report.headline())?;
    for problem in report.problems.iter().skip(1) {
        out.line(ALARM, &format!("also: {problem}"))?;
    }
    if !is_intact {
        out.line(ALARM, "This answer comes only from the part that checks out.")?;
        if report.key.is_some() && report.doubted.is_empty() {
            out.line(WARNING, "Entries after the last good signature rest on the chain alone.")?;
        }
    }
    print_omissions(out, answer, zone)
}

pub fn print_omissions<T>(out: &mut Output, answer: &Answer<T>, zone: &TimeZone) -> io::Result<()> {
    let Answer { coverage, window, report, .. } = answer;
    let mut warn = |text: String| out.line(WARNING, &text);
    for gap in coverage.gaps.iter().take(GAPS_LISTED_MAX) {
        warn(format!("The time asked about overlaps a gap {}.", describe(gap, zone)))?;
    }
    if let more @ 1.. = coverage.gaps.len().saturating_sub(GAPS_LISTED_MAX) {
        warn(format!("It overlaps {}; --json lists them all.", counted(more, "more gap")))?;
    }
    if answer.has_undated_gap() {
        warn(
            "A segment was cut off, so the time asked about may overlap a gap; `vpnw verify` says where."
                .to_owned(),
        )?;
    }
    if let Some(from) = answer.late_start() {
        warn(format!("The record starts only at {}.", moment(from, zone)))?;
    }
    let is_after = |to: Timestamp| window.since > to || window.until > to && window.until != Timestamp::MAX;
    if let Some(to) = coverage.recorded_to.filter(|&to| is_after(to)) {
        warn(format!("The last entry is from {}.", moment(to, zone)))?;
    }
    if coverage.refused > 0 {
        warn(format!(
            "Refused for want of room to record them, and sent nothing: {}.",
            counted(coverage.refused, "flow")
        ))?;
    }
    if coverage.misread > 0 {
        warn(format!("Fields of the wrong type were left out of {}.", counted(coverage.misread, "event")))?;
    }
    report.notes.iter().try_for_each(|note| warn(note.clone()))?;
    coverage.unseen.iter().try_for_each(|sentence| warn(format!("Unseen: {sentence}")))
}

fn describe(gap: &Gap, zone: &TimeZone) -> String {
    let end = |time: Option<Timestamp>| time.map_or("an unknown time".to_owned(), |time| moment(time, zone));
    let count = gap.count.map(|count| format!(", {count} not recorded")).unwrap_or_default();
    format!("from {} to {} ({}{count})", end(gap.from), end(gap.to), gap.cause)
}
