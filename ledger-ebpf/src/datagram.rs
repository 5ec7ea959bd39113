//! UDP, ICMP, raw IP and SCTP from the cgroup's own sockets, counted packet by packet.

use ledger_common::{Ending, FLOWS_MAX, Flow, FlowKey, Peer, Proto, State};

use crate::{
    atomic::Counter,
    capture::{self, DNS_PORT, Piece},
    flow::{self, Admission, Direction, Draft, Verdict},
    kernel::Step,
    packet::{Packet, Skb},
    policy, process, ring,
    socket::{IPPROTO_TCP, IPPROTO_UDP, Socket},
    steer,
};

const UDP_HEADER: u32 = 8;
const SCTP_HEADER: u32 = 12;

/// A datagram as seen from the guarded socket.
pub struct Datagram {
    key: FlowKey,
    local: Peer,
    payload: Piece,
    traits: u8,
}

impl Datagram {
    #[inline(always)]
    pub fn new(cookie: u64, packet: &Packet, proto: Proto, direction: Direction) -> Self {
        let has_ports =
            matches!(proto, Proto::UDP | Proto::SCTP) || matches!(packet.protocol, IPPROTO_TCP | IPPROTO_UDP);
        let [from, to] = if has_ports { packet.ports() } else { [0; 2] };
        let (from, to) = (Peer::ip(proto, packet.source, from), Peer::ip(proto, packet.destination, to));
        let (local, mut peer) = if direction == Direction::Up { (from, to) } else { (to, from) };
        if proto == Proto::RAW {
            peer.detail = packet.protocol;
        }
        // The program chooses every byte of an ICMP or raw header, so those count as payload.
        let at = packet.transport + if proto == Proto::UDP { UDP_HEADER } else { 0 };
        let dns = proto == Proto::UDP && peer.port == DNS_PORT;
        let payload = Piece { skb: packet.skb, at, len: packet.len_from(at), offset: 0, direction, dns };
        Self { key: FlowKey { socket: cookie, peer }, local, payload, traits: 0 }
    }

    #[inline(always)]
    fn proto(&self) -> Proto {
        self.key.peer.proto
    }

    /// DNS to and from the recorder is recorded as with the resolver that the program meant.
    #[inline(always)]
    fn see_through_steering(&mut self, socket: &Socket) {
        if self.proto() == Proto::UDP && steer::is_forwarder(socket, &self.key.peer) {
            (self.key.peer, self.payload.dns, self.traits) = (socket.resolver, true, Flow::STEERED);
        }
    }

    #[inline(always)]
    fn draft(&self, bytes: u64) -> Draft<'_> {
        let mut draft = Draft::carrying(&self.key, self.payload.direction, bytes);
        (draft.local, draft.flow.traits) = (self.local, self.traits);
        draft
    }

    #[inline(never)]
    fn admit(&self, state: &State, socket: &Socket, bytes: u64) -> Admission {
        self.draft(bytes).admit(state, socket)
    }
}

#[inline(always)]
pub fn sent(state: &State, socket: &mut Socket, datagram: &mut Datagram) -> Verdict {
    let sctp = datagram.proto() == Proto::SCTP;
    datagram.see_through_steering(socket);
    datagram.payload.dns |= datagram.proto() == Proto::UDP && socket.asked.port == DNS_PORT;
    if datagram.traits & Flow::STEERED != 0 {
        steer::announce(socket, datagram.local.port);
    }
    let mut counted = flow::find(&datagram.key);
    if let Some(flow) = &mut counted {
        // The same resolver can be reached both ways, when a policy comes or goes.
        if (flow.traits ^ datagram.traits) & Flow::STEERED != 0 {
            (flow.traits, flow.policy) = (flow.traits ^ Flow::STEERED, 0);
        }
        if policy::enforce(state, flow, datagram.local.port) == Verdict::Refuse {
            return Verdict::Refuse;
        }
        // A question can carry data out, so each one needs a record, even on an open flow.
        if datagram.payload.dns && !ring::has_room() {
            return flow::overflow(state);
        }
    }
    let bytes = if sctp { 0 } else { datagram.payload.len.into() };
    counted = counted.and_then(|flow| flow::count(flow, Direction::Up, bytes).then_some(flow));
    if counted.is_none() {
        if let Admission::Unlisted(verdict) = datagram.admit(state, socket, bytes) {
            return verdict;
        }
        counted = flow::find(&datagram.key);
    }
    let Some(flow) = counted else { return Verdict::Allow };
    socket.sent_on(flow);
    if sctp {
        Chunks { skb: datagram.payload.skb, at: datagram.payload.at + SCTP_HEADER, flow }.repeat(Chunks::MAX);
    } else if datagram.proto() == Proto::UDP {
        capture::datagram(state, flow, &datagram.payload);
    }
    Verdict::Allow
}

