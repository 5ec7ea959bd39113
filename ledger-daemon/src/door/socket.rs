//! The socket's file: made for anyone to reach, since admission goes by identity, and removed afterwards.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ledger_core::layout::{self, GUARD_SOCKET_PREFIX, SOCKET_PATH_BYTES_MAX};

pub struct SocketFile {
    pub path: PathBuf,
    inode: u64,
}

impl SocketFile {
    pub fn bind(path: &Path) -> Result<(Self, UnixListener)> {
        let bind = || {
            let path = path::absolute(path)?;
            ensure!(
                path.as_os_str().len() <= SOCKET_PATH_BYTES_MAX,
                "its path is longer than {SOCKET_PATH_BYTES_MAX} bytes; choose a shorter one"
            );
            if let Ok(found) = path.symlink_metadata() {
                ensure!(found.file_type().is_socket(), "something else has that name; choose another path");
                ensure!(is_stale(&path), "another program listens there; stop it, or choose another path");
                fs::remove_file(&path)?;
            }
            path.parent().map(make_open_folder).transpose()?;
            let listener = UnixListener::bind(&path)?;
            let file = Self { inode: path.symlink_metadata()?.ino(), path };
            fs::set_permissions(&file.path, Permissions::from_mode(0o666))?;
            listener.set_nonblocking(true)?;
            Ok((file, listener))
        };
        bind().with_context(|| format!("cannot listen on {}", path.display()))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // The next recorder may have taken the name already.
        if self.path.symlink_metadata().is_ok_and(|found| found.ino() == self.inode) && is_stale(&self.path) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Removes the sockets of `guard` runs whose recorder was killed.
pub fn remove_stale_guard_sockets() {
    // A newer one may be between `bind` and `listen`.
    const AGE_MIN: Duration = Duration::from_secs(60);
    let is_old =
        |file: Metadata| file.modified().is_ok_and(|made| made.elapsed().is_ok_and(|age| age > AGE_MIN));
    for entry in fs::read_dir(layout::runtime_dir()).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(GUARD_SOCKET_PREFIX)
            && entry.metadata().is_ok_and(|file| file.file_type().is_socket() && is_old(file))
            && is_stale(&entry.path())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn is_stale(socket: &Path) -> bool {
    UnixStream::connect(socket).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

/// Whatever the umask. A folder that exists stays as it is.
fn make_open_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map(make_open_folder).transpose()?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755))),
    }
}
