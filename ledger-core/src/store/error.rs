//! Why the store refused or failed.

use std::io;
use std::path::{Path, PathBuf};

use crate::folder::os::remedy;
use crate::keyring::KeyError;
use crate::line::LINE_BYTES_MAX;
use crate::read::ReadError;

/// Another process writes the book.
#[derive(Debug, thiserror::Error)]
#[error("LeaseHeldError: the book {book} is being written by {holder}; stop that first, or use another book")]
pub struct LeaseHeldError {
    pub book: PathBuf,
    pub holder: String,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    LeaseHeld(#[from] LeaseHeldError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{0} already exists, and a ledger is never overwritten; choose another path")]
    Exists(PathBuf),
    #[error("{0} is not a segment of a book; move it away, or give the book a folder of its own")]
    Stray(PathBuf),
    #[error("the trace {0} would be mixed up with the ledger; give it another name")]
    TraceIsLedger(PathBuf),
    #[error("cannot write {path}: {cause}{}", remedy(cause))]
    Io { path: PathBuf, cause: io::Error },
    #[error("{0} takes nothing more, because a write to it failed")]
    Failed(PathBuf),
    #[error("{0} is a single ledger; only a book can go on in a new segment")]
    NotABook(PathBuf),
    #[error("a checkpoint can follow every 1 to 1,000,000 entries, not every {0}")]
    CheckpointInterval(u64),
    #[error("the event would make a line longer than {LINE_BYTES_MAX} bytes")]
    TooLong,
    #[error("the event cannot be stored: {0}")]
    Invalid(#[from] serde_json::Error),
}

impl StoreError {
    /// Whether only the one event was refused, and the store goes on.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::TooLong | Self::Invalid(_))
    }

    pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}
