//! Who sent a row. The row has no say in this.

use serde::{Deserialize, Serialize};

use super::ids::digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Via {
    /// The recorder asked the kernel.
    Socket,
    /// The caller wrote the book itself, and speaks for itself.
    Book,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub via: Via,
    /// Stored in the event's envelope.
    #[serde(skip)]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    /// Unknown for a caller that had gone when the recorder looked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// Whether that is the recorded cgroup, or lies below it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub guarded: bool,
}

impl Caller {
    pub fn this_process() -> Self {
        #[cfg(target_os = "linux")]
        let uid = Some(nix::unistd::geteuid().as_raw());
        #[cfg(not(target_os = "linux"))]
        let uid = None;
        Self { via: Via::Book, pid: Some(std::process::id()), uid, cgroup: None, guarded: false }
    }

    /// The same for callers that share their ids and limits: one user outside the guarded cgroup, whose own
    /// cgroup changes with each login, or one user in one cgroup inside it.
    pub fn member(&self) -> u64 {
        let place = match &self.cgroup {
            Some(cgroup) if self.guarded => cgroup,
            None if self.via == Via::Socket => "unknown",
            _ => "outside",
        };
        digest([&self.uid.unwrap_or(u32::MAX).to_be_bytes(), place.as_bytes()]) as u64
    }
}
