//! Holds, by which a shipper keeps retention from removing what it has not shipped.
//!
//! A hold is an empty file, `holds/SINK.NUMBER`. The name says all, so the privileged writer opens nothing
//! that a reader made.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::folder::{Access, os};

pub(crate) const HOLDS: &str = "holds";

fn prefix(sink: &str) -> String {
    format!("{}.", const_hex::encode(&Sha256::digest(sink)[..8]))
}

fn names(book: &Path) -> io::Result<Vec<String>> {
    match os::list(&book.join(HOLDS)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        other => other,
    }
}

/// Says that `sink` has the segments up to number `shipped_through`, and still needs all later ones.
pub fn set(book: &Path, sink: &str, shipped_through: u64) -> io::Result<()> {
    let (dir, name) = (book.join(HOLDS), format!("{}{shipped_through:010}", prefix(sink)));
    os::make_dir(&dir, Access::PRIVATE)?;
    match File::create_new(dir.join(&name)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => os::sync_dir(&dir)?,
    }
    remove(book, sink, Some(&name))
}

/// Says that `sink` needs nothing more.
pub fn release(book: &Path, sink: &str) -> io::Result<()> {
    remove(book, sink, None)
}

fn remove(book: &Path, sink: &str, but: Option<&str>) -> io::Result<()> {
    let prefix = prefix(sink);
    let stale = |name: &String| name.starts_with(&prefix) && Some(&name[..]) != but;
    names(book)?.into_iter().filter(stale).try_for_each(|name| fs::remove_file(book.join(HOLDS).join(name)))
}

/// The last segment that every sink has. If the holds cannot be read, that is none.
pub(crate) fn shipped_through(book: &Path) -> u64 {
    let number = |name: &String| name.split_once('.')?.1.parse::<u64>().ok();
    names(book).map_or(0, |names| names.iter().filter_map(number).min().unwrap_or(u64::MAX))
}
