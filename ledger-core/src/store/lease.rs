//! The right to write a book: a kernel lock on a file that readers cannot open. It dies with its holder.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use super::{LeaseHeldError, StoreError};
use crate::book::LEASE;
use crate::folder::os;
use crate::{Timestamp, printable};

/// Fails as opening `book` would if another process writes it. Makes nothing and keeps nothing.
pub fn check_lease(book: &Path) -> Result<(), StoreError> {
    if book.join(LEASE).exists() { Lease::take(book).map(drop) } else { Ok(()) }
}

pub(super) struct Lease(File);

impl Lease {
    pub fn take(book: &Path) -> Result<Self, StoreError> {
        let path = book.join(LEASE);
        let mut file = os::open_lock_file(&path).map_err(StoreError::at(&path))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                return Err(LeaseHeldError { book: book.to_owned(), holder: holder(&file) }.into());
            }
            Err(TryLockError::Error(cause)) => return Err(StoreError::Io { path, cause }),
        }
        let exe = std::env::current_exe().unwrap_or_default();
        let program = exe.file_name().unwrap_or_default().display();
        let name = format!("{program} (pid {}) since {:.0}", std::process::id(), Timestamp::now().to_jiff());
        // The lock is the lease. A full disk may cost the name.
        let _ = file.set_len(0).and_then(|()| file.write_all(name.as_bytes()));
        Ok(Self(file))
    }
}

/// The holder writes its name just after it takes the lock.
fn holder(file: &File) -> String {
    for _ in 0..20 {
        match io::read_to_string(file.take(512)) {
            Ok(name) if !name.is_empty() => return printable(&name).into_owned(),
            _ => std::thread::sleep(Duration::from_millis(5)),
        }
    }
    "another process".to_owned()
}

impl Drop for Lease {
    // A child between `fork` and `exec` shares the lock, and would keep it past the close.
    fn drop(&mut self) {
        let _ = self.0.set_len(0);
        let _ = self.0.unlock();
    }
}
