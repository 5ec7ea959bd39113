//! Programs that run for the whole machine. They return at once for a task that is not guarded.

use core::ffi::c_void;

use aya_ebpf::{
    macros::{btf_tracepoint, fentry, fexit},
    programs::{BtfTracePointContext, FEntryContext, FExitContext},
};
use aya_log_ebpf::info;
use ledger_common::Field;

use crate::{
    call,
    flow::Direction,
    kernel::{Object, Typed},
    process, scope,
    socket::{AF_PACKET, AF_UNIX, Handle, is_inet},
};

const MSG_PEEK: i32 = 0x2;
const MSG_ERRQUEUE: i32 = 0x2000;

#[inline(always)]
fn object(ctx: &BtfTracePointContext, argument: usize) -> Object {
    Object::behind(ctx.arg::<*const c_void>(argument))
}

#[inline(always)]
fn sock_of(socket: *mut c_void) -> *mut c_void {
    Typed(socket).get(Field::SocketSock)
}

#[btf_tracepoint]
pub fn sched_process_exec(ctx: BtfTracePointContext) {
    if let Some(state) = scope::in_guarded_task() {
        process::executed(state, Object::current_task(), object(&ctx, 2));
    }
}

#[btf_tracepoint]
pub fn sched_process_fork(ctx: BtfTracePointContext) {
    if let Some(state) = scope::active() {
        process::forked(state, Object::current_task(), object(&ctx, 1));
    }
}

#[btf_tracepoint]
pub fn sched_process_exit(_: BtfTracePointContext) {
    if let Some(state) = scope::in_guarded_task() {
        process::exited(state, Object::current_task());
    }
}

#[btf_tracepoint]
pub fn cgroup_attach_task(ctx: BtfTracePointContext) {
    if let Some(state) = scope::active() {
        process::moved(state, object(&ctx, 2));
    }
}

#[btf_tracepoint]
pub fn cgroup_mkdir(ctx: BtfTracePointContext) {
    if let Some(state) = scope::active()
        && scope::follow(state, object(&ctx, 0), object(&ctx, 1))
    {
        info!(&ctx, "the guarded cgroup was made, with id {}", scope::id(object(&ctx, 0)));
    }
}

#[btf_tracepoint]
pub fn net_dev_queue(ctx: BtfTracePointContext) {
    call::queued(Typed(ctx.arg(0)));
}

#[btf_tracepoint]
pub fn netif_receive_skb_entry(ctx: BtfTracePointContext) {
    if let Some(state) = scope::in_guarded_task() {
        call::injected(state, object(&ctx, 0));
    }
}

#[btf_tracepoint]
pub fn sock_send_length(ctx: BtfTracePointContext) {
    sent(|| ctx.arg(0), ctx.arg(1));
}

#[btf_tracepoint]
pub fn sock_recv_length(ctx: BtfTracePointContext) {
    received(|| ctx.arg(0), ctx.arg(1), ctx.arg(2));
}

#[btf_tracepoint]
pub fn sk_data_ready(ctx: BtfTracePointContext) {
    call::delivered(Typed(ctx.arg(0)));
}

// Kernels before 6.3 lack those three tracepoints. The next four programs stand in for them.

/// On each protocol's `sendmsg` and `sendpage`.
#[fexit]
pub fn protocol_send(ctx: FExitContext) {
    sent(|| sock_of(ctx.arg(0)), ctx.ret().unwrap_or(-1));
}

/// On each protocol's `recvmsg`.
#[fexit]
pub fn protocol_receive(ctx: FExitContext) {
    received(|| sock_of(ctx.arg(0)), ctx.ret().unwrap_or(-1), ctx.arg(3));
}

/// Other families live in modules, out of reach. This sees what they are offered, not what they take.
#[fentry]
pub fn security_socket_sendmsg(ctx: FEntryContext) {
    let family = Typed(sock_of(ctx.arg(0))).get(Field::SockFamily);
    if !is_inet(family) && family != AF_UNIX && family != AF_PACKET {
        sent(|| sock_of(ctx.arg(0)), ctx.arg(2));
    }
}

#[fentry]
pub fn security_unix_may_send(ctx: FEntryContext) {
    call::delivered(Typed(sock_of(ctx.arg(1))));
}

#[inline(always)]
fn sent(sock: impl FnOnce() -> *mut c_void, result: i32) {
    // A send of nothing can still pass a descriptor, or start an AF_XDP ring.
    if result >= 0 {
        returned(sock, Direction::Up, result);
    }
}

#[inline(always)]
fn received(sock: impl FnOnce() -> *mut c_void, result: i32, flags: i32) {
    if result > 0 && flags & (MSG_PEEK | MSG_ERRQUEUE) == 0 {
        returned(sock, Direction::Down, result);
    }
}

#[inline(always)]
fn returned(sock: impl FnOnce() -> *mut c_void, direction: Direction, bytes: i32) {
    if let Some(state) = scope::in_guarded_task() {
        let sock = sock();
        if !sock.is_null() {
            call::returned(state, Handle(sock), direction, bytes as u64);
        }
    }
}
