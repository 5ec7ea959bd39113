//! Forward security: a book's sealing keys, each erased once it has handed over to the next.
//!
//! A key's *epoch* is the second, since 1970, from which it is used. A key does two things:
//!
//! ```text
//! seal        = its signature over "vpnw-signed v1\nseal\n" HEX, where HEX is the hash that an event
//!               would have without its last field, `sealed`, which holds the signature
//! certificate = its signature over "vpnw-signed v1\nsealing key\n" EPOCH " " KEY, for a later epoch
//! ```
//!
//! Seals chain the minutes together. Certificates are a short cut from the book's first key, for when the
//! segments between are gone: the keys form a binomial tree over the epochs, so a path has a dozen steps
//! where the minutes have half a million a year. A key's secret is derived from its parent's, one way, and
//! only keys of the current and later epochs are kept. Whoever takes them can sign for no earlier one.

use std::iter;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroize;

use crate::id::random_bytes;
use crate::key::{Signature, SigningKey};
use crate::{Hash, PublicKey, Timestamp};

/// How long a key is used.
pub(crate) const KEY_LIFE: Duration = Duration::from_secs(60);
/// A first key's tree spans 2^32 seconds, which is 136 years.
const FIRST_HEIGHT: u32 = 32;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

pub(crate) fn seal_message(unsealed: &Hash) -> String {
    format!("vpnw-signed v1\nseal\n{unsealed}")
}

/// Splits an event into what its seal covers, and the seal.
pub(crate) fn unseal(json: &str) -> Option<(String, Signature)> {
    let (front, signature) = json.strip_suffix(r#""}}"#)?.rsplit_once(r#","sealed":""#)?;
    Some(([front, "}}"].concat(), signature.parse().ok()?))
}

fn epoch_at(time: Timestamp) -> u64 {
    (time.as_nanos() / NANOS_PER_SECOND).try_into().unwrap_or(0)
}

/// The public half of a sealing key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DatedKey {
    pub epoch: u64,
    pub key: PublicKey,
}

impl DatedKey {
    pub fn since(&self) -> Timestamp {
        Timestamp::from_nanos(self.epoch.try_into().unwrap_or(i64::MAX).saturating_mul(NANOS_PER_SECOND))
    }

    fn message(&self) -> String {
        format!("vpnw-signed v1\nsealing key\n{} {}", self.epoch, self.key)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Certificate {
    #[serde(flatten)]
    of: DatedKey,
    sig: Signature,
}

/// The field `sealing` of `run.start`: how the book's first key leads to the current one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lineage {
    pub first: DatedKey,
    path: Vec<Certificate>,
}

impl Lineage {
    pub fn current(&self) -> DatedKey {
        self.path.last().map_or(self.first, |certificate| certificate.of)
    }

    pub fn is_genuine(&self) -> bool {
        let parents = iter::once(self.first).chain(self.path.iter().map(|certificate| certificate.of));
        let signed = |(parent, Certificate { of, sig }): (DatedKey, &Certificate)| {
            of.epoch > parent.epoch && parent.key.verifies(of.message().as_bytes(), sig)
        };
        self.path.len() <= FIRST_HEIGHT as usize && parents.zip(&self.path).all(signed)
    }
}

/// The fields of `key.handover`, which a book's last `run.end` has too.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Succession {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<DatedKey>,
}

/// A secret, from which the keys of `2^height` epochs follow.
#[derive(Clone, Serialize, Deserialize)]
struct Secret {
    seed: Hash,
    height: u32,
}

impl Drop for Secret {
    fn drop(&mut self) {
        self.seed.0.zeroize();
    }
}

impl Secret {
    fn key(&self) -> SigningKey {
        SigningKey::from_seed(&self.seed.0)
    }

    fn child(&self, height: u32) -> Self {
        let hash = Sha256::new().chain_update("vpnw-sealing v1\n").chain_update(self.seed.0);
        Self { seed: Hash(hash.chain_update(height.to_be_bytes()).finalize().into()), height }
    }
}

/// A later key, whose parent has been erased.
#[derive(Clone, Serialize, Deserialize)]
struct Heir {
    secret: Secret,
    certificate: Certificate,
    /// The length of its parent's path.
    depth: usize,
}

/// The current sealing key, and all it takes to make the later ones.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SealingKey {
    pub lineage: Lineage,
    secret: Secret,
    /// Latest first.
    heirs: Vec<Heir>,
}

