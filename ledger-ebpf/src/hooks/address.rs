//! Programs on the calls that carry an IP address, which they may refuse or rewrite.

use aya_ebpf::{bindings::bpf_sock_addr, macros::cgroup_sock_addr, programs::SockAddrContext};
use ledger_common::{Peer, Proto};

use super::cgroup::{cookie, is_tcp};
use crate::{
    capture::DNS_PORT, flow::Verdict, packet, policy, scope, socket::Handle, steer, tcp::Connection,
};

macro_rules! hooks {
    ($($name:ident => $handler:ident::<$ipv6:literal>($($argument:expr)?),)+) => {$(
        #[cgroup_sock_addr($name)]
        pub fn $name(ctx: SockAddrContext) -> i32 {
            $handler(Call::<$ipv6>(ctx.sock_addr) $(, $argument)?).unwrap_or(Verdict::Allow) as i32
        }
    )+};
}

hooks! {
    connect4 => addressed::<false>(true),
    connect6 => addressed::<true>(true),
    sendmsg4 => addressed::<false>(false),
    sendmsg6 => addressed::<true>(false),
    recvmsg4 => told::<false>(),
    recvmsg6 => told::<true>(),
    getpeername4 => told::<false>(),
    getpeername6 => told::<true>(),
}

/// The program names a peer. For a datagram that is no flow yet: only a packet shows that something was sent.
#[inline(always)]
fn addressed<const IPV6: bool>(call: Call<IPV6>, connects: bool) -> Option<Verdict> {
    let (state, handle) = (scope::active()?, call.socket());
    let by_guarded_task = scope::guards_current(state);
    let socket = if by_guarded_task { handle.known_or_adopt(state) } else { handle.known() };
    let socket = socket.filter(|socket| socket.packets_seen == 1)?;
    if by_guarded_task {
        socket.used(state);
    }
    let peer = call.peer();
    let is_dns = peer.port == DNS_PORT && matches!(peer.proto, Proto::TCP | Proto::UDP);
    let forwarder =
        if is_dns && policy::mode(state).generation() != 0 { steer::divert(socket, &peer) } else { None };
    if let Some(forwarder) = &forwarder {
        call.set_peer(forwarder);
    }
    if connects && is_tcp(call.fields().type_, call.fields().protocol) {
        return Some(
            Connection::new(state, socket, handle.object(), cookie(call.0)).asked(peer, forwarder.is_some()),
        );
    }
    // A connected socket that sends with control data comes here with no address.
    if peer.port != 0 {
        socket.asked = peer;
    }
    None
}

/// The program is told who its peer is. A resolver library drops an answer from anyone but its resolver.
#[inline(always)]
fn told<const IPV6: bool>(call: Call<IPV6>) -> Option<Verdict> {
    scope::active()?;
    let socket = call.socket().known()?;
    if steer::is_forwarder(socket, &call.peer()) {
        call.set_peer(&socket.resolver);
    }
    None
}

#[derive(Clone, Copy)]
struct Call<const IPV6: bool>(*mut bpf_sock_addr);

impl<const IPV6: bool> Call<IPV6> {
    #[inline(always)]
    fn fields(&self) -> &bpf_sock_addr {
        // SAFETY: it is the program's context.
        unsafe { &*self.0 }
    }

    #[inline(always)]
    fn socket(self) -> Handle {
        // SAFETY: the union only pads the pointer.
        Handle(unsafe { self.fields().__bindgen_anon_1.sk }.cast())
    }

    /// Unspecified means this host, and is judged and recorded as that.
    #[inline(always)]
    fn peer(self) -> Peer {
        let call = self.fields();
        // SAFETY: the context must be read a word at a time, which `volatile` ensures.
        let word = |index: usize| unsafe { (&raw const call.user_ip6[index]).read_volatile() };
        let address = if IPV6 { [word(0), word(1), word(2), word(3)] } else { Peer::mapped(call.user_ip4) };
        let proto = packet::proto(call.type_ as u16, call.protocol as u16);
        let mut peer = Peer::ip(proto, address, u16::from_be(call.user_port as u16));
        if peer.has_address([0; 4]) || peer.has_address(Peer::mapped(0)) {
            peer.address = peer.loopback();
        }
        peer
    }

    #[inline(always)]
    fn set_peer(self, peer: &Peer) {
        // SAFETY: it is the program's context, written a word at a time.
        unsafe {
            if IPV6 {
                for (index, word) in peer.address.into_iter().enumerate() {
                    (&raw mut (*self.0).user_ip6[index]).write_volatile(word);
                }
            } else {
                (&raw mut (*self.0).user_ip4).write_volatile(peer.address[3]);
            }
            (&raw mut (*self.0).user_port).write_volatile((peer.port as u16).to_be().into());
        }
    }
}
