//! Writing records in place in the ring.

use core::{
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
};

use aya_ebpf::{
    bindings::BPF_RB_AVAIL_DATA,
    helpers::generated::{bpf_ringbuf_discard, bpf_ringbuf_query, bpf_ringbuf_reserve, bpf_ringbuf_submit},
};
use ledger_common::{Head, Kind, RING_BYTES};

use crate::maps::{RING, handle};

/// Whether to take on more. The last quarter is kept for finishing what has begun.
#[inline(always)]
pub fn has_room() -> bool {
    used() < RING_BYTES / 4 * 3
}

#[inline(always)]
pub fn used() -> usize {
    // SAFETY: the handle is a ring buffer.
    unsafe { bpf_ringbuf_query(handle(&RING), BPF_RB_AVAIL_DATA.into()) as usize }
}

/// A record with room for a tail. The verifier wants a constant size, so tails come in a few classes.
#[repr(C)]
pub struct Tailed<R, const N: usize> {
    pub record: R,
    pub tail: [u8; N],
}

/// Reserved space, which the caller must fill. It is given back unless it is submitted.
pub struct Slot<R: 'static>(&'static mut R);

/// `R` must start with a [`Head`].
#[inline(always)]
pub fn reserve<R>(kind: Kind, at_ns: u64) -> Option<Slot<R>> {
    // SAFETY: the space is 8-byte aligned and ours until it is submitted, and any bytes are a valid record.
    unsafe {
        let record = bpf_ringbuf_reserve(handle(&RING), size_of::<R>() as u64, 0).cast::<R>().as_mut()?;
        core::ptr::from_mut(record).cast::<Head>().write(Head { kind, reserved: [0; 3], tail_len: 0, at_ns });
        Some(Slot(record))
    }
}

impl<R> Slot<R> {
    /// The kernel wakes the recorder only if it has caught up, so a busy recorder costs no wake-ups.
    #[inline(always)]
    pub fn submit(self) {
        let mut slot = ManuallyDrop::new(self);
        // SAFETY: the space was reserved, and is not touched again.
        unsafe { bpf_ringbuf_submit(core::ptr::from_mut(slot.0).cast(), 0) }
    }
}

impl<R> Drop for Slot<R> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: as in `submit`.
        unsafe { bpf_ringbuf_discard(core::ptr::from_mut(self.0).cast(), 0) }
    }
}

impl<R> Deref for Slot<R> {
    type Target = R;

    #[inline(always)]
    fn deref(&self) -> &R {
        self.0
    }
}

impl<R> DerefMut for Slot<R> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut R {
        self.0
    }
}

impl<R, const N: usize> Slot<Tailed<R, N>> {
    /// The same slot once its tail is written, so that the rest is filled in one place for every size.
    #[inline(always)]
    pub fn into_record(self) -> Slot<R> {
        let mut slot = ManuallyDrop::new(self);
        // SAFETY: the record is at the start of the reserved space, which the new slot now owns.
        Slot(unsafe { &mut *core::ptr::from_mut(&mut slot.0.record) })
    }
}

/// `min(len, N)`, in a form that the verifier can follow: the compiler would bound a copy of the register.
#[inline(always)]
pub fn at_most<const N: usize>(mut len: u64) -> u32 {
    // SAFETY: the instructions change only their operand.
    unsafe {
        core::arch::asm!("if {len} <= {n} goto +1", "{len} = {n}", len = inout(reg) len, n = const N, options(pure, nomem, nostack));
    }
    len as u32
}
