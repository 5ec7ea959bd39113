//! Time. The probes count from boot, which never steps; events are dated by the wall clock.

use nix::time::{ClockId, clock_gettime};

pub const NS_PER_MS: u64 = 1_000_000;

/// Suspended time included, as the probes count it.
pub fn since_boot_ns() -> u64 {
    read(ClockId::CLOCK_BOOTTIME)
}

/// The wall time at which the machine booted. It moves only when the wall clock is stepped.
pub fn booted_ns() -> u64 {
    lead(ClockId::CLOCK_REALTIME, ClockId::CLOCK_BOOTTIME)
}

/// How long the machine has spent suspended.
pub fn suspended_ns() -> u64 {
    lead(ClockId::CLOCK_BOOTTIME, ClockId::CLOCK_MONOTONIC)
}

fn lead(ahead: ClockId, behind: ClockId) -> u64 {
    // Being preempted between two reads would look like a step, so take the tightest of a few tries.
    let tries = [(); 3].map(|()| {
        let (before, other, after) = (read(behind), read(ahead), read(behind));
        (after - before, other.saturating_sub(after))
    });
    tries.into_iter().min().map_or(0, |(_, lead)| lead)
}

fn read(clock: ClockId) -> u64 {
    let now = clock_gettime(clock).expect("Linux has both clocks");
    std::time::Duration::from(now).as_nanos() as u64
}
