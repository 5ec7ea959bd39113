//! The real file system. Locks and ownership exist on Linux; elsewhere no file is live.
//!
//! A live file has an OFD write lock from its last durable byte onwards. Asking for the lock
//! (`F_OFD_GETLK`) thus tells a reader both that a writer is there and how far it may publish.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use super::{Access, Folder, ReadFile, WriteFile};

pub struct OsFolder {
    pub path: PathBuf,
    pub access: Access,
}

impl OsFolder {
    pub fn for_reading(path: &Path) -> Self {
        Self { path: path.to_owned(), access: Access::PRIVATE }
    }

    fn dir(&self) -> &Path {
        or_current(&self.path)
    }
}

impl Folder for OsFolder {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        list(self.dir())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadFile>> {
        Ok(Box::new(File::open(self.path.join(name))?))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn WriteFile>> {
        let file = private().append(true).create_new(true).open(self.path.join(name))?;
        // Locked before anyone else may open it, so no reader's lock can be in the way.
        lock::hold(&file)?;
        grant(&file, self.access)?;
        Ok(Box::new(LiveFile(file)))
    }

    fn create_secret(&self, name: &str) -> io::Result<Box<dyn WriteFile>> {
        Self { path: self.path.clone(), access: Access::PRIVATE }.create(name)
    }

    fn replace(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn erase(&self, name: &str) -> io::Result<()> {
        let mut file = private().write(true).open(self.path.join(name))?;
        let mut zeros = io::repeat(0).take(file.metadata()?.len());
        // A file system that copies on write may have no room for this, and keeps the old blocks anyway.
        let _ = io::copy(&mut zeros, &mut file).and_then(|_| file.sync_data());
        self.remove(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(tempfile::TempPath::try_from_path(self.path.join(from))?.persist_noclobber(self.path.join(to))?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        sync_dir(self.dir())
    }

    fn settle(&self, name: &str) -> io::Result<()> {
        let file = File::open(self.path.join(name))?;
        file.sync_all()?;
        #[cfg(target_os = "linux")]
        nix::fcntl::posix_fadvise(&file, 0, 0, nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        Ok(())
    }
}

impl ReadFile for File {
    fn size(&self) -> io::Result<Option<u64>> {
        self.metadata().map(|metadata| metadata.is_file().then_some(metadata.len()))
    }

    fn live(&self) -> io::Result<Option<u64>> {
        Ok(lock::held_from(self))
    }
}

struct LiveFile(File);

impl WriteFile for LiveFile {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.0).write_all(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn announce(&self, bytes: u64) {
        lock::release(&self.0, bytes);
    }

    fn close(&self) {
        lock::release(&self.0, lock::WHOLE_FILE);
    }
}

impl Drop for LiveFile {
    // A child between `fork` and `exec` shares the lock, and would keep it past the close.
    fn drop(&mut self) {
        self.close();
    }
}

#[cfg(target_os = "linux")]
mod lock {
    use std::fs::File;

    use nix::fcntl::{FcntlArg, fcntl};
    use nix::libc::{self, flock};

    pub const WHOLE_FILE: u64 = 0;

    fn first(bytes: u64, kind: libc::c_int) -> flock {
        flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: bytes as _, l_pid: 0 }
    }

    pub fn hold(file: &File) -> std::io::Result<()> {
        fcntl(file, FcntlArg::F_OFD_SETLK(&first(WHOLE_FILE, libc::F_WRLCK)))?;
        Ok(())
    }

    /// If this fails, followers lag until the next call or the close.
    pub fn release(file: &File, bytes: u64) {
        let _ = fcntl(file, FcntlArg::F_OFD_SETLK(&first(bytes, libc::F_UNLCK)));
    }

    /// Only a write lock stands in the way of a read lock, and only a writer can take one.
    pub fn held_from(file: &File) -> Option<u64> {
        let mut lock = first(WHOLE_FILE, libc::F_RDLCK);
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).ok()?;
        (libc::c_int::from(lock.l_type) == libc::F_WRLCK).then_some(lock.l_start as u64)
    }
}

#[cfg(not(target_os = "linux"))]
mod lock {
    use std::fs::File;

    pub const WHOLE_FILE: u64 = 0;

    pub fn hold(_: &File) -> std::io::Result<()> {
        Ok(())
    }

    pub fn release(_: &File, _: u64) {}

    pub fn held_from(_: &File) -> Option<u64> {
        None
    }
}

/// Options that make a file for its owner alone, and follow no link in its place.
pub fn private() -> OpenOptions {
    #[allow(unused_mut)]
    let mut options = OpenOptions::new();
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::fs::OpenOptionsExt;
        // Without O_NONBLOCK, a named pipe in the file's place would stall the writer.
        options.mode(0o600).custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK);
    }
    options
}

pub fn open_lock_file(path: &Path) -> io::Result<File> {
    private().read(true).write(true).create(true).open(path)
}

#[cfg(unix)]
pub fn grant(file: &File, access: Access) -> io::Result<()> {
    use std::os::unix::fs::{PermissionsExt, fchown};
    if access.owner.is_some() || access.group.is_some() {
        fchown(file, access.owner, access.group)?;
    }
    file.set_permissions(fs::Permissions::from_mode(access.mode))
}

#[cfg(not(unix))]
pub fn grant(_: &File, _: Access) -> io::Result<()> {
    Ok(())
}

/// Gives `group` the permissions in `bits`, unless it or everyone has them. A link is left alone.
#[cfg(unix)]
pub fn admit(path: &Path, group: u32, bits: u32) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    let metadata = path.symlink_metadata()?;
    let has = |mode: u32| mode & bits == bits;
    if metadata.is_symlink() || metadata.gid() == group && has(metadata.mode()) || has(metadata.mode() << 3) {
        return Ok(());
    }
    let mode = metadata.mode() & 0o7707 | bits;
    grant(&private().read(true).open(path)?, Access { owner: None, group: Some(group), mode })
}

