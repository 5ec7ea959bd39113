//! How an entry becomes a leaf.
//!
//! ```text
//! leaf data = salt (16 bytes) || n (8 bytes, big-endian) || body
//! salt      = the first half, for an even n, or the second half of SHA-256(the ledger's seed || n / 2)
//! body      = the event as stored, or {"run":"RUN","lost":C}
//! ```
//!
//! The chain's hashes stay out of a leaf on purpose: from two of them, the entry between could be guessed.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};

use crate::event::{RUN_END, RUN_START};
use crate::read::{Body, Entry};
use crate::{Hash, RunId};

const SALT_BYTES: usize = 16;
/// The salt and the entry's number.
pub(super) const FRONT_BYTES: usize = SALT_BYTES + 8;

pub(crate) fn lost_body(run: &RunId, count: u64) -> Vec<u8> {
    format!(r#"{{"run":"{run}","lost":{count}}}"#).into_bytes()
}

/// An event's body leaves out the closing fields `tree` and `sealed` of `run.start` and `run.end`.
/// One holds the seed of every salt, and the other a checkpoint over itself.
pub(crate) fn event_body<'a>(kind: &str, json: &'a [u8]) -> Cow<'a, [u8]> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Closing {
        #[serde(rename = "tree")]
        _tree: IgnoredAny,
        #[serde(rename = "sealed")]
        _sealed: Option<IgnoredAny>,
    }
    let shortened = || {
        let (front, closing) = json.split_at(memchr::memmem::rfind(json, br#""tree":{"#)?);
        serde_json::from_slice::<Closing>(&[b"{", closing.strip_suffix(b"}")?].concat()).ok()?;
        Some([front.strip_suffix(b",").unwrap_or(front), b"}}"].concat())
    };
    matches!(kind, RUN_START | RUN_END).then(shortened).flatten().map_or(Cow::Borrowed(json), Cow::Owned)
}

pub(crate) fn body<'a>(entry: &Entry<'a>) -> Cow<'a, [u8]> {
    match entry.body {
        Body::Event(event) => event_body(event.kind, event.json.as_bytes()),
        Body::Lost(count) => lost_body(entry.run, count).into(),
    }
}

/// Makes the leaves of one ledger.
#[derive(Clone)]
pub(crate) struct Salter {
    seed: Hash,
    /// The last hash of the seed, which salts two entries.
    pair: Option<(u64, [u8; 2 * SALT_BYTES])>,
}

impl Salter {
    pub fn new(seed: Hash) -> Self {
        Self { seed, pair: None }
    }

    /// The byte that marks a leaf, then the front of its data.
    fn front(&mut self, n: u64) -> [u8; 1 + FRONT_BYTES] {
        let hash = || Sha256::new().chain_update(self.seed.0).chain_update((n / 2).to_be_bytes()).finalize();
        let pair = self.pair.filter(|&(pair, _)| pair == n / 2).unwrap_or_else(|| (n / 2, hash().into()));
        self.pair = Some(pair);
        let mut front = [0; 1 + FRONT_BYTES];
        front[1..=SALT_BYTES].copy_from_slice(&pair.1.as_chunks::<SALT_BYTES>().0[n as usize & 1]);
        front[1 + SALT_BYTES..].copy_from_slice(&n.to_be_bytes());
        front
    }

    pub fn data(&mut self, n: u64, body: &[u8]) -> Vec<u8> {
        [&self.front(n)[1..], body].concat()
    }

    /// The same as [`super::merkle::leaf`] of [`Self::data`], without the copy.
    pub fn leaf(&mut self, n: u64, body: &[u8]) -> Hash {
        Hash(Sha256::new().chain_update(self.front(n)).chain_update(body).finalize().into())
    }
}
