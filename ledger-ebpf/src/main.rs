//! The probes. They count bytes and take identities; everything that needs parsing happens in the recorder.
//!
//! [`hooks`] holds the entry points. The other modules hold what those do, one subject each.
#![no_std]
#![no_main]
// The target has no `fetch_add`, so `atomic` calls the intrinsics.
#![feature(asm_experimental_arch, core_intrinsics)]
#![allow(internal_features)]

mod atomic;
mod call;
mod capture;
mod datagram;
mod flow;
mod hooks;
mod kernel;
mod maps;
mod packet;
mod path;
mod policy;
mod process;
mod ring;
mod scope;
mod socket;
mod steer;
mod sweep;
mod tcp;

/// The kernel lends its memory-reading helpers only to programs under a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects a program that can get here.
    loop {}
}
