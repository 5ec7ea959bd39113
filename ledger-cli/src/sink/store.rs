//! Write-once storage, as a folder and S3 both offer it.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::ControlFlow;

use anyhow::Result;
use md5::{Digest, Md5};

/// No checkpoint or pointer is longer.
const SMALL_BYTES_MAX: u64 = 16 << 10;

/// One version of an object, or a marker that hides the older ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version {
    pub key: String,
    pub id: Option<String>,
    pub is_delete_marker: bool,
    /// In hex. Where S3 encrypts with the user's keys it is some other value, so it can only show equality.
    pub md5: Option<String>,
}

pub enum Content<'a> {
    Bytes(&'a [u8]),
    File(&'a File),
}

impl Content<'_> {
    /// Reads from the start.
    pub fn reader(&self) -> io::Result<Box<dyn Read + '_>> {
        Ok(match *self {
            Self::Bytes(bytes) => Box::new(bytes),
            Self::File(mut file) => Box::new(file.rewind().map(|()| file)?),
        })
    }

    pub fn md5(&self) -> io::Result<md5::digest::Output<Md5>> {
        digest::<Md5>(self.reader()?)
    }
}

pub fn digest<D: Digest>(mut reader: impl Read) -> io::Result<md5::digest::Output<D>> {
    let (mut hasher, mut buffer) = (D::new(), vec![0; 64 << 10]);
    while let read @ 1.. = reader.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    Ok(hasher.finalize())
}

pub trait Store: Send + Sync {
    /// Readies it for writing, and says what its user should know.
    fn prepare(&self) -> Result<Option<String>>;

    /// Stores the whole object durably, or gives `false` if the key is taken.
    fn create(&self, key: &str, content: &Content<'_>) -> Result<bool>;

    /// Visits the versions of the keys that start with `prefix`: by key, and the newest object of each key first.
    fn list(&self, prefix: &str, visit: &mut dyn FnMut(Version) -> ControlFlow<()>) -> Result<()>;

    fn open(&self, version: &Version) -> Result<Box<dyn Read>>;

    /// Why nothing keeps this version from being deleted, if the store can tell.
    fn unprotected(&self, _version: &Version) -> Result<Option<String>> {
        Ok(None)
    }

    fn list_all(&self, prefix: &str) -> Result<Vec<Version>> {
        let mut versions = Vec::new();
        self.list(prefix, &mut |version| {
            versions.push(version);
            ControlFlow::Continue(())
        })?;
        Ok(versions)
    }

    /// Newest first.
    fn versions_of(&self, key: &str) -> Result<Vec<Version>> {
        Ok(self.list_all(key)?.into_iter().filter(|version| version.key == key).collect())
    }

    /// The start of an object that should be small.
    fn read_small(&self, version: &Version) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(version)?.take(SMALL_BYTES_MAX).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
