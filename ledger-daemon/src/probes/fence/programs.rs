//! The two programs. They are put together at run time, with the cgroup, the kernel's offsets and the services'
//! names as constants, because aya cannot load an `fmod_ret` program from the compiled probes.

use ledger_common::{Field, Layout};
use ledger_core::services::{FAMILIES_KEPT, SERVICES};

use super::assembler::Register::{Frame, R0, R1, R2, R3, R6, R7};
use super::assembler::Test::{AtLeast, Equal};
use super::assembler::Width::{Byte, Long, Word};
use super::assembler::{Code, Register, Width, add, call, compare_long, copy, finish, load, only_if, set};

const PROBE_READ_KERNEL: i32 = 113;
const GET_CURRENT_ANCESTOR_CGROUP_ID: i32 = 123;
const ALLOW: i32 = 0;
/// As much of either end of a name as is compared. It is read onto the stack.
const WINDOW: i16 = 32;
/// In `sockaddr_un` the name follows the family.
const FAMILY_BYTES: i32 = 2;

#[derive(Clone, Copy)]
pub struct Cgroup {
    pub id: u64,
    pub level: i32,
}

/// For `security_socket_create(family, type, protocol, for_the_kernel)`.
pub fn refuse_families(cgroup: Cgroup) -> Code {
    let allow_kept = FAMILIES_KEPT.map(|family| only_if(R6, Equal, family.into(), finish(ALLOW))).concat();
    let judge = [allow_kept, only_if(R7, Equal, 0, finish(-libc::EAFNOSUPPORT))].concat();
    [argument(R6, Word, 0), argument(R7, Word, 3), in_task_of(cgroup, judge)].concat()
}

/// For `security_unix_stream_connect(socket, listener, new)`.
pub fn refuse_services(cgroup: Cgroup, layout: &Layout) -> Code {
    let at = |field: Field| layout[field as usize].cast_signed();
    let allow_own = [
        read(R7, Long, R6, at(Field::SockCgroup)),
        read(R1, Word, R7, at(Field::CgroupLevel)),
        only_if(R1, AtLeast, cgroup.level, {
            let ancestor = read(R7, Long, R7, at(Field::CgroupAncestors) + 8 * cgroup.level);
            let id = [read(R7, Long, R7, at(Field::CgroupNode)), read(R7, Long, R7, at(Field::NodeId))];
            [ancestor, id.concat(), compare_long(R7, cgroup.id), only_if(R7, Equal, 0, finish(ALLOW))]
                .concat()
        }),
    ];
    let name_into_r6_and_its_end_into_r7 = [
        read(R6, Long, R6, at(Field::UnixAddress)),
        read(R7, Word, R6, at(Field::UnixAddressLen)),
        copy(R6, R6, at(Field::UnixAddressName)),
        add(R7, R6),
        copy(R6, R6, FAMILY_BYTES),
        // A path's length counts its NUL, and an abstract name has none.
        read(R1, Byte, R7, -1),
        only_if(R1, Equal, 0, copy(R7, R7, -1)),
    ];
    let starts = SERVICES.iter().flat_map(|service| service.starts).map(|start| start.replace('@', "\0"));
    // Before a relative path stands the family's high byte, which is zero.
    let ends = SERVICES.iter().flat_map(|service| service.ends);
    let ends = ends.flat_map(|&end| [end.to_owned(), end.replacen('/', "\0", 1)]);
    let judge = [
        allow_own.concat(),
        name_into_r6_and_its_end_into_r7.concat(),
        fill_window(R6, 0, WINDOW),
        starts.flat_map(|start| refuse_if_window_has(&start, -WINDOW)).collect(),
        fill_window(R7, (-WINDOW).into(), WINDOW),
        ends.flat_map(|end| refuse_if_window_has(&end, -(end.len() as i16))).collect(),
    ];
    [argument(R6, Long, 1), in_task_of(cgroup, judge.concat())].concat()
}

/// Before any call, while `R1` still points to the arguments.
fn argument(to: Register, width: Width, index: i16) -> Code {
    load(to, width, R1, 8 * index)
}

/// Ends a program: `judge` runs for the cgroup's tasks alone, and what it does not refuse is allowed.
fn in_task_of(cgroup: Cgroup, judge: Code) -> Code {
    let ancestor = [set(R1, cgroup.level), call(GET_CURRENT_ANCESTOR_CGROUP_ID)].concat();
    [ancestor, compare_long(R0, cgroup.id), only_if(R0, Equal, 0, judge), finish(ALLOW)].concat()
}

/// Copies kernel memory from `address + offset` to the start of the window. A failed read gives zeroes.
fn fill_window(address: Register, offset: i32, bytes: i16) -> Code {
    let arguments = [copy(R3, address, offset), copy(R1, Frame, (-WINDOW).into()), set(R2, bytes.into())];
    [arguments.concat(), call(PROBE_READ_KERNEL)].concat()
}

fn read(to: Register, width: Width, address: Register, offset: i32) -> Code {
    let bytes = match width {
        Byte => 1,
        Word => 4,
        Long => 8,
    };
    [fill_window(address, offset, bytes), load(to, width, Frame, -WINDOW)].concat()
}

/// `from` counts from the end of the window.
fn refuse_if_window_has(text: &str, from: i16) -> Code {
    assert!(text.len() <= WINDOW as usize, "{text} does not fit the window");
    text.bytes().zip(from..).fold(finish(-libc::EACCES), |matched, (byte, offset)| {
        [load(R1, Byte, Frame, offset), only_if(R1, Equal, byte.into(), matched)].concat()
    })
}
