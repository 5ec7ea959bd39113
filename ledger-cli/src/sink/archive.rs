//! Fetches a book's segments back from a store.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ledger_core::RunId;
use sha2::Sha256;
use tempfile::TempDir;

use super::layout::{self, Claim, Filed};
use super::store::{Store, Version, digest};

const CHOICES_SHOWN: usize = 5;

/// The one book that `wanted` names, as `ID`, `HOST`, `NAME` or `HOST/NAME`.
pub fn choose(store: &dyn Store, wanted: Option<&str>) -> Result<RunId> {
    let is_wanted = |claim: &Claim| {
        let (host, name) = claim.host_and_name();
        let is =
            |part: &str, typed: &str| part == typed || part.eq_ignore_ascii_case(&layout::escaped(typed));
        wanted.is_none_or(|wanted| match wanted.split_once('/') {
            Some((its_host, its_name)) => is(host, its_host) && is(name, its_name),
            None => [claim.book.as_str(), host, name].iter().any(|part| is(part, wanted)),
        })
    };
    let claims = store.list_all(layout::HOSTS)?.into_iter().filter_map(|version| Claim::parse(&version.key));
    let mut claims: Vec<_> = claims.filter(is_wanted).collect();
    claims.sort_by_key(|claim| claim.book);
    claims.dedup_by_key(|claim| claim.book);
    match &claims[..] {
        [only] => Ok(only.book),
        [] if wanted.is_some() => bail!("it holds no such book; leave out --book to see which it holds"),
        [] => bail!("it holds no book; give the URL that `vpnw ship --to` was given"),
        many => {
            let describe = |claim: &Claim| {
                let (host, name) = claim.host_and_name();
                format!("{} ({host}/{name})", claim.book)
            };
            let shown: Vec<_> = many.iter().take(CHOICES_SHOWN).map(describe).collect();
            bail!("it holds {} books; choose one with --book, such as {}", many.len(), shown.join(", "))
        }
    }
}

/// A book's segments in a temporary folder.
pub struct Archive {
    folder: TempDir,
    /// Each file with its key.
    pub files: Vec<(PathBuf, String)>,
    /// Keys that do not hold what was shipped, and why.
    pub changes: Vec<(String, &'static str)>,
    /// Keys that only a listing by version shows.
    pub hidden: Vec<String>,
}

impl Archive {
    pub fn fetch(store: &dyn Store, book: RunId) -> Result<Self> {
        let folder = TempDir::with_prefix("vpnw-archive-").context("cannot make a folder in TMPDIR")?;
        let mut archive = Self { folder, files: Vec::new(), changes: Vec::new(), hidden: Vec::new() };
        let index = store.list_all(&layout::index(book))?;
        let mut segments: Vec<_> = index.iter().filter_map(|entry| Filed::parse(book, &entry.key)).collect();
        segments.dedup();
        for filed in segments {
            archive.add(store, &filed).with_context(|| format!("cannot fetch {} to TMPDIR", filed.key()))?;
        }
        Ok(archive)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    fn add(&mut self, store: &dyn Store, filed: &Filed) -> Result<()> {
        let key = filed.key();
        let (markers, mut versions): (Vec<_>, Vec<Version>) =
            store.versions_of(&key)?.into_iter().partition(|version| version.is_delete_marker);
        let file = self.path().join(format!("{}.zst", filed.segment.name()));
        let Some(oldest) = versions.pop().filter(|_| !file.exists()) else {
            let what = if file.exists() {
                "it is a second copy, under another host"
            } else {
                "it was shipped, and is gone"
            };
            self.changes.push((key, what));
            return Ok(());
        };
        io::copy(&mut store.open(&oldest)?, &mut File::create(&file)?)?;
        for later in versions {
            if digest::<Sha256>(store.open(&later)?)? != digest::<Sha256>(File::open(&file)?)? {
                self.changes
                    .push((key.clone(), "it was overwritten: a later version differs from the first"));
            }
        }
        self.hidden.extend(markers.first().map(|_| key.clone()));
        self.files.push((file, key));
        Ok(())
    }
}
