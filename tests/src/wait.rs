//! Waiting on conditions, never on the clock.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::in_vm;

/// How long anything may take before the test fails. An emulated machine is far slower.
pub fn patience() -> Duration {
    Duration::from_secs(if in_vm() { 180 } else { 60 })
}

/// Polls until `probe` gives a value, or [`patience`] runs out.
pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > patience() {
            return found;
        }
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

/// Waits until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(probe) else { panic!("timed out waiting for {what}") };
    found
}

/// Waits until `holds` is true.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
