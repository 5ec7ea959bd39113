//! A ledger's bytes, plain or archived, cut into chunks of whole lines.

use std::io::{self, BufReader, ErrorKind, Read, SeekFrom};
use std::path::PathBuf;

use crate::book::archive_name;
use crate::folder::{Folder, ReadFile};
use crate::line::LINE_BYTES_MAX;

/// An archive may ask for a window of 8 MiB, which is what `zstd -19` uses.
const ZSTD_WINDOW_LOG_MAX: u32 = 23;
/// More than an end line and its signature.
const TAIL_BYTES: usize = 512;

enum Form {
    Plain(Box<dyn ReadFile>),
    Archived(zstd::Decoder<'static, BufReader<Box<dyn ReadFile>>>),
}

pub(crate) struct Source {
    pub path: PathBuf,
    /// While a writer holds the file, how much of it is durable.
    pub live: Option<u64>,
    /// The length of a plain file.
    pub size: Option<u64>,
    /// The room that it takes.
    pub stored_bytes: u64,
    /// How much has been read.
    pub position: u64,
    form: Form,
    /// What was read past the last whole line.
    carry: Vec<u8>,
}

impl Source {
    pub fn open(folder: &dyn Folder, name: &str) -> io::Result<Self> {
        Self::of(folder.open(name)?, folder.path().join(name), name.ends_with(".zst"))
    }

    /// `path` is what a report calls the file.
    pub fn of(file: Box<dyn ReadFile>, path: PathBuf, is_archive: bool) -> io::Result<Self> {
        let stored_bytes = file.size()?.unwrap_or(0);
        let form = if is_archive {
            let mut decoder = zstd::Decoder::new(file)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG_MAX)?;
            Form::Archived(decoder)
        } else {
            Form::Plain(file)
        };
        let mut source =
            Self { path, live: None, size: None, stored_bytes, position: 0, form, carry: Vec::new() };
        source.refresh()?;
        Ok(source)
    }

    /// Opens a segment in whichever form it has. The archive exists before the plain file goes.
    pub fn open_segment(folder: &dyn Folder, name: &str) -> io::Result<Self> {
        match Self::open(folder, name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Self::open(folder, &archive_name(name)),
            other => other,
        }
    }

    /// Looks at the lock and then at the length. In that order, a file that is not live has its final length.
    pub fn refresh(&mut self) -> io::Result<()> {
        if let Form::Plain(file) = &self.form {
            self.live = file.live()?;
            self.size = file.size()?;
        }
        Ok(())
    }

    /// Whether `error` means that the archive is damaged, and not that the system could not read it.
    pub fn is_damage(&self, error: &io::Error) -> bool {
        matches!(self.form, Form::Archived(_)) && error.raw_os_error().is_none()
    }

    /// Replaces `chunk` with about `bytes` of whole lines from before the offset `limit`.
    /// It is empty if there are none. A line past the length limit is given unfinished.
    pub fn whole_lines(&mut self, chunk: &mut Vec<u8>, bytes: usize, limit: u64) -> io::Result<()> {
        chunk.clear();
        chunk.append(&mut self.carry);
        loop {
            let (searched, wanted) = (chunk.len(), limit.saturating_sub(self.position).min(bytes as u64));
            chunk.reserve_exact(wanted as usize);
            let read = self.by_ref().take(wanted).read_to_end(chunk)?;
            let cut = match memchr::memrchr(b'\n', &chunk[searched..]) {
                Some(newline) => searched + newline + 1,
                None if chunk.len() > LINE_BYTES_MAX => return Ok(()),
                None if read == 0 => 0,
                None => continue,
            };
            self.carry.extend_from_slice(&chunk[cut..]);
            chunk.truncate(cut);
            return Ok(());
        }
    }

    /// Like [`Self::whole_lines`], but gives an unfinished last line as a chunk of its own.
    pub fn chunk(&mut self, chunk: &mut Vec<u8>, bytes: usize, limit: u64) -> io::Result<()> {
        self.whole_lines(chunk, bytes, limit)?;
        if chunk.is_empty() {
            chunk.append(&mut self.carry);
        }
        Ok(())
    }

    /// Whether an end line stands at the end of the file. `recent` is what was read last.
    pub fn has_end_line(&mut self, mut recent: Vec<u8>) -> io::Result<bool> {
        recent.append(&mut self.carry);
        if let (Form::Plain(file), Some(size)) = (&mut self.form, self.size) {
            file.seek(SeekFrom::Start(size.saturating_sub(TAIL_BYTES as u64)))?;
            recent.clear();
        }
        loop {
            recent.drain(..recent.len().saturating_sub(TAIL_BYTES));
            if self.by_ref().take(1 << 20).read_to_end(&mut recent)? == 0 {
                return Ok(memchr::memmem::find(&recent, br#"{"end":"#).is_some_and(|at| {
                    let line = recent[at..].split(|&byte| byte == b'\n').next().unwrap_or_default();
                    str::from_utf8(line).ok().and_then(crate::line::Line::parse).is_some()
                }));
            }
        }
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match &mut self.form {
            Form::Plain(file) => file.read(buffer),
            Form::Archived(decoder) => decoder.read(buffer),
        }?;
        self.position += read as u64;
        Ok(read)
    }
}
