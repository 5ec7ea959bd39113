//! Stops io_uring from making sockets, which seccomp never sees, and leaves it every other operation.
//!
//! The layouts are those of `linux/io_uring.h`.

use nix::errno::Errno;

const REGISTER_RESTRICTIONS: libc::c_uint = 11;
const ALLOW_OPERATION: u16 = 1;
const ALLOW_FLAGS: u16 = 2;
const OPERATION_SOCKET: u8 = 45;
/// Stands for every ring that this process and its descendants will make.
const NO_RING: libc::c_int = -1;
/// On earlier kernels the restrictions may not last through `exec`.
const KERNEL_MIN: [u32; 2] = [7, 2];

/// The header of the list has this shape too, with the number of rows as its `value`.
#[repr(C)]
struct Row {
    kind: u16,
    value: u16,
    reserved: [u32; 3],
}

/// Whether the kernel took the restriction.
pub fn refuse_making_sockets() -> bool {
    let kernel = nix::sys::utsname::uname().map(|names| names.release().to_string_lossy().into_owned());
    let kernel = kernel.unwrap_or_default();
    let version = kernel.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
    // A list that names an operation which the kernel lacks is refused, so the longest that it takes is complete.
    version.ge(KERNEL_MIN) && (OPERATION_SOCKET..=u8::MAX).rev().any(|last| allow_others_up_to(last).is_ok())
}

#[allow(unsafe_code)]
fn allow_others_up_to(last: u8) -> nix::Result<()> {
    let row = |kind, value: u8| Row { kind, value: value.into(), reserved: [0; 3] };
    let mut rows = vec![row(0, 0), row(ALLOW_FLAGS, u8::MAX)];
    let others = (0..=last).filter(|&operation| operation != OPERATION_SOCKET);
    rows.extend(others.map(|operation| row(ALLOW_OPERATION, operation)));
    rows[0].value = rows.len() as u16 - 1;
    // SAFETY: the header counts the rows that follow it, and the kernel copies them during the call.
    let result = unsafe {
        libc::syscall(libc::SYS_io_uring_register, NO_RING, REGISTER_RESTRICTIONS, rows.as_ptr(), 1)
    };
    Errno::result(result).map(drop)
}
