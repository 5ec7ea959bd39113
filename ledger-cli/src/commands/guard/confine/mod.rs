//! What the command gives up before `exec`, so that it cannot undo its own record.
//!
//! | Step | For | Closes |
//! | --- | --- | --- |
//! | [`mounts`] | a root caller | What uid 0 owns even without capabilities: key, ledger, cgroups, disks |
//! | capabilities, `no_new_privs` | all | Privileges, and gaining them from sudo or any set-uid program |
//! | Landlock | all | `ptrace`, `/proc/PID/mem` and `/proc/PID/root` of processes outside |
//! | [`syscalls`] | all | User namespaces, `CLONE_INTO_CGROUP`, BPF, typing into the caller's terminal |
//! | [`descriptors`] | a policy | Inherited sockets |
//! | [`unix_sockets`], [`syscalls`] | a policy, if the recorder has no fence | Services' sockets, odd families |

mod descriptors;
mod mount_table;
mod mounts;
mod syscalls;
mod unix_sockets;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError,
};
use ledger_core::guard_protocol::{Ready, Terms};
use nix::unistd::geteuid;
use rustix::io::Errno;
use rustix::thread::{self, CapabilitiesSecureBits as SecureBits, CapabilitySet, CapabilitySets};

pub use self::descriptors::close_ways_out;
use super::files;
use super::user::Account;

/// The `fcntl` option that picks the signal which tells that a file is ready.
pub const F_SETSIG: libc::c_int = 10;

pub struct Confinement {
    account: Option<Account>,
    state_dir: PathBuf,
    domain: RulesetCreated,
    has_policy: bool,
    allow_unix_sockets: bool,
}

impl Confinement {
    /// Does what can fail on an unfit machine before anything is made.
    pub(super) fn prepare(account: Option<Account>, state_dir: &Path, terms: &Terms) -> Result<Self> {
        Ok(Self {
            account,
            state_dir: state_dir.to_owned(),
            domain: landlock_domain()?,
            has_policy: terms.are_enforced(),
            allow_unix_sockets: terms.allow_unix_sockets,
        })
    }

    /// Confines this process and all that it will start, for good.
    pub(super) fn enter(self, ready: &Ready) -> Result<()> {
        let lacks_fence = self.has_policy && !ready.fenced;
        let closes_unix_sockets = lacks_fence && !self.allow_unix_sockets;
        let domain = if closes_unix_sockets { unix_sockets::landlock_domain()? } else { self.domain };
        if geteuid().is_root() {
            mounts::enter(&files::protected(&self.state_dir, ready))
                .context("cannot give the command mounts of its own")?;
            forbid_regaining_capabilities().context("cannot empty the capability bounding set")?;
        }
        if let Some(account) = &self.account {
            account.switch_to()?;
        }
        let none = CapabilitySet::empty();
        thread::set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )
        .and_then(|()| thread::set_no_new_privs(true))
        .context("cannot drop capabilities")?;
        domain.restrict_self().context("cannot enter a Landlock domain")?;
        let needs = syscalls::Needs { as_root: geteuid().is_root(), no_odd_families: lacks_fence };
        syscalls::restrict(needs).context("cannot install the seccomp filter")
    }
}

/// A domain that takes no file access away. It serves because Landlock lets no process inspect another
/// outside its domain.
pub fn landlock_domain() -> Result<RulesetCreated> {
    landlock_domain_with(Ok)
        .ok()
        .context("this kernel has no Landlock; boot Linux 6.1 or later with `landlock` in its `lsm=` list")
}

/// `Refer` must be named, or no file could be moved between folders.
fn landlock_domain_with(more: fn(Ruleset) -> Result<Ruleset, RulesetError>) -> Result<RulesetCreated> {
    let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let everywhere = PathBeneath::new(PathFd::new("/")?, AccessFs::Refer);
    Ok(more(rules.handle_access(AccessFs::Refer)?)?.create()?.add_rule(everywhere)?)
}

/// Without this, uid 0 gets every capability back from `exec`.
fn forbid_regaining_capabilities() -> rustix::io::Result<()> {
    thread::set_capabilities_secure_bits(SecureBits::NO_ROOT | SecureBits::NO_ROOT_LOCKED)?;
    for number in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            Err(Errno::INVAL) => break, // Past the last capability of this kernel.
            removed => removed?,
        }
    }
    Ok(())
}
