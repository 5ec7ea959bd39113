//! Processes. Each is described to the recorder before any flow names it, so even one that exits at once is known.

use aya_ebpf::{bindings::BPF_ANY, helpers::generated::bpf_probe_read_user};
use ledger_common::{ExitRecord, Field, FileStamp, ForkRecord, ImageRecord, Kind, Process, State};

use crate::{
    atomic::Counter,
    kernel::{Object, Typed, now},
    maps::{MEMBERS, row},
    path,
    ring::{self, Tailed},
    scope,
};

const SHORT_ARGS: usize = 512;
const LONG_ARGS: usize = 8192;
/// The top bit of a change time is a flag of the kernel's.
const NANOSECONDS: u32 = (1 << 30) - 1;

#[repr(C)]
pub struct Member {
    process: Process,
    /// 1 once the recorder has been told what it runs.
    described: u64,
}

#[inline(always)]
pub fn identify(task: Object) -> Process {
    Process {
        pid: task.get(Field::TaskTgid),
        exec: task.get(Field::TaskExecCount),
        started_ns: task.follow(Field::TaskLeader).get(Field::TaskStarted),
    }
}

/// The same as `identify(Object::current_task()) == *process`, and much cheaper.
#[inline(always)]
pub fn is_current(process: &Process) -> bool {
    let task = Typed::current_task();
    task.get::<u32>(Field::TaskTgid) == process.pid
        && task.get::<u64>(Field::TaskExecCount) as u32 == process.exec
        && task.follow(Field::TaskLeader).map(|leader| leader.get(Field::TaskStarted))
            == Some(process.started_ns)
}

#[inline(always)]
pub fn uid(task: Object) -> u32 {
    task.follow(Field::TaskCred).get(Field::CredUid)
}

#[inline(always)]
pub fn netns(task: Object) -> u32 {
    task.follow(Field::TaskNamespaces).follow(Field::NamespacesNet).get(Field::NetInode)
}

/// Identifies a guarded task, and describes it if that has not been done.
#[inline(always)]
pub fn introduce(state: &State, task: Object) -> Process {
    let process = identify(task);
    let known = row(MEMBERS.get_ptr_mut(process.pid));
    if !known.is_some_and(|member| member.process == process && member.described == 1) {
        describe(state, task, Kind::NOTICED, 0);
    }
    process
}

#[inline(always)]
pub fn executed(state: &State, task: Object, binary: Object) {
    describe(state, task, Kind::EXECUTED, binary.get(Field::BinaryArgCount));
}

/// `clone3` can put a child straight into another cgroup, so parent and child are judged apart.
#[inline(always)]
pub fn forked(state: &State, parent: Object, child: Object) {
    if child.get::<u32>(Field::TaskPid) != child.get::<u32>(Field::TaskTgid) {
        return; // a thread
    }
    let child_is_guarded = scope::guards_task(state, child);
    if child_is_guarded {
        admit(state, identify(child), false);
    }
    if !scope::guards_task(state, parent) {
        return;
    }
    let parent = introduce(state, parent);
    match ring::reserve::<ForkRecord>(Kind::FORKED, now()) {
        Some(mut record) => {
            record.child = identify(child);
            record.parent = parent;
            record.submit();
        }
        None => miss(state),
    }
    if !child_is_guarded {
        describe(state, child, Kind::LEFT, 0);
    }
}

/// The tracepoint does not say where a task came from; the table of members does.
#[inline(always)]
pub fn moved(state: &State, task: Object) {
    if scope::guards_task(state, task) {
        // Its next description will carry the new cgroup.
        admit(state, identify(task), false);
    } else if MEMBERS.remove(task.get::<u32>(Field::TaskTgid)).is_ok() {
        describe(state, task, Kind::LEFT, 0);
    }
}

#[inline(always)]
pub fn exited(state: &State, task: Object) {
    let threads_left: u32 = task.follow(Field::TaskSignal).get(Field::SignalLive);
    // Two last threads can both see zero, but only one removes the member.
    if threads_left != 0 || MEMBERS.remove(task.get::<u32>(Field::TaskTgid)).is_err() {
        return;
    }
    match ring::reserve::<ExitRecord>(Kind::EXITED, now()) {
        Some(mut record) => {
            record.process = identify(task);
            record.status = task.get::<u32>(Field::TaskExitCode).into();
            record.submit();
        }
        None => miss(state),
    }
}

#[inline(always)]
pub fn miss(state: &State) {
    state.missed.add(1);
}

#[inline(always)]
fn admit(state: &State, process: Process, described: bool) {
    if MEMBERS.insert(process.pid, Member { process, described: described.into() }, BPF_ANY.into()).is_err() {
        miss(state);
    }
}

#[inline(never)]
fn describe(state: &State, task: Object, kind: Kind, args_count: u32) {
    let memory = task.follow(Field::TaskMemory);
    let args = memory.get::<u64>(Field::MemoryArgStart)..memory.get(Field::MemoryArgEnd);
    let args_len = args.end.saturating_sub(args.start);
    let reserved = if args_len <= SHORT_ARGS as u64 {
        reserve_with_args::<SHORT_ARGS>(task, kind, args.start, args_len)
    } else {
        reserve_with_args::<LONG_ARGS>(task, kind, args.start, args_len)
    };
    let described = reserved.is_some();
    match reserved {
        Some(mut record) => {
            record.args_len = args_len as u32;
            record.args_count = args_count;
            fill(&mut record, state, task, memory.follow(Field::MemoryExe));
            record.submit();
        }
        None => miss(state),
    }
    if kind != Kind::LEFT {
        admit(state, identify(task), described);
    }
}

#[inline(always)]
fn reserve_with_args<const N: usize>(
    task: Object,
    kind: Kind,
    args: u64,
    len: u64,
) -> Option<ring::Slot<ImageRecord>> {
    let mut slot = ring::reserve::<Tailed<ImageRecord, N>>(kind, now())?;
    let len = ring::at_most::<N>(len);
    if task == Object::current_task() {
        // SAFETY: the tail holds `len` bytes, and the helper checks the source.
        if unsafe { bpf_probe_read_user(slot.tail.as_mut_ptr().cast(), len, args as *const _) } == 0 {
            slot.record.head.tail_len = len;
        }
    }
    Some(slot.into_record())
}

#[inline(always)]
fn fill(record: &mut ImageRecord, state: &State, task: Object, exe: Object) {
    record.process = identify(task);
    let parent = task.follow(Field::TaskParent);
    record.parent = if scope::guards_task(state, parent) { identify(parent) } else { Process::default() };
    record.uid = uid(task);
    record.netns = netns(task);
    let inode = exe.follow(Field::FileInode);
    record.file = FileStamp {
        inode: inode.get(Field::InodeNumber),
        size: inode.get(Field::InodeSize),
        changed_s: inode.get(Field::InodeChangedS),
        changed_ns: inode.get::<u32>(Field::InodeChangedNs) & NANOSECONDS,
        device: inode.follow(Field::InodeSuper).get(Field::SuperDevice),
    };
    path::of_file(exe, &mut record.exe);
    path::of_cgroup(scope::cgroup_of(task), &mut record.cgroup);
}
