//! Handing the recorder the few bytes that can name a host: DNS, and the start of TLS, QUIC, HTTP and SOCKS.

use aya_ebpf::helpers::generated::bpf_skb_load_bytes;
use ledger_common::{Flow, Kind, PayloadRecord, State};

use crate::{
    flow::Direction,
    kernel::now,
    packet::Skb,
    process,
    ring::{self, Slot, Tailed},
};

pub const DNS_PORT: u32 = 53;
/// The largest TLS record, and more than servers accept of HTTP headers.
const TURN_BYTES: u16 = 16384;
/// A hello with post-quantum keys takes two or three; the rest is for a retry.
const QUIC_DATAGRAMS: u16 = 8;
const QUIC_INITIAL_BYTES_MIN: u32 = 1200;

/// Payload in a packet.
pub struct Piece {
    pub skb: Skb,
    pub at: u32,
    pub len: u32,
    /// Its place in a TCP stream.
    pub offset: u64,
    pub direction: Direction,
    pub dns: bool,
}

/// New TCP data on its way out. A turn is what the program says between two things that it hears.
#[inline(always)]
pub fn stream(state: &State, flow: &mut Flow, piece: &mut Piece) {
    if !piece.dns {
        let first = piece.offset == 0;
        if first || (flow.is(Flow::MAY_NAME_HOST) && flow.turn_began != flow.bytes_down as u16) {
            // A TLS handshake, SOCKS and its login, or an HTTP method.
            let telling = matches!(piece.skb.load::<u8>(piece.at), 0x16 | 1 | 4 | 5 | b'A'..=b'Z');
            flow.turn_began = flow.bytes_down as u16;
            flow.turn_left = if telling { TURN_BYTES } else { 0 };
            if telling {
                flow.traits |= Flow::MAY_NAME_HOST;
            }
        }
        piece.len = piece.len.min(flow.turn_left.into());
        flow.turn_left -= piece.len as u16;
    }
    copy(state, flow, piece);
}

#[inline(always)]
pub fn datagram(state: &State, flow: &mut Flow, piece: &Piece) {
    if !piece.dns {
        let may_be_initial = piece.direction == Direction::Up
            && piece.len >= QUIC_INITIAL_BYTES_MIN
            && flow.turn_left < QUIC_DATAGRAMS
            && !flow.is(Flow::INBOUND)
            && piece.skb.load::<u8>(piece.at) & 0xc0 == 0xc0;
        if !may_be_initial {
            return;
        }
        flow.turn_left += 1;
    }
    copy(state, flow, piece);
}

#[inline(never)]
pub fn copy(state: &State, flow: &Flow, piece: &Piece) {
    let reserved = match piece.len {
        0 => return,
        1..=512 => reserve_with::<512>(piece),
        513..=1024 => reserve_with::<1024>(piece),
        1025..=2048 => reserve_with::<2048>(piece),
        2049..=4096 => reserve_with::<4096>(piece),
        4097..=16384 => reserve_with::<16384>(piece),
        _ => reserve_with::<65536>(piece),
    };
    let Some(mut record) = reserved else { return process::miss(state) };
    record.flow = flow.id;
    record.cgroup = flow.cgroup;
    record.offset = piece.offset;
    record.peer = flow.peer;
    if piece.dns {
        // Container engines redirect it to another port.
        record.peer.port = DNS_PORT;
    }
    record.pid = flow.pid;
    record.netns = flow.netns;
    record.segment_len = piece.skb.fields().gso_size;
    record.received = (piece.direction == Direction::Down).into();
    record.cut = (record.head.tail_len < piece.len).into();
    record.submit();
}

#[inline(always)]
fn reserve_with<const N: usize>(piece: &Piece) -> Option<Slot<PayloadRecord>> {
    let mut slot = ring::reserve::<Tailed<PayloadRecord, N>>(Kind::PAYLOAD, now())?;
    // The helper refuses a length that might be zero.
    let len = ring::at_most::<N>(piece.len.into()).max(1);
    // SAFETY: the tail holds `len` bytes, and the helper checks the range.
    if unsafe { bpf_skb_load_bytes(piece.skb.0.cast(), piece.at, slot.tail.as_mut_ptr().cast(), len) } == 0 {
        slot.record.head.tail_len = len;
    }
    Some(slot.into_record())
}
