//! Loading, attaching and pinning an `fmod_ret` program, which aya does not offer.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya_obj::generated::{
    BPF_F_RDONLY_PROG, bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_map_type, bpf_prog_type,
};
use ledger_common::Fence;
use nix::errno::Errno;

pub fn bytes_of(fence: &Fence) -> &[u8] {
    // SAFETY: it is made of `u64`s alone, so every byte is set.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(fence).cast(), size_of::<Fence>()) }
}

/// A frozen table of one row, whose content the verifier takes as given.
pub fn constant_table(row: &[u8]) -> io::Result<OwnedFd> {
    let mut create = empty_request();
    create.__bindgen_anon_1.map_type = bpf_map_type::BPF_MAP_TYPE_ARRAY as u32;
    create.__bindgen_anon_1.map_flags = BPF_F_RDONLY_PROG;
    create.__bindgen_anon_1.key_size = size_of::<u32>() as u32;
    create.__bindgen_anon_1.value_size = row.len() as u32;
    create.__bindgen_anon_1.max_entries = 1;
    // SAFETY: the request holds no pointer, and the call gives a new descriptor.
    let table = unsafe { OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_MAP_CREATE, create)?) };

    let (mut update, key) = (empty_request(), 0_u32);
    update.__bindgen_anon_2.map_fd = table.as_raw_fd().cast_unsigned();
    update.__bindgen_anon_2.key = &raw const key as u64;
    update.__bindgen_anon_2.__bindgen_anon_1.value = row.as_ptr() as u64;
    // SAFETY: key and row have the table's sizes, and outlive the call.
    unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, update) }?;
    crate::probes::sys::freeze(table.as_fd())?;
    Ok(table)
}

/// Puts the program on the kernel function with this BTF id, for as long as the link is open or pinned.
pub fn attach(program: &[bpf_insn], function: u32) -> io::Result<OwnedFd> {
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