#[cfg(not(unix))]
pub fn admit(_: &Path, _: u32, _: u32) -> io::Result<()> {
    Ok(())
}

/// Makes a folder unless it exists. Missing parents are made for anyone to enter, whatever the umask.
pub fn make_dir(dir: &Path, access: Access) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    if dir.parent().is_some_and(|above| !or_current(above).exists()) {
        make_dir(parent(dir), Access::PUBLIC)?;
    }
    #[allow(unused_mut)]
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    match builder.create(dir) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && dir.is_dir() => return Ok(()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(ErrorKind::NotADirectory.into()),
        other => other?,
    }
    #[cfg(unix)]
    grant(&File::open(dir)?, Access { mode: access.mode | 0o700 | (access.mode & 0o044) >> 2, ..access })?;
    sync_dir(parent(dir))
}

pub fn sync_dir(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
}

/// The names in a folder, sorted.
pub fn list(dir: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(names)
}

pub fn parent(path: &Path) -> &Path {
    or_current(path.parent().unwrap_or(path))
}

fn or_current(dir: &Path) -> &Path {
    if dir.as_os_str().is_empty() { Path::new(".") } else { dir }
}

/// A file's folder and its name there.
pub fn split(path: &Path) -> io::Result<(&Path, &str)> {
    let name = path.file_name().and_then(|name| name.to_str());
    let unusable = || io::Error::new(ErrorKind::InvalidInput, "the file's name is missing or not UTF-8");
    path.parent().zip(name).ok_or_else(unusable)
}

/// What to do about an error, to follow its text.
pub fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::PermissionDenied => "; run as a user who has access, or with sudo",
        ErrorKind::NotFound | ErrorKind::NotADirectory => "; check the path",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "; free some space",
        ErrorKind::ReadOnlyFilesystem => "; choose a folder that can be written",
        _ => "",
    }
}
