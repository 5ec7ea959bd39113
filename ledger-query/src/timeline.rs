//! Bytes sent, in equal steps of time.

use jiff::Timestamp;

const STEPS_MAX: i64 = 120;
const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
#[rustfmt::skip]
const ROUND_STEPS_MS: [i64; 17] = [
    10, 50, 100, 250, 500, SECOND, 5 * SECOND, 10 * SECOND, 30 * SECOND, MINUTE, 5 * MINUTE, 10 * MINUTE, 30 * MINUTE,
    HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR,
];

#[derive(Clone, Debug)]
pub struct Timeline {
    from: Timestamp,
    to: Timestamp,
    /// Since 1970.
    pub start_ms: i64,
    pub step_ms: i64,
    /// For each step, the bytes that were reported in it.
    pub sent: Vec<u64>,
    /// For each step, the flows that policy objected to.
    pub objections: Vec<u64>,
}

impl Timeline {
    pub(crate) fn new(from: Timestamp, to: Timestamp) -> Self {
        let (from_ms, to_ms) = (from.as_millisecond(), to.max(from).as_millisecond());
        let least = (to_ms - from_ms) / STEPS_MAX;
        let step_ms =
            ROUND_STEPS_MS.into_iter().find(|&step| step > least).unwrap_or((least / DAY + 1) * DAY);
        let start_ms = from_ms.div_euclid(step_ms) * step_ms;
        let steps = ((to_ms - start_ms) / step_ms + 1) as usize;
        Self { from, to, start_ms, step_ms, sent: vec![0; steps], objections: vec![0; steps] }
    }

    pub fn span(&self) -> (Timestamp, Timestamp) {
        (self.from, self.to)
    }

    pub(crate) fn add_sent(&mut self, time: Timestamp, bytes: u64) {
        let step = self.step_of(time);
        self.sent[step] = self.sent[step].saturating_add(bytes);
    }

    pub(crate) fn add_objection(&mut self, time: Timestamp) {
        let step = self.step_of(time);
        self.objections[step] += 1;
    }

    /// A time beyond either end goes to the step at that end, so the steps always add up to the total.
    fn step_of(&self, time: Timestamp) -> usize {
        ((time.as_millisecond() - self.start_ms) / self.step_ms).clamp(0, self.sent.len() as i64 - 1) as usize
    }
}
