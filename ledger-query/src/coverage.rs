//! What a ledger itself says that it may lack.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::event::{Event, Kind};
use crate::filter::Window;

/// A time in which something may have gone unrecorded.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Gap {
    /// `None` where that end is not known.
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub cause: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

impl Gap {
    pub(crate) fn of(event: &Event<'_>) -> Self {
        let gap: Self = event.fields_as();
        Self { to: gap.to.or(Some(event.ts)), ..gap }
    }

    pub(crate) fn overlaps(&self, window: Window) -> bool {
        window.overlaps(self.from.unwrap_or(Timestamp::MIN), self.to.unwrap_or(Timestamp::MAX))
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Coverage {
    /// The gaps that overlap the time asked about.
    pub gaps: Vec<Gap>,
    /// How many lie outside it.
    pub gaps_elsewhere: u64,
    /// What the recorder said that it could not see.
    pub unseen: Vec<String>,
    /// New flows that were refused, and sent nothing, for want of room to record them.
    pub refused: u64,
    /// Events left out of the answer because their fields do not have the documented types.
    pub misread: u64,
    /// When the first and the last event happened.
    pub recorded_from: Option<Timestamp>,
    pub recorded_to: Option<Timestamp>,
    /// Entries that a lost mark counts, until the next event dates them.
    #[serde(skip)]
    undated_loss: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    unseen: Vec<String>,
    count: u64,
}

impl Coverage {
    pub(crate) fn observe(&mut self, event: &Event<'_>, window: Window) {
        self.date_loss(Some(event.ts), window);
        self.recorded_from.get_or_insert(event.ts);
        self.recorded_to = Some(event.ts);
        match event.kind {
            Kind::Gap => self.add(Gap::of(event), window),
            Kind::RunStart if event.ts <= window.until => {
                // A recorder that was replaced before the time asked about has no bearing on it.
                if event.ts < window.since {
                    self.unseen.clear();
                }
                let mut unseen = event.fields_as::<Details>().unseen;
                unseen.retain(|sentence| !self.unseen.contains(sentence));
                self.unseen.append(&mut unseen);
            }
            Kind::Refused if window.contains(event.ts) => {
                self.refused = self.refused.saturating_add(event.fields_as::<Details>().count);
            }
            kind if event.misread && (kind.describes_flow() || kind == Kind::DnsQuery) => self.misread += 1,
            _ => {}
        }
    }

    pub(crate) fn observe_loss(&mut self, count: u64) {
        self.undated_loss = self.undated_loss.saturating_add(count);
    }

    /// Lost entries lie between the event before their mark and the one at `next`.
    pub(crate) fn date_loss(&mut self, next: Option<Timestamp>, window: Window) {
        if self.undated_loss > 0 {
            let count = Some(std::mem::take(&mut self.undated_loss));
            self.add(Gap { from: self.recorded_to, to: next, cause: "lost".to_owned(), count }, window);
        }
    }

    fn add(&mut self, gap: Gap, window: Window) {
        if gap.overlaps(window) {
            self.gaps.push(gap);
        } else {
            self.gaps_elsewhere += 1;
        }
    }
}
