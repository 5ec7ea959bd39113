//! SHA-256 of executables, on threads of their own: a file can be large, or on a file system that hangs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use ledger_common::FileStamp;
use ledger_core::Hash;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

const FILE_BYTES_MAX: u64 = 2 << 30;
/// Each holds a descriptor while it waits.
const WAITING_MAX: usize = 256;

/// The digest in hex, or why there is none.
pub type Outcome = Result<String, &'static str>;

pub struct Request {
    pub file: FileStamp,
    pub pid: u32,
    pub path: PathBuf,
}

/// Starts the two threads. One opens each file at once, before its process can exit, while the other hashes.
pub fn start() -> io::Result<(Hasher, UnboundedReceiver<(FileStamp, Outcome)>)> {
    let (requests, to_open) = mpsc::sync_channel::<Request>(WAITING_MAX);
    let (opened, to_hash) = mpsc::sync_channel(WAITING_MAX);
    let (finished, outcomes) = unbounded_channel();
    thread::Builder::new().name("open".into()).spawn(move || {
        let _ = to_open.iter().try_for_each(|request| opened.send((request.file, open(&request))));
    })?;
    thread::Builder::new().name("hash".into()).spawn(move || {
        let _ = to_hash.iter().try_for_each(|(stamp, file)| finished.send((stamp, file.and_then(hash))));
    })?;
    Ok((Hasher(requests), outcomes))
}

#[derive(Clone)]
pub struct Hasher(mpsc::SyncSender<Request>);

impl Hasher {
    /// False if too many files are waiting.
    pub fn ask(&self, request: Request) -> bool {
        self.0.try_send(request).is_ok()
    }
}

fn open(Request { file, pid, path }: &Request) -> Result<File, &'static str> {
    if file.size > FILE_BYTES_MAX {
        return Err("it is larger than 2 GiB");
    }
    let found =
        open_if_same(Path::new(&format!("/proc/{pid}/exe")), file).or_else(|| open_if_same(path, file));
    found.ok_or("it was gone, changed or unreadable by the time it could be read")
}

/// The program chooses what lies at a path, so nothing is opened for reading until it is known to be that file.
fn open_if_same(path: &Path, ran: &FileStamp) -> Option<File> {
    let handle = File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    let found = handle.metadata().ok()?;
    // Removing a file sets its change time. One with no name left is reachable only as it runs, and cannot be written.
    let unchanged = changed(&found) == (ran.changed_s, ran.changed_ns) || found.nlink() == 0;
    let same = found.is_file() && found.ino() == ran.inode && found.len() == ran.size && unchanged;
    same.then(|| File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok())?
}

fn hash(mut file: File) -> Outcome {
    const UNREADABLE: &str = "it could not be read";
    let before = file.metadata().map_err(|_| UNREADABLE)?;
    let (mut digest, mut buffer, mut left) = (Sha256::new(), vec![0; 1 << 16], before.len());
    while left > 0 {
        let piece = &mut buffer[..left.min(1 << 16) as usize];
        file.read_exact(piece).map_err(|_| UNREADABLE)?;
        digest.update(&*piece);
        left -= piece.len() as u64;
    }
    let after = file.metadata().map_err(|_| UNREADABLE)?;
    if changed(&after) != changed(&before)
        && (after.nlink() == before.nlink() || after.mtime_nsec() != before.mtime_nsec())
    {
        return Err("it changed while it was read");
    }
    Ok(Hash(digest.finalize().into()).to_string())
}

fn changed(file: &fs::Metadata) -> (u64, u32) {
    (file.ctime().cast_unsigned(), file.ctime_nsec() as u32)
}
