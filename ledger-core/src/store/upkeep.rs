//! Care of closed segments: deciding what retention removes, removing it, and archiving and listing the rest.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use super::lease::Lease;
use super::output::lock;
use super::{BookOptions, StoreError, draft_name};
use crate::book::{self, CONTENTS, Named, Removal, Row, archive_name};
use crate::folder::{Folder, WriteFile};
use crate::read::source::Source;
use crate::read::{contents, scan};
use crate::{Timestamp, hold};

/// Level 1 is the fastest that still codes the hashes' hex digits compactly.
const ZSTD_LEVEL: i32 = 1;
/// What opens a segment gets a block of its own, so that reading it does not unpack more.
const OPENING_LINES: usize = 5;
/// The most segments that a query opens for want of their rows.
const CONTENTS_LAG_MAX: usize = 16;

/// Extends `removed` by the segments that retention no longer keeps. The newest always stays, and so does
/// all that is under a [hold].
pub(super) fn plan_removal(
    folder: &dyn Folder,
    limits: &BookOptions,
    removed: Option<&Removal>,
    now: Timestamp,
) -> io::Result<Option<Removal>> {
    if limits.keep_age.is_none() && limits.keep_bytes.is_none() {
        return Ok(removed.cloned());
    }
    let mut kept = Vec::new();
    for name in book::segments(folder)? {
        if let Some(named) =
            Named::parse(&name).filter(|named| removed.is_none_or(|r| named.number > r.through))
        {
            kept.push((named, Source::open_segment(folder, &name)?.stored_bytes));
        }
    }
    let mut total: u64 = kept.iter().map(|(_, bytes)| bytes).sum();
    let (mut removed, shipped) = (removed.cloned(), hold::shipped_through(folder.path()));
    for [(segment, bytes), (next, _)] in
        kept.array_windows().take_while(|[(old, _), _]| old.number <= shipped)
    {
        // A name gives whole seconds, so the segment may have closed up to one later.
        let closed_for =
            now.to_jiff().duration_since(next.began.to_jiff()) - jiff::SignedDuration::from_secs(1);
        let rule =
            if limits.keep_age.is_some_and(|age| closed_for.is_positive() && closed_for.unsigned_abs() > age)
            {
                "age"
            } else if limits.keep_bytes.is_some_and(|limit| total > limit) {
                "size"
            } else {
                break;
            };
        total -= bytes;
        let from = removed.map_or(segment.began, |earlier| earlier.from);
        removed =
            Some(Removal { through: segment.number, from, to: next.began, at: now, rule: rule.to_owned() });
    }
    Ok(removed)
}

/// Removes the segments whose removal is sealed, and archives the other closed ones.
#[must_use]
pub struct UpkeepJob {
    pub(super) folder: Arc<dyn Folder>,
    /// Jobs take turns, and keep the lease while they exist.
    pub(super) turn: Arc<Mutex<Option<Lease>>>,
    pub(super) removed_through: u64,
    pub(super) live: u64,
}

impl UpkeepJob {
    /// Blocks. A crash at any point leaves each segment whole in one form or both, and the next job finishes.
    pub fn run(self) -> Result<(), StoreError> {
        let _turn = lock(&self.turn);
        let folder = &*self.folder;
        let mut outcome = Ok(());
        for file in folder.list().map_err(StoreError::at(folder.path()))? {
            let Some(Named { number, .. }) = Named::parse(file.strip_suffix(".zst").unwrap_or(&file)) else {
                continue;
            };
            let result = if number <= self.removed_through {
                folder.remove(&file)
            } else if number < self.live && !file.ends_with(".zst") {
                archive(folder, &file)
            } else {
                continue;
            };
            // One segment's trouble must not keep the others from making room.
            outcome = outcome.and(result.map_err(StoreError::at(&folder.path().join(&file))));
        }
        outcome.and(update_contents(folder).map_err(StoreError::at(&folder.path().join(CONTENTS))))
    }
}

/// Brings the table of contents up to date, if it lags enough to matter. Power loss may take it: it is a cache.
fn update_contents(folder: &dyn Folder) -> io::Result<()> {
    let names = book::segments(folder)?;
    let known = contents::rows(folder, &names);
    if known.iter().rev().take_while(|row| row.is_none()).count() <= CONTENTS_LAG_MAX {
        return Ok(());
    }
    let opening = |name: &str| Some(scan::head(folder, name).ok()??.opening);
    let from_openings =
        |[name, next]: &[String; 2]| Some(Row::new(&opening(name)?.book?, &opening(next)?.previous?));
    let rows = known
        .into_iter()
        .zip(names.array_windows())
        .filter_map(|(row, pair)| row.or_else(|| from_openings(pair)));
    let (text, draft) = (serde_json::to_vec(&rows.collect::<Vec<_>>())?, draft_name(CONTENTS));
    let write = || folder.create(&draft)?.append(&text).and_then(|()| folder.replace(&draft, CONTENTS));
    write().inspect_err(|_| drop(folder.remove(&draft)))
}

fn archive(folder: &dyn Folder, segment: &str) -> io::Result<()> {
    let archive = archive_name(segment);
    if folder.open(&archive).is_err() {
        let draft = draft_name(&archive);
        compress(folder, segment, &draft).and_then(|()| folder.rename(&draft, &archive)).inspect_err(
            |_| {
                let _ = folder.remove(&draft);
            },
        )?;
    }
    if digest(Source::open(folder, &archive)?)? != digest(Source::open(folder, segment)?)? {
        return Err(io::Error::other("its archive holds something else, so both are kept"));
    }
    folder.sync()?;
    folder.remove(segment)
}

fn compress(folder: &dyn Folder, segment: &str, draft: &str) -> io::Result<()> {
    let mut plain = BufReader::with_capacity(128 << 10, folder.open(segment)?);
    let file = folder.create(draft)?;
    let mut encoder = zstd::Encoder::new(Appender(&*file), ZSTD_LEVEL)?;
    encoder.include_checksum(true)?;
    let mut opening = Vec::new();
    for _ in 0..OPENING_LINES {
        plain.by_ref().take(64 << 10).read_until(b'\n', &mut opening)?;
    }
    encoder.write_all(&opening)?;
    encoder.flush()?;
    io::copy(&mut plain, &mut encoder)?;
    encoder.finish()?;
    file.sync()
}

fn digest(source: Source) -> io::Result<[u8; 32]> {
    let mut reader = BufReader::with_capacity(128 << 10, source);
    let mut hasher = Sha256::new();
    while let bytes @ [_, ..] = reader.fill_buf()? {
        hasher.update(bytes);
        let len = bytes.len();
        reader.consume(len);
    }
    Ok(hasher.finalize().into())
}

struct Appender<'a>(&'a dyn WriteFile);

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
