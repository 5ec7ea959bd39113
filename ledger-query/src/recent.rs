//! What is remembered of flows that have ended.

use std::mem;

use foldhash::HashMap;

/// A recorder repeats only events that were not yet synced when the one before it died: far fewer than this.
const GENERATION_FLOWS: usize = 50_000;

/// A map by `conn` that keeps at least the latest [`GENERATION_FLOWS`] entries and at most twice as many.
pub(crate) struct Recent<T> {
    young: HashMap<u64, T>,
    old: HashMap<u64, T>,
    highest: u64,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), highest: 0 }
    }
}

impl<T> Recent<T> {
    pub fn insert(&mut self, conn: u64, value: T) {
        if self.young.len() == GENERATION_FLOWS {
            mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.highest = self.highest.max(conn);
        self.young.insert(conn, value);
    }

    pub fn get_mut(&mut self, conn: u64) -> Option<&mut T> {
        // Most flows are numbered above all that have ended.
        if conn > self.highest {
            return None;
        }
        self.young.get_mut(&conn).or_else(|| self.old.get_mut(&conn))
    }
}
