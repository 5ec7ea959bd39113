//! Loading, attaching and pinning an `fmod_ret` program.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type};
use nix::errno::Errno;

use super::assembler::Instruction;

/// Puts the program on the kernel function with this BTF id, for as long as the link is open or pinned.
pub fn attach(program: &[Instruction], function: u32) -> io::Result<OwnedFd> {
    let mut load = empty_request();
    load.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_TRACING as u32;
    load.__bindgen_anon_3.expected_attach_type = bpf_attach_type::BPF_MODIFY_RETURN as u32;
    load.__bindgen_anon_3.attach_btf_id = function;
    load.__bindgen_anon_3.insns = program.as_ptr() as u64;
    load.__bindgen_anon_3.insn_cnt = program.len() as u32;
    load.__bindgen_anon_3.license = c"Dual MIT/GPL".as_ptr() as u64;
    load.__bindgen_anon_3.prog_name = b"vpnw_fence\0\0\0\0\0\0".map(|byte| byte as _);
    // SAFETY: the instructions and the licence outlive the call, which gives a new descriptor.
    let loaded = unsafe { OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_PROG_LOAD, load)?) };

    let mut open = empty_request();
    open.raw_tracepoint.prog_fd = loaded.as_raw_fd().cast_unsigned();
    // SAFETY: the request holds no pointer, and the call gives a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, open)?) })
}

pub fn pin(link: BorrowedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut request = empty_request();
    request.__bindgen_anon_4.bpf_fd = link.as_raw_fd().cast_unsigned();
    request.__bindgen_anon_4.pathname = path.as_ptr() as u64;
    // SAFETY: the path outlives the call.
    unsafe { bpf(bpf_cmd::BPF_OBJ_PIN, request) }.map(drop)
}

fn empty_request() -> bpf_attr {
    // SAFETY: it is made of integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// Each pointer in the request must be valid for what the command does with it.
unsafe fn bpf(command: bpf_cmd, mut request: bpf_attr) -> io::Result<i32> {
    // SAFETY: the request has the stated size, and the caller vouches for the rest.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut request, size_of::<bpf_attr>()) };
    Ok(Errno::result(result)? as i32)
}
