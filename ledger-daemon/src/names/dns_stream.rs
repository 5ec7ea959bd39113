//! DNS over TCP: messages, each after its length in two bytes.

use super::dns::Dns;
use super::reassembly::Reassembly;
use super::{Direction, Finding, Payload, Transport};

/// The longest message, and as much again of those after it.
const WINDOW_BYTES: usize = 2 * (2 + u16::MAX as usize);

pub(super) struct DnsStream {
    /// The flow's latest piece without its bytes, to which an unfinished question is ascribed.
    flow: Payload<'static>,
    sent: Reassembly,
    /// `None` on a flow that was joined midway, until its first answer shows where that direction stands.
    received: Option<Reassembly>,
}

impl DnsStream {
    pub fn new(first: &Payload<'_>) -> Self {
        let from_start = first.transport == Transport::Stream { offset: 0 };
        Self {
            flow: Payload { bytes: &[], direction: Direction::Sent, ..*first },
            sent: Reassembly::starting_at(0),
            received: from_start.then(|| Reassembly::starting_at(0)),
        }
    }

    pub fn feed(&mut self, piece: &Payload<'_>, offset: u64, dns: &mut Dns, out: &mut Vec<Finding>) {
        self.flow.time_ns = piece.time_ns;
        let stream = match piece.direction {
            Direction::Sent => &mut self.sent,
            Direction::Received => self.received.get_or_insert_with(|| Reassembly::starting_at(offset)),
        };
        // What is sent comes in order, so a hole there is never filled.
        let skipped = piece.direction == Direction::Sent && offset > stream.ready_end();
        if skipped || stream.insert(offset, piece.bytes, WINDOW_BYTES).is_err() {
            read_unfinished(stream, piece, dns, out);
            *stream = Reassembly::starting_at(offset);
            if stream.insert(offset, piece.bytes, WINDOW_BYTES).is_err() {
                dns.count_malformed(piece.conn, out);
            }
        }
        let mut rest = stream.ready();
        while let Some((length, after_length)) = rest.split_first_chunk()
            && let Some((message, after)) = after_length.split_at_checked(u16::from_be_bytes(*length).into())
        {
            dns.message(piece, message, false, out);
            rest = after;
        }
        stream.consume(stream.ready().len() - rest.len());
    }

    /// A question that was never finished has left the machine all the same.
    pub fn end(self, dns: &mut Dns, out: &mut Vec<Finding>) {
        read_unfinished(&self.sent, &self.flow, dns, out);
    }

    pub fn heap_bytes(&self) -> usize {
        self.sent.heap_bytes() + self.received.as_ref().map_or(0, Reassembly::heap_bytes)
    }
}

fn read_unfinished(stream: &Reassembly, flow: &Payload<'_>, dns: &mut Dns, out: &mut Vec<Finding>) {
    if !stream.ready().is_empty() {
        dns.message(flow, stream.ready().get(2..).unwrap_or_default(), true, out);
    }
}