#[inline(always)]
pub fn received(state: &State, socket: &mut Socket, datagram: &mut Datagram) {
    if datagram.proto() == Proto::SCTP {
        return;
    }
    datagram.see_through_steering(socket);
    let bytes = datagram.payload.len.into();
    let mut found = flow::find(&datagram.key);
    if found.is_none() && socket.last_flow != 0 && datagram.key.peer == socket.asked {
        // The reply to a datagram whose address was translated.
        found = flow::find(&FlowKey { socket: datagram.key.socket, peer: socket.last_peer });
    }
    match found.and_then(|flow| flow::count(flow, Direction::Down, bytes).then_some(flow)) {
        Some(flow) if datagram.payload.dns => capture::copy(state, flow, &datagram.payload),
        Some(_) => {}
        // A raw socket gets a copy of traffic that is meant for others.
        None if datagram.proto() != Proto::UDP => {}
        // Anyone can send from any address, and must not be able to crowd out the program's own flows.
        None => {
            let spare =
                state.open_flows.get() < FLOWS_MAX as u64 / 2 && ring::used() < ledger_common::RING_BYTES / 2;
            // A peer that the program went to may be the first to speak after a silence.
            if datagram.key.peer != socket.asked || socket.last_traits as u8 & Flow::INBOUND != 0 {
                datagram.traits |= Flow::INBOUND;
            }
            if !(spare && datagram.draft(bytes).begin(state, socket)) {
                process::miss(state);
            }
        }
    }
}

/// Ends the flow that a closing socket last used. Any others end when they have been idle.
#[inline(always)]
pub fn released(state: &State, socket: &Socket, cookie: u64) {
    let key = FlowKey { socket: cookie, peer: socket.last_peer };
    // SCTP goes on sending after the socket is closed.
    if key.peer.proto != Proto::SCTP
        && let Some(flow) = flow::find(&key)
    {
        flow::end(state, &key, flow, Ending::CLOSED);
    }
}

/// Counts the user data in an SCTP packet, and what is sent again only once.
struct Chunks<'a> {
    skb: Skb,
    at: u32,
    flow: &'a mut Flow,
}

impl Chunks<'_> {
    const MAX: u32 = 4096;
    const DATA: u8 = 0;
    const INTERLEAVED_DATA: u8 = 64;
}

impl Step for Chunks<'_> {
    #[inline(always)]
    fn step(&mut self) -> bool {
        let [head, serial]: [u32; 2] = self.skb.load(self.at);
        let [kind, _, high, low] = head.to_ne_bytes();
        let len = u32::from(u16::from_be_bytes([high, low]));
        let serial = u32::from_be(serial);
        let header = match kind {
            Self::DATA => 16,
            Self::INTERLEAVED_DATA => 20,
            _ => len,
        };
        // `first_seq_up` holds the last serial number counted.
        let is_new = self.flow.bytes_up == 0 || serial.wrapping_sub(self.flow.first_seq_up) as i32 > 0;
        if len > header && is_new {
            self.flow.first_seq_up = serial;
            flow::count(self.flow, Direction::Up, (len - header).into());
        }
        self.at = self.at.wrapping_add(len.next_multiple_of(4));
        len != 0
    }
}
