//! Under a policy, DNS goes to the recorder in place of the resolver, and the program is none the wiser.

use aya_ebpf::{
    bindings::{BPF_ANY, BPF_NOEXIST},
    helpers::generated::bpf_get_current_pid_tgid,
};
use ledger_common::{Asker, Kind, NamespaceRecord, Peer, Proto};

use crate::{
    kernel::{Step, now},
    maps::{ASKERS, FORWARDERS},
    ring,
    socket::Socket,
};

/// The recorder needs a few milliseconds to open a port in a network namespace that is new to it.
const PATIENCE_NS: u64 = 1_000_000_000;
/// The most that the kernel allows, which on a fast processor ends the wait sooner.
const TURNS_MAX: u32 = 1 << 23;

/// Where to send a question for `resolver`, if the recorder listens in the socket's network namespace.
#[inline(always)]
pub fn divert(socket: &mut Socket, resolver: &Peer) -> Option<Peer> {
    if FORWARDERS.get_ptr(socket.netns).is_none() {
        summon(socket.netns);
    }
    // SAFETY: the value is copied at once.
    let port = unsafe { FORWARDERS.get(socket.netns) }.copied().filter(|&port| port != 0)?;
    socket.resolver = *resolver;
    socket.forwarder_port = port;
    Some(Peer::ip(resolver.proto, resolver.loopback(), port as u16))
}

/// Whether `peer` is the recorder, standing in for [`Socket::resolver`].
#[inline(always)]
pub fn is_forwarder(socket: &Socket, peer: &Peer) -> bool {
    socket.forwarder_port != 0 && peer.port == socket.forwarder_port && peer.has_address(peer.loopback())
}

/// Tells the recorder which resolver the question that is on its way was meant for.
#[inline(always)]
pub fn announce(socket: &Socket, local_port: u32) {
    let over_tcp = (socket.resolver.proto == Proto::TCP).into();
    // A full table drops its oldest row, so this cannot fail.
    let _ = ASKERS.insert(
        Asker { netns: socket.netns, port: local_port as u16, over_tcp },
        socket.resolver,
        BPF_ANY.into(),
    );
}

/// A hook cannot sleep, and a resolver library takes one refusal for an answer. So this spins, once for
/// each namespace.
#[inline(never)]
fn summon(netns: u32) {
    if let Some(mut record) = ring::reserve::<NamespaceRecord>(Kind::NAMESPACE, now()) {
        record.netns = netns;
        // SAFETY: the helper takes no arguments.
        record.thread = unsafe { bpf_get_current_pid_tgid() } as u32;
        record.submit();
        Wait { netns, until_ns: now() + PATIENCE_NS }.repeat(TURNS_MAX);
    }
    // If no answer came, nobody waits again until a recorder clears this.
    let _ = FORWARDERS.insert(netns, 0, BPF_NOEXIST.into());
}

struct Wait {
    netns: u32,
    until_ns: u64,
}

impl Step for Wait {
    #[inline(always)]
    fn step(&mut self) -> bool {
        FORWARDERS.get_ptr(self.netns).is_none() && now() < self.until_ns
    }
}