impl SealingKey {
    pub fn generate(now: Timestamp) -> Self {
        let secret = Secret { seed: Hash(random_bytes()), height: FIRST_HEIGHT };
        let first = DatedKey { epoch: epoch_at(now), key: secret.key().public() };
        Self { lineage: Lineage { first, path: Vec::new() }, secret, heirs: Vec::new() }
    }

    pub fn public(&self) -> DatedKey {
        self.lineage.current()
    }

    pub fn seal(&self, unsealed: &Hash) -> Signature {
        self.secret.key().sign(seal_message(unsealed).as_bytes())
    }

    /// How long it may still be used.
    pub fn life_left(&self, now: Timestamp) -> Duration {
        KEY_LIFE.saturating_sub(Duration::from_secs(epoch_at(now).saturating_sub(self.public().epoch)))
    }

    /// The key that takes over at `now`. If the clock is behind, or wildly ahead, that is the very next one.
    pub fn successor(&self, now: Timestamp) -> Option<Self> {
        let next = self.public().epoch.checked_add(1)?;
        let believed = epoch_at(now).saturating_sub(self.lineage.first.epoch) < 1 << (FIRST_HEIGHT - 1);
        self.at(if believed { next.max(epoch_at(now)) } else { next })
    }

    /// The key of this or a later epoch. It is the same however it is reached.
    pub fn at(&self, epoch: u64) -> Option<Self> {
        let mut key = self.clone();
        while key.public().epoch < epoch {
            key.retire(epoch)?;
        }
        Some(key).filter(|key| key.public().epoch == epoch)
    }

    /// Certifies those children that reach `wanted` or lie past it, and gives way to the earliest heir that does.
    fn retire(&mut self, wanted: u64) -> Option<()> {
        let (parent, epoch, depth) = (self.secret.key(), self.public().epoch, self.lineage.path.len());
        let reaches = |epoch: u64, height: u32| wanted.saturating_sub(epoch).unbounded_shr(height) == 0;
        for height in (0..self.secret.height.min(FIRST_HEIGHT)).rev() {
            let epoch = epoch.checked_add(1 << height)?;
            if reaches(epoch, height) {
                let secret = self.secret.child(height);
                let of = DatedKey { epoch, key: secret.key().public() };
                let certificate = Certificate { of, sig: parent.sign(of.message().as_bytes()) };
                self.heirs.push(Heir { secret, certificate, depth });
            }
        }
        self.heirs.retain(|heir| reaches(heir.certificate.of.epoch, heir.secret.height));
        let Heir { secret, certificate, depth } = self.heirs.pop()?;
        self.lineage.path.truncate(depth);
        self.lineage.path.push(certificate);
        self.secret = secret;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_the_same_by_any_route_and_holds_no_earlier_secret() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let first = SealingKey::generate(Timestamp::now());
        let (mut key, mut spent) = (first.clone(), Vec::new());
        for _ in 0..30 {
            let (before, far) = (key.public().epoch, rng.u32(..24));
            spent.push(key.secret.seed);
            key = key.at(before + rng.u64(1..=1 << far)).unwrap();
            let (stored, epoch) = (serde_json::to_string(&key).unwrap(), key.public().epoch);
            assert_eq!(stored, serde_json::to_string(&first.at(epoch).unwrap()).unwrap());
            assert!(key.lineage.is_genuine() && key.at(before).is_none());
            assert_eq!(key.lineage.path.len(), (epoch - first.public().epoch).count_ones() as usize);
            assert!(key.heirs.iter().all(|heir| heir.certificate.of.epoch > epoch));
            assert!(spent.iter().all(|seed| !stored.contains(&seed.to_string())));
        }
    }

    #[test]
    fn a_stolen_key_cannot_certify_an_earlier_epoch() {
        let first = SealingKey::generate(Timestamp::now());
        let stolen = first.at(first.public().epoch + 600).unwrap();
        for (by, genuine) in [(-300, false), (0, false), (1, true)] {
            let epoch = stolen.public().epoch.strict_add_signed(by);
            let of = DatedKey { epoch, key: SigningKey::generate().public() };
            let mut lineage = stolen.lineage.clone();
            lineage.path.push(Certificate { of, sig: stolen.secret.key().sign(of.message().as_bytes()) });
            assert_eq!(lineage.is_genuine(), genuine);
        }
    }

    #[test]
    fn no_clock_stops_the_keys_from_moving_on() {
        let first = SealingKey::generate(Timestamp::now());
        for nanos in [i64::MIN, 0, i64::MAX] {
            let next = first.successor(Timestamp::from_nanos(nanos)).unwrap();
            assert_eq!(next.public().epoch, first.public().epoch + 1);
        }
    }
}
