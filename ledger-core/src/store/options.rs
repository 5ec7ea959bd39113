//! What a caller decides about a store.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::folder::Access;
use crate::key::SigningKey;
use crate::keyring::{KeyError, Keyring, read_signing_key};

/// Where the signing key comes from. It is read again for each segment.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a store has one")]
pub enum Keys {
    /// A keyring's key, made on first use.
    Ring(Keyring),
    /// A key file, such as a systemd credential.
    File(PathBuf),
    Fixed(SigningKey),
    Unsigned,
}

impl Keys {
    pub(super) fn load(&self) -> Result<Option<SigningKey>, KeyError> {
        match self {
            Self::Ring(keyring) => keyring.signing_key().map(Some),
            Self::File(path) => read_signing_key(path).map(Some),
            Self::Fixed(key) => Ok(Some(key.clone())),
            Self::Unsigned => Ok(None),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub enum Trace {
    /// At [`crate::layout::default_trace`].
    #[default]
    Default,
    At(PathBuf),
    Off,
}

#[derive(Clone)]
pub struct Options {
    pub keys: Keys,
    /// The fields of `run.start`. The store adds its own, such as `book` and `tree`, which replace any of their names.
    pub start: Map<String, Value>,
    pub trace: Trace,
    pub access: Access,
    /// Entries between checkpoints, 1 to 1,000,000.
    pub checkpoint_every: u64,
}

impl Options {
    pub fn new(keys: Keys) -> Self {
        Self {
            keys,
            start: Map::new(),
            trace: Trace::Default,
            access: Access::PRIVATE,
            checkpoint_every: 100,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BookOptions {
    /// A new segment is due at this size or age.
    pub segment_bytes: u64,
    pub segment_age: Duration,
    /// Retention: remove segments closed longer ago than this.
    pub keep_age: Option<Duration>,
    /// Retention: remove the oldest segments while the closed ones take more than this.
    pub keep_bytes: Option<u64>,
    /// The most that the trace and its older files take together.
    pub trace_bytes: u64,
}

impl Default for BookOptions {
    fn default() -> Self {
        Self {
            segment_bytes: 64 << 20,
            segment_age: Duration::from_secs(24 * 60 * 60),
            keep_age: None,
            keep_bytes: None,
            trace_bytes: 256 << 20,
        }
    }
}
