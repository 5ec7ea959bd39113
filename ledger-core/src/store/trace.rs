//! Writes the trace. It is a copy, so its failures are warnings and never stop the ledger.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::folder::{Access, os};

/// The older files of the trace at `path`, which are named `PATH.NUMBER`, oldest first.
pub(crate) fn older_files(path: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let (dir, name) = os::split(path)?;
    let numbered = |file: String| {
        let digits = file.strip_prefix(name)?.strip_prefix('.').filter(|digits| digits.len() == 10)?;
        Some((digits.parse().ok()?, dir.join(&file)))
    };
    Ok(os::list(os::parent(path))?.into_iter().filter_map(numbered).collect())
}

pub(super) struct TraceWriter {
    path: PathBuf,
    access: Access,
    /// Only a book's trace rotates and has a cap.
    pub cap: Option<u64>,
    file: Option<File>,
    bytes: u64,
    /// Whether this writer made the file, which it may then take back.
    made: bool,
    failing: bool,
    warn: Box<dyn Fn(String) + Send>,
}

impl TraceWriter {
    /// Opens the trace at once, so that a path that cannot work is an error and not a warning.
    pub fn open(
        path: PathBuf,
        access: Access,
        cap: Option<u64>,
        warn: Box<dyn Fn(String) + Send>,
    ) -> io::Result<Self> {
        let mut trace = Self { path, access, cap, file: None, bytes: 0, made: false, failing: false, warn };
        trace.file = Some(trace.open_file()?);
        Ok(trace)
    }

    fn open_file(&mut self) -> io::Result<File> {
        let made = os::private().append(true).create_new(true).open(&self.path);
        self.made = made.is_ok();
        let mut file = match made {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                os::private().append(true).open(&self.path)?
            }
            made => made.and_then(|file| os::grant(&file, self.access).map(|()| file))?,
        };
        self.bytes = file.metadata()?.len();
        if self.bytes > 0 && self.cap.is_none() || self.failing {
            // What is there may end in half a line. Readers skip an empty one.
            file.write_all(b"\n")?;
        }
        Ok(file)
    }

    pub fn write(&mut self, lines: &[u8]) {
        let result = self.try_write(lines);
        self.note(result);
    }

    fn try_write(&mut self, lines: &[u8]) -> io::Result<()> {
        if self.cap.is_some_and(|cap| self.bytes + lines.len() as u64 > cap / 2) {
            self.try_rotate()?;
        }
        let mut file = self.file.take().map_or_else(|| self.open_file(), Ok)?;
        file.write_all(lines)?;
        self.bytes += lines.len() as u64;
        self.file = Some(file);
        Ok(())
    }

    /// Sets the file aside for a new segment.
    pub fn rotate(&mut self) {
        if let Err(error) = self.try_rotate() {
            self.note(Err(error));
        }
    }

    /// The file being written may take half of the cap, and the older ones the other half.
    fn try_rotate(&mut self) -> io::Result<()> {
        let Some(cap) = self.cap.filter(|_| self.bytes > 0) else { return Ok(()) };
        (self.file, self.bytes) = (None, 0);
        if !fs::symlink_metadata(&self.path).is_ok_and(|metadata| metadata.is_file()) {
            return Ok(());
        }
        let mut older = older_files(&self.path)?;
        let number = older.last().map_or(1, |(number, _)| number + 1);
        let aside = self.path.with_added_extension(format!("{number:010}"));
        fs::rename(&self.path, &aside)?;
        older.push((number, aside));
        let mut total = 0;
        for (_, path) in older.iter().rev() {
            total += fs::metadata(path)?.len();
            if total > cap / 2 {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Warns once for each stretch of failures.
    fn note(&mut self, result: io::Result<()>) {
        if let (Err(error), false) = (&result, self.failing) {
            (self.warn)(format!(
                "cannot write the trace {}: {error}; the ledger goes on",
                self.path.display()
            ));
        }
        self.failing = result.is_err();
    }

    /// Removes the file, if this writer made it.
    pub fn discard(&self) {
        if self.made {
            let _ = fs::remove_file(&self.path);
        }
    }
}
