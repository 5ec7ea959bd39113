//! What is guarded. The programs sit above the guarded cgroup or on the whole machine, so each asks first.

use aya_ebpf::{
    bindings::__sk_buff,
    helpers::generated::{bpf_get_current_ancestor_cgroup_id, bpf_skb_ancestor_cgroup_id},
};
use ledger_common::{CGROUP_PATH_BYTES, Field, State};

use crate::{
    atomic::Counter,
    kernel::{Object, Step},
    maps::{STATE, row},
};

/// Set by the loader; see [`State::generation`].
#[unsafe(no_mangle)]
static GENERATION: u64 = 0;

/// The shared state, whether or not these programs are the ones that act.
#[inline(always)]
pub fn state() -> Option<&'static State> {
    row(STATE.get_ptr_mut(0)).map(|state| &*state)
}

#[inline(always)]
pub fn active() -> Option<&'static State> {
    // SAFETY: a plain read, volatile so that the compiler does not assume the zero above.
    let own = unsafe { core::ptr::read_volatile(&GENERATION) };
    state().filter(|state| state.generation.get() == own)
}

/// The state, if the running task is guarded.
#[inline(always)]
pub fn in_guarded_task() -> Option<&'static State> {
    active().filter(|state| guards_current(state))
}

#[inline(always)]
pub fn guards_current(state: &State) -> bool {
    // SAFETY: the helper takes any level.
    is_guarded(state, unsafe { bpf_get_current_ancestor_cgroup_id(level(state)) })
}

#[inline(always)]
pub fn guards_packet(state: &State, skb: *mut __sk_buff) -> bool {
    // SAFETY: `skb` is the program's context.
    is_guarded(state, unsafe { bpf_skb_ancestor_cgroup_id(skb, level(state)) })
}

#[inline(always)]
pub fn guards_task(state: &State, task: Object) -> bool {
    guards_cgroup(state, cgroup_of(task))
}

/// Whether a socket was made in the guarded cgroup.
#[inline(always)]
pub fn guards_sock(state: &State, sock: Object) -> bool {
    guards_cgroup(state, sock.follow(Field::SockCgroup))
}

#[inline(always)]
fn guards_cgroup(state: &State, cgroup: Object) -> bool {
    is_within(cgroup, state.cgroup.get(), state.level.get())
}

/// Whether `cgroup` is the one with this id and depth, or below it.
#[inline(always)]
pub fn is_within(cgroup: Object, outer: u64, level: u64) -> bool {
    outer != 0
        && u64::from(cgroup.get::<u32>(Field::CgroupLevel)) >= level
        && id(ancestor(cgroup, level)) == outer
}

#[inline(always)]
fn is_guarded(state: &State, cgroup: u64) -> bool {
    cgroup != 0 && cgroup == state.cgroup.get()
}

#[inline(always)]
fn level(state: &State) -> i32 {
    state.level.get() as i32
}

#[inline(always)]
pub fn cgroup_of(task: Object) -> Object {
    task.follow(Field::TaskCgroups).follow(Field::CgroupsDefault)
}

#[inline(always)]
pub fn ancestor(cgroup: Object, level: u64) -> Object {
    Object(cgroup.member(Field::CgroupAncestors).plus(level * 8).read())
}

#[inline(always)]
pub fn id(cgroup: Object) -> u64 {
    cgroup.follow(Field::CgroupNode).get(Field::NodeId)
}

/// Guards a new cgroup if it has the guarded path, before any process can be in it.
#[inline(always)]
pub fn follow(state: &State, cgroup: Object, path: Object) -> bool {
    if cgroup.follow(Field::CgroupRoot).get::<u32>(Field::RootHierarchy) != 0 {
        return false; // cgroup v1
    }
    let mut comparison = Comparison { left: Object::behind(&state.path), right: path, equal: false };
    comparison.repeat(CGROUP_PATH_BYTES as u32);
    if comparison.equal {
        state.cgroup.set(id(cgroup));
    }
    comparison.equal
}

/// Of two C strings.
struct Comparison {
    left: Object,
    right: Object,
    equal: bool,
}

impl Step for Comparison {
    #[inline(always)]
    fn step(&mut self) -> bool {
        let (left, right): (u8, u8) = (self.left.read(), self.right.read());
        (self.left, self.right) = (self.left.plus(1), self.right.plus(1));
        self.equal = left | right == 0;
        left == right && left != 0
    }
}
