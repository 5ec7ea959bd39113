//! The table of flows. A flow enters it only with a record in the ring, and leaves it only with another.

use aya_ebpf::{bindings::BPF_NOEXIST, helpers::generated::bpf_probe_read_kernel};
use ledger_common::{
    Ending, Field, Flow, FlowKey, FlowRecord, Kind, OpeningRecord, Peer, Phase, Process, Proto, Ruling,
    State, WriterRecord,
};

use crate::{
    atomic::{Counter, shared},
    kernel::{Object, now},
    maps::{FLOWS, WRITERS, Writer, row},
    policy, process,
    ring::{self, Slot, Tailed},
    socket::Socket,
};

/// Set in `bytes_up` when the final count is taken, so that a sender on another CPU learns that it came too late.
const RETIRED: u64 = 1 << 63;
const EEXIST: i32 = 17;
/// `sun_path`, rounded up.
const UNIX_NAME_BYTES: usize = 112;
const SUN_PATH: u64 = 2;

/// What a cgroup hook returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Refuse = 0,
    Allow = 1,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    Recorded,
    /// It is not in the table: the policy refused it, or there was no room.
    Unlisted(Verdict),
}

/// A flow that is not yet in the table. It is the largest thing on a stack of 512 bytes.
pub struct Draft<'a> {
    key: &'a FlowKey,
    pub flow: Flow,
    pub local: Peer,
    /// A Unix peer's `unix_address`.
    pub name: Object,
    ruling: Ruling,
}

impl<'a> Draft<'a> {
    #[inline(always)]
    pub fn new(key: &'a FlowKey, peer: Peer, phase: Phase) -> Self {
        let flow = Flow { peer, phase, ..Flow::default() };
        Self { key, flow, local: Peer::default(), name: Object::NULL, ruling: Ruling::default() }
    }

    /// An open flow with its first bytes.
    #[inline(always)]
    pub fn carrying(key: &'a FlowKey, direction: Direction, bytes: u64) -> Self {
        let mut draft = Self::new(key, key.peer, Phase::OPEN);
        match direction {
            Direction::Up => draft.flow.bytes_up = bytes,
            Direction::Down => draft.flow.bytes_down = bytes,
        }
        draft
    }

    /// Begins a flow that has sent nothing yet, and that the policy or a lack of room may still stop.
    #[inline(always)]
    pub fn admit(&mut self, state: &State, socket: &Socket) -> Admission {
        self.ruling =
            policy::judge(state, &self.flow.peer, self.flow.traits, self.flow.peer.port, socket.netns);
        policy::apply(&mut self.flow, self.ruling);
        match (self.begin(state, socket), self.ruling.refuses) {
            (true, 0) => Admission::Recorded,
            (true, _) => Admission::Unlisted(Verdict::Refuse),
            (false, 0) => Admission::Unlisted(overflow(state)),
            (false, _) => {
                state.refused.add(1);
                Admission::Unlisted(Verdict::Refuse)
            }
        }
    }

    /// Records the flow, and enters it in the table unless it is refused. False if there is no room.
    #[inline(never)]
    pub fn begin(&mut self, state: &State, socket: &Socket) -> bool {
        if !ring::has_room() || state.next_flow.get() >= state.admit_below.get() {
            return false;
        }
        let at = now();
        // Reserved before the row exists, so that no other record of this flow can come first.
        let Some(mut record) = self.reserve(at) else { return false };
        let flow = &mut self.flow;
        flow.id = state.next_flow.add(1);
        (flow.began_ns, flow.active_ns) = (at, at);
        (flow.pid, flow.exec) = (socket.actor.pid, socket.actor.exec);
        (flow.cgroup, flow.netns) = (socket.cgroup, socket.netns);
        flow.origin = socket.origin;
        match if flow.is(Flow::REFUSED) { Ok(()) } else { enter(state, self.key, flow) } {
            Ok(()) => {}
            // Another CPU has just adopted this connection.
            Err(error) if error == -EEXIST && self.key.peer.proto == Proto(0) => return true,
            // Another CPU is making or removing the row. These bytes become a flow of their own.
            Err(error) if error == -EEXIST => flow.ending = Ending::IDLE,
            Err(_) => return false,
        }
        record.flow = *flow;
        record.local = self.local;
        record.actor = socket.actor;
        record.creator = socket.creator;
        record.uid = socket.uid;
        record.ruling = self.ruling;
        record.submit();
        true
    }

