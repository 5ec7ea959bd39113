//! The receipts of the latest rows that had an `id`.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::store::Receipt;
use crate::{Hash, RunId};

/// At least this many ids are remembered. Beyond it, the member that has the most loses its oldest.
pub const IDS_MAX: usize = 100_000;
/// Looking for that member is worth doing only now and then.
const FORGET_AT_ONCE: usize = 256;

/// Growing one large table would stall the recorder.
const SHARDS: usize = 32;

/// 128 bits of SHA-256 over parts that cannot run into one another.
pub(super) fn digest<const N: usize>(parts: [&[u8]; N]) -> u128 {
    let add = |hasher: Sha256, part: &&[u8]| {
        hasher.chain_update((part.len() as u32).to_be_bytes()).chain_update(part)
    };
    u128::from_be_bytes(*parts.iter().fold(Sha256::new(), add).finalize().first_chunk().expect("32 bytes"))
}

#[derive(Clone, Copy)]
pub(super) struct Id {
    /// Of the id and of whose it is.
    pub key: u128,
    /// Of the redacted row, whatever the order of its keys.
    pub content: u64,
}

pub(super) struct Known {
    pub key: u128,
    pub content: u64,
    pub member: u64,
    pub run: Arc<RunId>,
    pub n: u64,
    pub h: Hash,
}

impl Known {
    pub fn receipt(&self) -> Receipt {
        Receipt { run: *self.run, n: self.n, h: self.h }
    }
}

#[derive(Default)]
pub(super) struct Ids {
    by_key: [HashMap<u128, Arc<Known>>; SHARDS],
    /// The durable ones, oldest first.
    by_member: HashMap<u64, VecDeque<Arc<Known>>>,
    durable: usize,
    latest_run: Option<Arc<RunId>>,
}

impl Ids {
    pub fn get(&self, key: u128) -> Option<&Known> {
        self.by_key[key as usize % SHARDS].get(&key).map(|known| &**known)
    }

    /// [`Self::confirm`] or [`Self::withdraw`] must follow.
    pub fn propose(
        &mut self,
        member: u64,
        Id { key, content }: Id,
        Receipt { run, n, h }: Receipt,
    ) -> Arc<Known> {
        self.latest_run.take_if(|latest| **latest != run);
        let run = self.latest_run.get_or_insert_with(|| Arc::new(run)).clone();
        let known = Arc::new(Known { key, content, member, run, n, h });
        self.by_key[key as usize % SHARDS].insert(key, known.clone());
        known
    }

    pub fn confirm(&mut self, known: Arc<Known>) {
        self.by_member.entry(known.member).or_default().push_back(known);
        self.durable += 1;
        if self.durable >= IDS_MAX + FORGET_AT_ONCE {
            self.forget_oldest();
        }
    }

    pub fn withdraw(&mut self, known: &Arc<Known>) {
        // A forgotten id may have been used again since.
        if let Entry::Occupied(current) = self.by_key[known.key as usize % SHARDS].entry(known.key)
            && Arc::ptr_eq(current.get(), known)
        {
            current.remove();
        }
    }

    pub fn all_durable(&self) -> Vec<Arc<Known>> {
        self.by_member.values().flatten().cloned().collect()
    }

    fn forget_oldest(&mut self) {
        let Some(most) = self.by_member.values_mut().max_by_key(|ids| ids.len()) else { return };
        let forgotten: Vec<_> = most.drain(..FORGET_AT_ONCE.min(most.len())).collect();
        self.durable -= forgotten.len();
        forgotten.iter().for_each(|known| self.withdraw(known));
        self.by_member.retain(|_, ids| !ids.is_empty());
    }
}
