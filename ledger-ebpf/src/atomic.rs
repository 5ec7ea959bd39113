//! Atomic updates. They must be `SeqCst`: with `Relaxed` the BPF back end returns the operand, not the old value.

use core::intrinsics::{AtomicOrdering::SeqCst, atomic_or, atomic_xadd};
use core::sync::atomic::AtomicU64;

pub trait Counter {
    fn get(&self) -> u64;
    fn set(&self, value: u64);
    /// Returns the old value.
    fn add(&self, amount: u64) -> u64;
    /// Returns the old value.
    fn set_bits(&self, bits: u64) -> u64;
}

impl Counter for AtomicU64 {
    #[inline(always)]
    fn get(&self) -> u64 {
        // SAFETY: the pointer comes from a live atomic. The target has no atomic load, and an aligned one is whole.
        unsafe { self.as_ptr().read_volatile() }
    }

    #[inline(always)]
    fn set(&self, value: u64) {
        // SAFETY: as above.
        unsafe { self.as_ptr().write_volatile(value) }
    }

    #[inline(always)]
    fn add(&self, amount: u64) -> u64 {
        // SAFETY: as above.
        unsafe { atomic_xadd::<u64, u64, { SeqCst }>(self.as_ptr(), amount) }
    }

    #[inline(always)]
    fn set_bits(&self, bits: u64) -> u64 {
        // SAFETY: as above.
        unsafe { atomic_or::<u64, u64, { SeqCst }>(self.as_ptr(), bits) }
    }
}

/// A count in a table row that several CPUs may update at once.
#[inline(always)]
pub fn shared(count: &mut u64) -> &AtomicU64 {
    // SAFETY: rows are 8-byte aligned, and the borrow keeps this one in reach.
    unsafe { AtomicU64::from_ptr(count) }
}
