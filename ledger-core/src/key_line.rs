//! The line to keep elsewhere: a machine's public keys, newest first, and the first sealing key of each of its books.
//!
//! ```text
//! vpnw-ed25519:B64,vpnw-sealing:B64,vpnw-sealing:B64
//! ```

use std::fmt;
use std::str::FromStr;

use crate::key::PUBLIC_PREFIX;
use crate::{ParseError, PublicKey};

pub(crate) const SEALING_PREFIX: &str = "vpnw-sealing:";

pub(crate) fn sealing_text(key: &PublicKey) -> String {
    key.to_string().replacen(PUBLIC_PREFIX, SEALING_PREFIX, 1)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyLine {
    pub keys: Vec<PublicKey>,
    pub sealing: Vec<PublicKey>,
}

impl KeyLine {
    /// Adds those keys of `other` that are new.
    pub fn merge(&mut self, other: Self) {
        for (ours, theirs) in [(&mut self.keys, other.keys), (&mut self.sealing, other.sealing)] {
            for key in theirs {
                if !ours.contains(&key) {
                    ours.push(key);
                }
            }
        }
    }
}

/// Takes a line as people paste it, with spaces anywhere.
impl FromStr for KeyLine {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut line = Self::default();
        for part in text.split_whitespace().collect::<String>().split(',') {
            match part.strip_prefix(SEALING_PREFIX) {
                Some(key) => line.sealing.push(format!("{PUBLIC_PREFIX}{key}").parse()?),
                None => line.keys.push(part.parse()?),
            }
        }
        Ok(line)
    }
}

impl fmt::Display for KeyLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.keys.iter().map(PublicKey::to_string).chain(self.sealing.iter().map(sealing_text));
        f.write_str(&parts.collect::<Vec<_>>().join(","))
    }
}
