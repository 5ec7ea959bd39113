//! Storage, behind a trait so that a simulation can fail each step of it.

pub(crate) mod os;

use std::io::{self, Read, Seek};
use std::path::Path;

/// Who owns new files and who may read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub owner: Option<u32>,
    pub group: Option<u32>,
    /// The mode of files. A folder can also be entered by whoever may read.
    pub mode: u32,
}

impl Access {
    /// The writer alone.
    pub const PRIVATE: Self = Self { owner: None, group: None, mode: 0o600 };
    pub(crate) const PUBLIC: Self = Self { mode: 0o644, ..Self::PRIVATE };

    /// The writer, and a group that may read.
    pub const fn group(gid: u32) -> Self {
        Self { owner: None, group: Some(gid), mode: 0o640 }
    }
}

/// One folder of files, which only ever grow until they go.
pub(crate) trait Folder: Send + Sync {
    fn path(&self) -> &Path;
    fn list(&self) -> io::Result<Vec<String>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>>;
    /// Makes a new file, which is live until it is closed or dropped.
    fn create(&self, name: &str) -> io::Result<Box<dyn WriteFile>>;
    /// Makes a new file for the writer alone.
    fn create_secret(&self, name: &str) -> io::Result<Box<dyn WriteFile>>;
    /// Fails if `to` exists.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Renames, and takes the place of any `to`.
    fn replace(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Durably overwrites a file where it lies, and removes it.
    fn erase(&self, name: &str) -> io::Result<()>;
    /// Makes the folder's names durable.
    fn sync(&self) -> io::Result<()>;
    /// Syncs a dead writer's file and forgets its cache, so that reading it shows what the disk holds.
    fn settle(&self, name: &str) -> io::Result<()>;
}

pub(crate) trait ReadFile: Read + Seek + Send {
    /// The length, unless this is a pipe.
    fn size(&self) -> io::Result<Option<u64>>;
    /// While a writer holds the file, how many of its bytes are durable.
    fn live(&self) -> io::Result<Option<u64>>;
}

pub(crate) trait WriteFile: Send + Sync {
    fn append(&self, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Lets readers know that the first `bytes` are durable.
    fn announce(&self, bytes: u64);
    /// Lets readers know that nothing more will be written.
    fn close(&self);
}
