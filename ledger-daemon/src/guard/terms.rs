//! What a run's policy asks of the recorder, beyond the probes.

use std::sync::Arc;

use ledger_core::guard_protocol::{Blame, Failure, Fault, Terms};
use ledger_core::policy::Policy;

use crate::cgroup::Target;
use crate::probes::fence;

const HANDED_IN: &str =
    "a socket that a process outside passes to the command over a Unix socket is recorded, and not refused";
const OTHER_SERVICES: &str = "Unix sockets of services other than container engines, service managers and resolvers \
     can be reached, and such a service may send for the command";
const ALL_SERVICES: &str = "every Unix socket can be reached (--allow-unix-sockets), so a container engine, \
     service manager or resolver may send for the command";
const IO_URING: &str = "this kernel takes no fmod_ret probe, so a vsock or other odd socket that io_uring makes \
     is recorded, and not refused";
const FILES: &str = "the command can write files that programs outside will run or send";

#[derive(Default)]
pub struct Enforcement {
    pub policy: Option<Arc<Policy>>,
    /// Whether the kernel took the fence. If not, the command closes those ways itself.
    pub fenced: bool,
    /// The ways around the policy that remain, for `run.start`.
    pub open: Vec<&'static str>,
}

impl Enforcement {
    pub fn set_up(terms: &Terms, target: &Target) -> Result<Self, Failure> {
        let policy =
            terms.policy.as_ref().map(Policy::compile).transpose().blame(Fault::Usage)?.map(Arc::new);
        if !terms.are_enforced() {
            return Ok(Self { policy, ..Self::default() });
        }
        let raised = fence::raise(target, terms.allow_unix_sockets);
        let fenced = raised.inspect_err(|error| tracing::debug!("no fence: {error:#}")).is_ok();
        let services = if terms.allow_unix_sockets { ALL_SERVICES } else { OTHER_SERVICES };
        let open = [services, HANDED_IN, FILES].into_iter().chain((!fenced).then_some(IO_URING)).collect();
        Ok(Self { policy, fenced, open })
    }
}
