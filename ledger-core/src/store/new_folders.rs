//! Takes back the folders that a failed start made.

use std::fs;
use std::path::{Path, PathBuf};

use super::lease::Lease;
use crate::read::{self, ReadError, ReadOptions};

/// A book's folder and those above it, innermost first, as far as they did not exist.
pub struct NewFolders(Vec<PathBuf>);

impl NewFolders {
    pub fn before_opening(book: &Path) -> Self {
        let is_missing = |dir: &&Path| !dir.as_os_str().is_empty() && dir.symlink_metadata().is_err();
        Self(book.ancestors().take_while(is_missing).map(Path::to_owned).collect())
    }

    /// A book stays if another writer has taken it meanwhile, or if it records more than its own opening.
    pub fn take_back(self) {
        let Some(book) = self.0.first() else { return };
        if let Ok(_lease) = Lease::take(book)
            && records_nothing(book)
        {
            let _ = fs::remove_dir_all(book);
        }
        // Only an empty folder goes.
        self.0.iter().for_each(|dir| drop(fs::remove_dir(dir)));
    }
}

fn records_nothing(book: &Path) -> bool {
    let report = read::verify(book, &ReadOptions::default());
    report.map_or_else(|error| matches!(error, ReadError::EmptyBook { .. }), |report| report.entries == 1)
}
