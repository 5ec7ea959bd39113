//! `door.state` in a book: the ids and vaults of all segments before a given one.
//!
//! It spares a writer from reading the whole book, and outlasts retention. It is no evidence, and readers ignore
//! it. One that is missing, damaged or of another version is made again from the segments.
//!
//! ```text
//! MAGIC, run, time made, number of vaults
//! each vault: key, founder, h
//! each id, oldest first: key, content, member, run, n, h
//! SHA-256 of all the above
//! ```
//!
//! Numbers are big-endian. A run is its length in one byte, and its text.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use sha2::{Digest, Sha256};

use super::ids::{Id, Known};
use super::register::{Head, Memory};
use crate::folder::os;
use crate::store::{Receipt, StoreError};
use crate::{Hash, RunId, Timestamp};

const NAME: &str = "door.state";
const MAGIC: &[u8] = b"vpnw door state 1\n";

pub(super) struct Cache {
    book: PathBuf,
    jobs_made: u64,
    /// The number of the latest job that has run.
    written: Arc<Mutex<u64>>,
}

pub(super) struct Cached {
    /// The first segment that it does not cover.
    pub before: RunId,
    pub made: Timestamp,
    pub memory: Memory,
}

impl Cache {
    pub fn of(book: &Path) -> Self {
        Self { book: book.to_owned(), jobs_made: 0, written: Arc::default() }
    }

    pub fn load(&self) -> Option<Cached> {
        let bytes = fs::read(self.book.join(NAME)).ok()?;
        let (body, _) =
            bytes.split_last_chunk::<32>().filter(|(body, sum)| Sha256::digest(body)[..] == sum[..])?;
        let mut rest = Rest(body.strip_prefix(MAGIC)?);
        let (before, made) = (rest.run()?, Timestamp::from_nanos(rest.number()?.cast_signed()));
        let mut memory = Memory::default();
        for _ in 0..rest.number()? {
            memory.advance(rest.key()?, rest.number()?, Hash(rest.bytes()?));
        }
        while !rest.0.is_empty() {
            let (id, member) = (Id { key: rest.key()?, content: rest.number()? }, rest.number()?);
            let receipt = Receipt { run: rest.run()?, n: rest.number()?, h: Hash(rest.bytes()?) };
            let known = memory.ids.propose(member, id, receipt);
            memory.ids.confirm(known);
        }
        Some(Cached { before, made, memory })
    }

    pub fn job(&mut self, before: RunId, memory: &Memory) -> CacheJob {
        self.jobs_made += 1;
        CacheJob {
            book: self.book.clone(),
            number: self.jobs_made,
            written: self.written.clone(),
            before,
            made: Timestamp::now(),
            heads: memory.heads.iter().map(|(&vault, &head)| (vault, head)).collect(),
            ids: memory.ids.all_durable(),
        }
    }
}

#[must_use]
pub struct CacheJob {
    book: PathBuf,
    number: u64,
    written: Arc<Mutex<u64>>,
    before: RunId,
    made: Timestamp,
    heads: Vec<(u128, Head)>,
    ids: Vec<Arc<Known>>,
}

impl CacheJob {
    /// Blocks. After a failure the earlier file stays, and the next writer reads more segments.
    pub fn run(self) -> Result<(), StoreError> {
        let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        if *written < self.number {
            self.replace().map_err(|cause| StoreError::Io { path: self.book.join(NAME), cause })?;
            *written = self.number;
        }
        Ok(())
    }

    fn replace(&self) -> io::Result<()> {
        // Under this name the next writer clears away what a crash leaves.
        let mut draft = tempfile::Builder::new().prefix(".door").suffix(".draft").tempfile_in(&self.book)?;
        let bytes = self.encode();
        draft.write_all(&bytes)?;
        draft.write_all(&Sha256::digest(&bytes))?;
        draft.as_file().sync_data()?;
        draft.persist(self.book.join(NAME))?;
        os::sync_dir(&self.book)
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(128 + 56 * self.heads.len() + 88 * self.ids.len());
        let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| out.extend_from_slice(part));
        let length = |run: &RunId| [run.as_bytes().len() as u8];
        put(&[MAGIC, &length(&self.before), self.before.as_bytes(), &self.made.as_nanos().to_be_bytes()]);
        put(&[&(self.heads.len() as u64).to_be_bytes()]);
        for (vault, Head { h, founder }) in &self.heads {
            put(&[&vault.to_be_bytes(), &founder.to_be_bytes(), &h.0]);
        }
        for Known { key, content, member, run, n, h } in self.ids.iter().map(|known| &**known) {
            put(&[&key.to_be_bytes(), &content.to_be_bytes(), &member.to_be_bytes()]);
            put(&[&length(run), run.as_bytes(), &n.to_be_bytes(), &h.0]);
        }
        out
    }
}

struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn key(&mut self) -> Option<u128> {
        self.bytes().map(u128::from_be_bytes)
    }

    fn number(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_be_bytes)
    }

    fn run(&mut self) -> Option<RunId> {
        let [length] = self.bytes()?;
        str::from_utf8(self.0.split_off(..length.into())?).ok()?.parse().ok()
    }
}
