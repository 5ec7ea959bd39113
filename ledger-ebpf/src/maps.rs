//! The kernel's tables. The recorder pins them all, so they outlive it.

use core::{ffi::c_void, ptr};

use aya_ebpf::{
    bindings::{BPF_F_CLONE, BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, bpf_map_type::BPF_MAP_TYPE_SK_STORAGE},
    btf_maps::{Array, HashMap, LpmTrie, LruHashMap, RingBuf},
    macros::btf_map,
};
use ledger_common::{
    Asker, FLOWS_MAX, Flow, FlowKey, Peer, Process, RESOLVED_MAX, RING_BYTES, Resolved, RuleKey, State,
};

use crate::{process::Member, socket::Socket};

const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;

#[btf_map]
pub static STATE: Array<State, 1, { BPF_F_MMAPABLE as usize }> = Array::new();

#[btf_map]
pub static RING: RingBuf<u8, RING_BYTES> = RingBuf::new();

#[btf_map]
pub static FLOWS: HashMap<FlowKey, Flow, FLOWS_MAX, ON_DEMAND> = HashMap::new();

/// The processes in the guarded cgroup, by pid.
#[btf_map]
pub static MEMBERS: HashMap<u32, Member, 65536, ON_DEMAND> = HashMap::new();

/// Writers already reported. Forgetting one only repeats its record.
#[btf_map]
pub static WRITERS: LruHashMap<Writer, u8, 4096> = LruHashMap::new();

/// Notes that cannot be put on a socket, by its address: on those from before the probes, which the census
/// may not touch, and on MPTCP sockets, for the subflows that the kernel makes in any context.
#[btf_map]
pub static OWNERS: HashMap<u64, Socket, 65536, ON_DEMAND> = HashMap::new();

/// Where a send in progress went, left by a hook that sees the peer for the hook that sees the byte count.
#[btf_map]
pub static DELIVERIES: LruHashMap<u64, Delivery, 1024> = LruHashMap::new();

/// The rules in force and those before them, each a range of addresses.
#[btf_map]
pub static RULES: LpmTrie<RuleKey, u32, { 1 << 21 }> = LpmTrie::new();

/// When each name last had each address.
#[btf_map]
pub static RESOLVED: HashMap<Resolved, u64, RESOLVED_MAX, ON_DEMAND> = HashMap::new();

/// The recorder's DNS port in each network namespace, or 0 if it did not open one when asked.
#[btf_map]
pub static FORWARDERS: HashMap<u32, u32, 4096, ON_DEMAND> = HashMap::new();

/// The resolver that each question was meant for.
#[btf_map]
pub static ASKERS: LruHashMap<Asker, Peer, 8192> = LruHashMap::new();

#[btf_map]
pub static SOCKETS: SocketStorage = SocketStorage::new();

#[repr(C)]
pub struct Writer {
    pub flow: u64,
    pub process: Process,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Delivery {
    pub peer: Peer,
    /// A Unix socket's `unix_address`.
    pub name: u64,
}

/// aya's `SkStorage` lacks `BPF_F_CLONE`, by which an accepted socket inherits its listener's owner.
#[repr(C)]
pub struct SocketStorage {
    r#type: *const [i32; BPF_MAP_TYPE_SK_STORAGE as usize],
    key: *const i32,
    value: *const Socket,
    map_flags: *const [i32; (BPF_F_NO_PREALLOC | BPF_F_CLONE) as usize],
}

// SAFETY: the fields only describe the map to the loader, and are never read.
unsafe impl Sync for SocketStorage {}

impl SocketStorage {
    const fn new() -> Self {
        Self { r#type: ptr::null(), key: ptr::null(), value: ptr::null(), map_flags: ptr::null() }
    }
}

/// A map as the raw helpers take it.
#[inline(always)]
pub fn handle<M>(map: &'static M) -> *mut c_void {
    ptr::from_ref(map).cast_mut().cast()
}

/// A row that a lookup found.
#[inline(always)]
pub fn row<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps a row's memory valid until the program returns. Counts that other CPUs
    // update at the same time go through `atomic::shared`.
    found.and_then(|pointer| unsafe { pointer.as_mut() })
}
