//! One pass over a ledger that verifies it and answers a question.

use std::ops::ControlFlow;
use std::path::Path;

use jiff::Timestamp;
use ledger_core::Position;
use ledger_core::read::{Batch, Body, Entry, ReadError, ReadOptions, Report, Verdict, read_batches};
use serde::{Serialize, Serializer};

use crate::coverage::Coverage;
use crate::event::{Event, Parsed};
use crate::filter::Window;
use crate::tally::{Findings, Question, Tally};

/// A ledger or book to read.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a Path,
    /// What to trust. Leave its times open: a flow's name and a gap's record may lie outside the time asked about.
    pub options: &'a ReadOptions,
    /// Told now and then how many more entries have been read.
    pub progress: &'a dyn Fn(u64),
}

/// What was found in the entries that verified, and how far that can be relied on.
pub struct Answer<T> {
    pub found: T,
    pub report: Report,
    pub coverage: Coverage,
    pub window: Window,
}

impl<T> Answer<T> {
    /// Whether the ledger is intact, and has no gap in the time asked about.
    pub fn is_complete(&self) -> bool {
        let has_gap = !self.coverage.gaps.is_empty() || self.has_undated_gap();
        self.report.verdict == Verdict::Intact
            && !has_gap
            && !(self.lacks_early_segments() && self.late_start().is_some())
    }

    /// Whether a segment was cut off, and no event says for how long nothing was recorded.
    pub fn has_undated_gap(&self) -> bool {
        self.report.torn.len() as u64 > self.coverage.gaps.len() as u64 + self.coverage.gaps_elsewhere
    }

    /// When the record starts, if the question reaches back further than that.
    pub fn late_start(&self) -> Option<Timestamp> {
        let Window { since, until } = self.window;
        let means_earlier = since != Timestamp::MIN || self.lacks_early_segments();
        self.coverage.recorded_from.filter(|&start| until < start || since < start && means_earlier)
    }

    fn lacks_early_segments(&self) -> bool {
        self.report.removed.is_some()
            || self.report.segments.as_ref().is_some_and(|segments| segments.excerpt)
    }
}

/// The keys of what was found, then the verdict and the coverage.
impl<T: Serialize> Serialize for Answer<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Flat<'a, T> {
            #[serde(flatten)]
            found: &'a T,
            verdict: Verdict,
            complete: bool,
            vouched_by: &'a [String],
            problems: Vec<String>,
            #[serde(flatten)]
            coverage: &'a Coverage,
        }
        let Self { found, report, coverage, .. } = self;
        let problems = report.problems.iter().map(ToString::to_string).collect();
        let (verdict, vouched_by) = (report.verdict, &report.vouched_by);
        Flat { found, verdict, complete: self.is_complete(), vouched_by, problems, coverage }
            .serialize(serializer)
    }
}

/// An entry that has been verified.
pub(crate) enum Item<'a> {
    Event(Event<'a>),
    Lost(u64),
}

impl<'a> Item<'a> {
    pub fn new(entry: &Entry<'a>, parsed: &'a Parsed) -> Self {
        match entry.body {
            Body::Event(stored) => Self::Event(parsed.event(stored)),
            Body::Lost(count) => Self::Lost(count),
        }
    }
}

pub(crate) fn parse(entry: &Entry<'_>) -> Parsed {
    entry.event().as_ref().map(Parsed::of).unwrap_or_default()
}

/// A rewritten entry has a sound link, and shows only later, by its signature or a copy. Then `pass` runs again.
pub(crate) fn without_doubted<T>(
    pass: impl Fn(&[Position]) -> Result<Answer<T>, ReadError>,
) -> Result<Answer<T>, ReadError> {
    let first = pass(&[])?;
    if first.report.doubted.is_empty() {
        return Ok(first);
    }
    // The first verdict stands, whatever has happened to the file since.
    let Answer { report, .. } = first;
    let second = pass(&report.doubted)?;
    Ok(Answer { report, ..second })
}

impl Source<'_> {
    /// Where data went.
    pub fn destinations(self, question: &Question) -> Result<Answer<Findings>, ReadError> {
        without_doubted(|doubted| {
            let mut tally = Tally::new(question);
            let answer = self.scan(question.filter.window, doubted, |_, item| {
                if let Item::Event(event) = item {
                    tally.observe(event);
                }
                ControlFlow::Continue(())
            })?;
            Ok(answer.with(tally.finish()))
        })
    }

    /// The verdict alone, with what the ledger may lack in `window`.
    pub fn coverage(self, window: Window) -> Result<Answer<()>, ReadError> {
        self.scan(window, &[], |_, _| ControlFlow::Continue(()))
    }

    pub(crate) fn verify(self) -> Result<Report, ReadError> {
        read_batches(
            self.path,
            self.options,
            |batch| batch.entries().count(),
            |_, count| {
                (self.progress)(count as u64);
                ControlFlow::Continue(())
            },
        )
    }

    /// Shows `visit` each entry in order, except those from a `doubted` one to the end of its run.
    /// Fields are parsed on the threads that verify.
    pub(crate) fn scan(
        self,
        window: Window,
        doubted: &[Position],
        mut visit: impl FnMut(&Entry<'_>, &Item<'_>) -> ControlFlow<()>,
    ) -> Result<Answer<()>, ReadError> {
        let mut coverage = Coverage::default();
        let parse_all = |batch: &Batch| batch.entries().map(|entry| parse(&entry)).collect::<Vec<_>>();
        let report = read_batches(self.path, self.options, parse_all, |batch, parsed| {
            (self.progress)(parsed.len() as u64);
            let end = doubted.iter().filter(|first| first.run == *batch.run()).map(|first| first.n).min();
            let believed = batch.entries().take_while(|entry| end.is_none_or(|end| entry.n < end));
            believed.zip(&parsed).try_for_each(|(entry, parsed)| {
                let item = Item::new(&entry, parsed);
                match &item {
                    Item::Event(event) => coverage.observe(event, window),
                    Item::Lost(count) => coverage.observe_loss(*count),
                }
                visit(&entry, &item)
            })
        })?;
        coverage.date_loss(None, window);
        Ok(Answer { found: (), report, coverage, window })
    }
}

impl Answer<()> {
    pub(crate) fn with<T>(self, found: T) -> Answer<T> {
        Answer { found, report: self.report, coverage: self.coverage, window: self.window }
    }
}
