//! When to walk the kernel's table of flows, and what to ask of the walk.

use ledger_common::{FLOWS_MAX, Sweep};

use crate::clock::NS_PER_MS;

const TOTALS_EVERY_NS: u64 = 5000 * NS_PER_MS;
const IDLE_NS: u64 = 30_000 * NS_PER_MS;
/// With this many flows open, idle ones are ended much sooner, so that a scan does not fill the table.
const CROWDED: u64 = FLOWS_MAX as u64 / 4;
const CROWDED_IDLE_NS: u64 = 50 * NS_PER_MS;

#[derive(Default)]
pub struct Sweeps {
    totals_at_ns: u64,
    /// Open connections cannot be ended, so a walk that found them is not repeated at once.
    thinned_at_ns: u64,
    unfinished: Option<Sweep>,
}

impl Sweeps {
    pub fn due(&mut self, now_ns: u64, open_flows: u64) -> Option<Sweep> {
        let idle_for = |idle_ns| Sweep { idle_before_ns: now_ns.saturating_sub(idle_ns), ..Sweep::default() };
        let mut order = self.unfinished.take();
        if open_flows >= CROWDED && now_ns >= self.thinned_at_ns + CROWDED_IDLE_NS {
            self.thinned_at_ns = now_ns;
            order =
                Some(Sweep { totals: order.map_or(0, |order| order.totals), ..idle_for(CROWDED_IDLE_NS) });
        }
        if now_ns >= self.totals_at_ns + TOTALS_EVERY_NS {
            self.totals_at_ns = now_ns;
            order = Some(Sweep { totals: 1, ..order.unwrap_or(idle_for(IDLE_NS)) });
        }
        order
    }

    pub fn resume_later(&mut self, order: Sweep) {
        self.unfinished = Some(order);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1000 * NS_PER_MS;

    #[test]
    fn totals_are_asked_for_well_within_ten_seconds() {
        let mut sweeps = Sweeps::default();
        let asked: Vec<_> = (100..112).filter(|second| sweeps.due(second * SECOND, 1).is_some()).collect();
        assert_eq!(asked, [100, 105, 110]);
    }

    #[test]
    fn a_crowded_table_is_thinned_without_dropping_the_totals_that_were_due() {
        let mut sweeps = Sweeps::default();
        let first = sweeps.due(100 * SECOND, 1).unwrap();
        assert_eq!((first.idle_before_ns, first.totals), (70 * SECOND, 1));
        sweeps.resume_later(first);
        let second = sweeps.due(101 * SECOND, CROWDED).unwrap();
        assert_eq!((second.idle_before_ns, second.totals), (101 * SECOND - CROWDED_IDLE_NS, 1));
        assert!(sweeps.due(101 * SECOND + 1, CROWDED).is_none());
    }
}
