//! Refuses what no cgroup hook can. These two are `fmod_ret` programs: the security function that each sits on
//! gives up with the error that it returns. They use no table, and are loaded apart from the rest.
//!
//! Their sections say `fentry`, since aya would not parse an object with a kind that it does not know.

use aya_ebpf::helpers::generated::bpf_get_current_ancestor_cgroup_id;
use ledger_common::{Fence, Field, WINDOW_BYTES, Window};

use crate::{kernel::Object, scope};

const ALLOW: i64 = 0;
const EACCES: i64 = 13;
const EAFNOSUPPORT: i64 = 97;
/// In `sockaddr_un` the name follows the family.
const FAMILY_BYTES: u64 = 2;

/// Set by the loader.
#[unsafe(no_mangle)]
static FENCE: Fence = Fence::EMPTY;

/// The fence, if the running task is inside it.
#[inline(always)]
fn around_task() -> Option<&'static Fence> {
    // The compiler must not assume the values above.
    let fence = core::hint::black_box(&FENCE);
    // SAFETY: the helper takes any level.
    (unsafe { bpf_get_current_ancestor_cgroup_id(fence.level as i32) } == fence.cgroup).then_some(fence)
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "fentry/security_socket_create")]
extern "C" fn security_socket_create(arguments: &[u64; 4]) -> i64 {
    let (family, is_the_kernels_own) = (arguments[0] as u32, arguments[3] as u32 != 0);
    match around_task() {
        Some(fence) if !is_the_kernels_own && (family >= u64::BITS || fence.families >> family & 1 == 0) => {
            -EAFNOSUPPORT
        }
        _ => ALLOW,
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "fentry/security_unix_stream_connect")]
extern "C" fn security_unix_stream_connect(arguments: &[*const u8; 3]) -> i64 {
    let Some(fence) = around_task() else { return ALLOW };
    let listener = Object::behind(arguments[1]);
    if scope::is_within(listener.follow(Field::SockCgroup), fence.cgroup, fence.level) {
        return ALLOW;
    }
    let address = listener.follow(Field::UnixAddress);
    let name = address.member(Field::UnixAddressName);
    let end = name.plus(address.get::<u32>(Field::UnixAddressLen).into());
    // A path's length counts its NUL, and an abstract name has none.
    let nul = u64::from(Object(end.0 - 1).read::<u8>() == 0);
    let start: Window = name.plus(FAMILY_BYTES).read();
    let end: Window = Object(end.0 - nul - WINDOW_BYTES as u64).read();
    let is_service = fence.starts.iter().any(|pattern| pattern.matches(&start))
        || fence.ends.iter().any(|pattern| pattern.matches(&end));
    if is_service { -EACCES } else { ALLOW }
}
