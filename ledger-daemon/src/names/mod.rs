//! Host names, read from the payload that the probes capture.
//!
//! [`Names`] does no I/O and reads no clock. Only names, addresses and fixed words leave it, and each of its
//! tables has a budget in bytes, so no program can make it grow or store what it sent.

mod bindings;
mod bounded;
mod claim;
mod dns;
mod dns_stream;
mod finding;
mod hello;
mod http;
mod quic;
mod reassembly;
mod socks;
mod stream;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use bindings::Scope;
use bounded::Bounded;
use claim::Claims;
use dns::Dns;
use dns_stream::DnsStream;
pub use finding::{ConnectionName, DnsMalformed, DnsQuery, DnsResult, Fields, Finding, Missing, Source};
use quic::Quic;
use stream::Stream;

pub const DNS_PORT: u16 = 53;
const FLOWS_BYTES_MAX: usize = 6 << 20;

/// One piece of captured payload.
#[derive(Clone, Copy, Debug)]
pub struct Payload<'a> {
    pub conn: u64,
    /// On any clock that does not step.
    pub time_ns: u64,
    pub netns: u64,
    pub cgroup_id: u64,
    pub peer: SocketAddr,
    pub direction: Direction,
    pub transport: Transport,
    pub bytes: &'a [u8],
    /// More was sent than `bytes` holds.
    pub cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Sent,
    Received,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Datagram,
    /// `offset` counts from 0 in each direction.
    Stream {
        offset: u64,
    },
}

impl Payload<'_> {
    fn scope(&self) -> Scope {
        Scope { netns: self.netns, cgroup_id: self.cgroup_id }
    }
}

/// A flow whose next piece makes sense only with the earlier ones.
enum Flow {
    Dns(DnsStream),
    Stream(Stream, Claims),
    Quic(Quic, Claims),
}

impl Flow {
    fn heap_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Dns(stream) => stream.heap_bytes(),
                Self::Stream(stream, claims) => stream.heap_bytes() + claims.heap_bytes(),
                Self::Quic(quic, claims) => quic.heap_bytes() + claims.heap_bytes(),
            }
    }
}

/// Finds names in payload, and remembers which addresses DNS gave for them.
pub struct Names {
    flows: Bounded<u64, Box<Flow>>,
    dns: Dns,
}

impl Default for Names {
    fn default() -> Self {
        Self { flows: Bounded::new(FLOWS_BYTES_MAX), dns: Dns::default() }
    }
}

impl Names {
    /// Reads one piece and adds what it shows to `out`. Making room may add findings about other flows.
    pub fn feed(&mut self, payload: &Payload<'_>, out: &mut Vec<Finding>) {
        let is_dns = payload.peer.port() == DNS_PORT;
        if is_dns && payload.transport == Transport::Datagram {
            return self.dns.message(payload, payload.bytes, payload.cut, out);
        }
        if !is_dns && payload.direction == Direction::Received {
            return;
        }
        let mut flow = self.flows.take(&payload.conn).unwrap_or_else(|| {
            Box::new(match payload.transport {
                Transport::Stream { .. } if is_dns => Flow::Dns(DnsStream::new(payload)),
                Transport::Stream { .. } => Flow::Stream(Stream::default(), Claims::default()),
                Transport::Datagram => Flow::Quic(Quic::default(), Claims::default()),
            })
        });
        match (&mut *flow, payload.transport) {
            (Flow::Dns(stream), Transport::Stream { offset }) => {
                stream.feed(payload, offset, &mut self.dns, out)
            }
            (Flow::Stream(stream, claims), Transport::Stream { offset }) => {
                stream.feed(offset, payload.bytes, payload.cut, claims);
                claims.publish(payload.conn, self.dns.bindings.get(payload.scope(), payload.peer.ip()), out);
            }
            (Flow::Quic(quic, claims), Transport::Datagram) => {
                quic.feed(payload.bytes, claims);
                claims.publish(payload.conn, self.dns.bindings.get(payload.scope(), payload.peer.ip()), out);
            }
            // A socket never changes its type.
            _ => {}
        }
        let bytes = flow.heap_bytes();
        self.flows.put(payload.conn, flow, bytes);
        while let Some((conn, flow)) = self.flows.evict() {
            self.end(conn, *flow, Missing::NoRoom, out);
        }
    }

    /// Forgets a flow, and adds what was left unsaid about it to `out`.
    pub fn closed(&mut self, conn: u64, out: &mut Vec<Finding>) {
        if let Some(flow) = self.flows.take(&conn) {
            self.end(conn, *flow, Missing::HelloIncomplete, out);
        }
        self.dns.report_malformed(conn, out);
    }

    /// Adds the counts of malformed DNS messages since the last call to `out`. Call it about once a second.
    pub fn flush(&mut self, out: &mut Vec<Finding>) {
        self.dns.report_all_malformed(out);
    }

    /// The names for which DNS gave `ip` to this cgroup in this network namespace, latest first.
    pub fn hosts_for(&self, netns: u64, cgroup_id: u64, ip: IpAddr) -> &[Arc<str>] {
        self.dns.bindings.get(Scope { netns, cgroup_id }, ip)
    }

    fn end(&mut self, conn: u64, flow: Flow, why: Missing, out: &mut Vec<Finding>) {
        let mut claims = match flow {
            Flow::Dns(stream) => return stream.end(&mut self.dns, out),
            Flow::Stream(mut stream, mut claims) => {
                stream.interrupt(why, &mut claims);
                claims
            }
            Flow::Quic(quic, mut claims) => {
                quic.end(why, &mut claims);
                claims
            }
        };
        claims.publish(conn, &[], out);
    }
}
