//! Programs that only the recorder runs.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_sock_from_file;
use ledger_common::{Field, Origin, Sweep};

use crate::{
    kernel::Object,
    process, scope,
    socket::{self, IPPROTO_TCP, SOCK_STREAM, Socket, is_inet},
    tcp::{self, Connection},
};

/// Sets an inode number apart from every cookie.
const NO_COOKIE: u64 = 1 << 62;

/// Returns 1 if there is more to do, which aya's macro for this kind of program would turn into 0.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn sweep(order: &Sweep) -> i32 {
    scope::state().is_some_and(|state| crate::sweep::run(state, *order)).into()
}

/// `bpf_iter__task_file`.
#[repr(C)]
pub struct OpenFile {
    meta: *mut c_void,
    task: *mut c_void,
    descriptor: u64,
    file: *mut c_void,
}

/// Finds the processes and sockets that were there before the probes.
///
/// It runs once before the probes act, so that no packet has an unknown owner, and once after, when the
/// connections that it finds can no longer close unseen.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
pub fn census(open: &OpenFile) -> i32 {
    take_census(open);
    0
}

#[inline(always)]
fn take_census(open: &OpenFile) -> Option<()> {
    let state = scope::state()?;
    let (task, file) = (Object::behind(open.task), open.file);
    if file.is_null() || !scope::guards_task(state, task) {
        return None;
    }
    process::introduce(state, task);
    // SAFETY: the verifier checks that the pointer is a file.
    let sock = Object::behind(unsafe { bpf_sock_from_file(file.cast()) }).follow(Field::SocketSock);
    if !is_inet(sock.get(Field::SockFamily)) || !scope::guards_sock(state, sock) {
        return None;
    }
    if socket::noted(sock).is_none() {
        let mut socket = Socket::default();
        socket.start(state, sock);
        socket.owned_by(state, task, Origin::PRE_EXISTING);
        socket.stand_in = match sock.get(Field::SockCookie) {
            0 => NO_COOKIE | Object::behind(file).follow(Field::FileInode).get::<u64>(Field::InodeNumber),
            cookie => cookie,
        };
        socket.set_aside(state, sock);
    }
    let tcp = sock.get::<u16>(Field::SockProtocol) == IPPROTO_TCP
        && sock.get::<u16>(Field::SockType) == SOCK_STREAM;
    let socket = socket::noted(sock).filter(|_| tcp)?;
    if sock.get::<u8>(Field::SockState) == tcp::LISTEN {
        socket.set_aside(state, socket::port_of(sock, socket.netns));
    } else if scope::active().is_some() {
        let cookie = socket.stand_in;
        Connection::new(state, socket, sock, cookie).found();
    }
    Some(())
}
