//! What `vpnw guard` and its recorder say to each other, as JSON Lines on a Unix socket.
//!
//! ```text
//! vpnw                                    vpnw-ledgerd --guard REQUEST
//! Terms ->                                the policy, which can be too long for an argument
//!                 <- Report::Ready        the waiting command is in its cgroup, the probes are attached
//! Finish ->                               the command has ended
//!                 <- Report::Ended        nothing runs in the cgroup any more, the ledger is ended
//! ```
//!
//! The socket is also the recorder's standard error, so a line that is no [`Report`] is for the user.
//! Each side ends the command when the other hangs up. Nothing here is stored, so it may change.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::policy::Written;
use crate::redact::Rules;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// The abstract name on which `vpnw` listens.
    pub socket: String,
    /// The child of `vpnw` that waits to become the command.
    pub pid: i32,
    /// The user whom the command runs as.
    pub uid: u32,
    pub state_dir: PathBuf,
    pub ledger: Option<PathBuf>,
    pub trace: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Terms {
    /// Read by `vpnw`, so with the caller's rights.
    pub policy: Option<Written>,
    pub allow_unix_sockets: bool,
    pub redact: Rules,
}

impl Terms {
    /// Whether there is a policy, and this is no dry run.
    pub fn are_enforced(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| !policy.options.dry_run)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Ready(Ready),
    Ended(Sealed),
    Failed(Failure),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ready {
    pub run: String,
    pub ledger: PathBuf,
    pub trace: PathBuf,
    /// The command's cgroup. The caller may write to its `cgroup.kill`.
    pub cgroup: PathBuf,
    /// The socket on which the command may send rows.
    pub door: PathBuf,
    /// Whether the recorder's probes keep the command from services' Unix sockets and from odd socket families.
    pub fenced: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sealed {
    /// Not where it was at first, if the command took that name away.
    pub ledger: PathBuf,
    pub last_hash: String,
    /// As in `run.end`.
    pub denied: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finish {
    /// As a shell shows it: 128 + N after signal N.
    pub code: i32,
}

/// Why a run failed, in one line with cause and remedy.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub fault: Fault,
    pub message: String,
}

/// Whose fault a [`Failure`] is. The number is the exit code of `vpnw guard`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum Fault {
    Usage = 121,
    Machine = 122,
    Internal = 124,
    NotExecutable = 126,
    NotFound = 127,
}

impl Fault {
    /// A failure whose message has `cause` with its whole chain of causes.
    pub fn because(self, cause: impl std::fmt::Display) -> Failure {
        Failure { fault: self, message: format!("{cause:#}") }
    }
}

/// Turns any error into a [`Failure`].
pub trait Blame<T> {
    fn blame(self, fault: Fault) -> Result<T, Failure>;
}

impl<T, E: std::fmt::Display> Blame<T> for Result<T, E> {
    fn blame(self, fault: Fault) -> Result<T, Failure> {
        self.map_err(|error| fault.because(error))
    }
}

/// Writes one message as a line, in one call.
pub fn send(mut to: impl std::io::Write, message: &impl Serialize) -> std::io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line)
}
