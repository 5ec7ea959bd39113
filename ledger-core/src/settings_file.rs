//! A TOML file that a person wrote: read within a limit, with errors by line.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::printable;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot read {path}: it is larger than {} MiB", bytes_max >> 20)]
    TooLarge { path: PathBuf, bytes_max: u64 },
    #[error("{path}:{line}: {cause}")]
    Invalid { path: PathBuf, line: usize, cause: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SettingsFile {
    pub path: PathBuf,
    pub text: String,
}

impl SettingsFile {
    pub fn read(path: &Path, bytes_max: u64) -> Result<Self, Error> {
        let path = path.to_owned();
        match File::open(&path).and_then(|file| io::read_to_string(file.take(bytes_max + 1))) {
            Ok(text) if text.len() as u64 > bytes_max => Err(Error::TooLarge { path, bytes_max }),
            Ok(text) => Ok(Self { path, text }),
            Err(cause) => Err(Error::Unreadable { path, cause }),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let at = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        toml::from_str(&self.text)
            .map_err(|error| self.error_at(at(&error), &error.message().replace('\n', "; ")))
    }

    pub fn error_at(&self, offset: usize, cause: &str) -> Error {
        let line = 1 + memchr::memchr_iter(b'\n', &self.text.as_bytes()[..offset]).count();
        Error::Invalid { path: self.path.clone(), line, cause: printable(cause).into_owned() }
    }
}
