//! The few requests to the kernel that aya does not offer.
#![allow(unsafe_code)]

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

const BPF_PROG_ATTACH: libc::c_int = 8;
const BPF_F_ALLOW_MULTI: i32 = 2;
const BPF_PROG_QUERY: libc::c_int = 16;
const BPF_MAP_FREEZE: libc::c_int = 22;
/// The kernel's limit for one hook of one cgroup.
const PROGRAMS_MAX: usize = 64;

/// The start of `union bpf_attr` for a query, with room for what newer kernels write back.
#[repr(C)]
#[derive(Default)]
struct Query {
    cgroup: u32,
    attach_type: u32,
    query_flags: u32,
    attach_flags: u32,
    ids: u64,
    count: u32,
    rest: [u32; 9],
}

/// The ids of the programs on one hook of a cgroup.
pub fn attached_programs(cgroup: BorrowedFd, attach_type: u32) -> io::Result<Vec<u32>> {
    let mut ids = vec![0; PROGRAMS_MAX];
    let cgroup = cgroup.as_raw_fd().cast_unsigned();
    let mut query = Query {
        cgroup,
        attach_type,
        ids: ids.as_mut_ptr() as u64,
        count: PROGRAMS_MAX as u32,
        ..Query::default()
    };
    // SAFETY: the request has the kernel's layout, and `ids` has room for `count` values.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, &raw mut query, size_of::<Query>())
    })?;
    ids.truncate(query.count as usize);
    Ok(ids)
}

/// Attaches a program with no link, so that it stays for as long as the cgroup does.
pub fn attach_for_good(cgroup: BorrowedFd, program: BorrowedFd, attach_type: u32) -> io::Result<()> {
    let request = [cgroup.as_raw_fd(), program.as_raw_fd(), attach_type.cast_signed(), BPF_F_ALLOW_MULTI];
    // SAFETY: the request has the kernel's layout, and the kernel only reads it.
    let done =
        unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_ATTACH, &raw const request, size_of_val(&request)) };
    Ok(Errno::result(done).map(drop)?)
}

/// Stops all user space, root too, from changing a map. The probes still can.
pub fn freeze(map: BorrowedFd) -> io::Result<()> {
    let request = map.as_raw_fd();
    // SAFETY: the request is the descriptor alone, and the kernel only reads it.
    match Errno::result(unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_FREEZE, &raw const request, 4) }) {
        // Kernels differ in how they say that it is frozen already.
        Ok(_) | Err(Errno::EBUSY | Errno::EPERM) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Reading BTF takes some 20 MiB for a moment, which the allocator would keep for the rest of the recorder's life.
pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Pages of a map, shared with the probes.
pub struct Mapping {
    start: NonNull<libc::c_void>,
    len: usize,
}

impl Mapping {
    pub fn new(map: BorrowedFd, offset: usize, len: usize, writable: bool) -> io::Result<Self> {
        let access =
            if writable { ProtFlags::PROT_READ | ProtFlags::PROT_WRITE } else { ProtFlags::PROT_READ };
        let size = NonZeroUsize::new(len).ok_or(Errno::EINVAL)?;
        // SAFETY: the kernel picks a fresh address, so nothing is replaced.
        let start = unsafe { mmap(None, size, access, MapFlags::MAP_SHARED, map, offset as libc::off_t) }?;
        Ok(Self { start, len })
    }

    /// A value that the kernel may change at any time.
    pub fn shared<T: Atomics>(&self, offset: usize) -> &T {
        assert!(offset + size_of::<T>() <= self.len && offset.is_multiple_of(align_of::<T>()));
        // SAFETY: it is in range and aligned, and atomics may be changed by others and hold any bits.
        unsafe { self.start.byte_add(offset).cast().as_ref() }
    }

    /// # Safety
    /// The kernel must not write to these bytes while they are borrowed.
    pub unsafe fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        assert!(offset + len <= self.len);
        // SAFETY: it is in range, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts(self.start.byte_add(offset).cast().as_ptr(), len) }
    }
}

// SAFETY: the pages belong to no thread, and are reached only as atomics or as bytes that nobody writes.
unsafe impl Send for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every borrow of the pages has ended. It fails only for a range that was never mapped.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}

/// # Safety
/// The type must be made of atomic integers alone.
pub unsafe trait Atomics {}
// SAFETY: it is an atomic integer.
unsafe impl Atomics for std::sync::atomic::AtomicU32 {}
// SAFETY: it is an atomic integer.
unsafe impl Atomics for std::sync::atomic::AtomicU64 {}
// SAFETY: each of its fields is an `AtomicU64` or an array of them.
unsafe impl Atomics for ledger_common::State {}