    #[inline(always)]
    fn reserve(&self, at: u64) -> Option<Slot<OpeningRecord>> {
        if self.name.is_null() {
            return ring::reserve(Kind::BEGAN, at);
        }
        let mut slot = ring::reserve::<Tailed<OpeningRecord, UNIX_NAME_BYTES>>(Kind::BEGAN, at)?;
        let len = u64::from(self.name.get::<u32>(Field::UnixAddressLen)).wrapping_sub(SUN_PATH);
        let len = ring::at_most::<UNIX_NAME_BYTES>(len);
        let name = self.name.member(Field::UnixAddressName).plus(SUN_PATH);
        // SAFETY: the tail holds `len` bytes, and the helper checks the source.
        unsafe { bpf_probe_read_kernel(slot.tail.as_mut_ptr().cast(), len, name.0 as *const _) };
        slot.record.head.tail_len = len;
        Some(slot.into_record())
    }
}

#[inline(always)]
fn enter(state: &State, key: &FlowKey, flow: &Flow) -> Result<(), i32> {
    FLOWS.insert(key, flow, BPF_NOEXIST.into())?;
    state.open_flows.add(1);
    Ok(())
}

#[inline(always)]
pub fn find(key: &FlowKey) -> Option<&'static mut Flow> {
    row(FLOWS.get_ptr_mut(key))
}

/// Counts bytes that any CPU may carry. False if the flow was retired first.
#[inline(always)]
pub fn count(flow: &mut Flow, direction: Direction, bytes: u64) -> bool {
    flow.active_ns = now();
    let up = match direction {
        Direction::Up => shared(&mut flow.bytes_up).add(bytes),
        Direction::Down => {
            shared(&mut flow.bytes_down).add(bytes);
            shared(&mut flow.bytes_up).get()
        }
    };
    up & RETIRED == 0
}

/// Gives running totals, or final ones if the flow has an ending, and then removes it.
/// With no room in the ring the row stays as it is, for the next sweep.
#[inline(never)]
pub fn report(state: &State, key: &FlowKey, flow: &mut Flow) {
    let Some(mut record) = ring::reserve::<FlowRecord>(Kind::TOTALS, now()) else { return };
    record.flow = *flow;
    if record.flow.ending == Ending::NOT_YET {
        flow.bytes_reported = record.flow.bytes_up + record.flow.bytes_down;
        return record.submit();
    }
    let bytes_up = shared(&mut flow.bytes_up).set_bits(RETIRED);
    if bytes_up & RETIRED == 0 {
        record.flow.bytes_up = bytes_up;
        record.flow.bytes_down = shared(&mut flow.bytes_down).get();
        record.submit();
        if FLOWS.remove(key).is_ok() {
            state.open_flows.add(1_u64.wrapping_neg());
        }
    }
}

#[inline(always)]
pub fn end(state: &State, key: &FlowKey, flow: &mut Flow, ending: Ending) {
    if flow.ending == Ending::NOT_YET {
        flow.ending = ending;
    }
    report(state, key, flow);
}

/// Counts a flow that found no room, and says what to do with it.
#[inline(always)]
pub fn overflow(state: &State) -> Verdict {
    let verdict = overflow_verdict(state);
    if verdict == Verdict::Refuse { &state.refused } else { &state.lost }.add(1);
    verdict
}

#[inline(always)]
pub fn overflow_verdict(state: &State) -> Verdict {
    if state.refuse.get() == 0 { Verdict::Allow } else { Verdict::Refuse }
}

/// Reports the process that has just written to a socket, once, if another began the flow.
#[inline(always)]
pub fn note_writer(state: &State, socket: &Socket) {
    let Process { pid, exec, .. } = socket.actor;
    if socket.last_flow == 0 || (pid == socket.last_pid && exec == socket.last_exec) {
        return;
    }
    let writer = Writer { flow: socket.last_flow, process: socket.actor };
    if WRITERS.get_ptr(&writer).is_some() {
        return;
    }
    let Some(mut record) = ring::reserve::<WriterRecord>(Kind::WRITER, now()) else {
        return process::miss(state);
    };
    record.flow = writer.flow;
    record.writer = writer.process;
    record.submit();
    // A full table drops its oldest row, so this cannot fail.
    let _ = WRITERS.insert(&writer, 0, BPF_NOEXIST.into());
}
