//! Descriptors that the caller left open, and that the command would inherit.

use std::fs;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Result, bail};
use ledger_core::services::delegates;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{AddressFamily, SockaddrLike, SockaddrStorage, UnixAddr, getpeername, getsockname};
use nix::sys::stat::makedev;

const STANDARD_STREAMS: [&str; 3] = ["input", "output", "error"];
const TUN_DEVICE: u64 = makedev(10, 200);

/// A folder that was opened before leads to the mounts as they were.
pub fn close_folders() -> io::Result<()> {
    inherited()?.iter().filter(|open| open.link().is_dir()).try_for_each(Descriptor::close_on_exec)
}

/// The policy's hooks judge only sockets that were made in the cgroup. Gives a remark for each that is closed.
pub fn close_ways_out(allow_unix_sockets: bool) -> Result<Vec<String>> {
    let mut remarks = Vec::new();
    for open in inherited()? {
        let Some(what) = open.way_out(allow_unix_sockets) else { continue };
        if let Some(stream) = STANDARD_STREAMS.get(open.0 as usize) {
            bail!(
                "standard {stream} is {what}, which no policy can judge; put a pipe between them, such as `cat`"
            );
        }
        open.close_on_exec()?;
        remarks
            .push(format!("descriptor {} is {what}, so under a policy the command does not get it", open.0));
    }
    Ok(remarks)
}

fn inherited() -> io::Result<Vec<Descriptor>> {
    let names = fs::read_dir("/proc/self/fd")?.map(|entry| entry.map(|entry| entry.file_name()));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    let listed = names.iter().filter_map(|name| name.to_str()?.parse().ok()).map(Descriptor);
    // The listing's own descriptor is in it, and closed by now.
    Ok(listed.filter(|open| open.link().is_symlink() && open.survives_exec()).collect())
}

/// Open, and owned by nothing in this program.
struct Descriptor(RawFd);

impl Descriptor {
    fn link(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0).into()
    }

    #[allow(unsafe_code)]
    fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it was seen open, and there is no other thread to close it.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }

    fn survives_exec(&self) -> bool {
        fcntl(self.fd(), FcntlArg::F_GETFD) == Ok(0)
    }

    fn close_on_exec(&self) -> io::Result<()> {
        Ok(fcntl(self.fd(), FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map(drop)?)
    }

    /// What it is, if data can leave the machine by it.
    fn way_out(&self, allow_unix_sockets: bool) -> Option<String> {
        let found = self.link().metadata().ok()?;
        if found.file_type().is_char_device() && found.rdev() == TUN_DEVICE {
            return Some("a network tunnel".into());
        }
        if !found.file_type().is_socket() {
            let is_ring = self.link().read_link().ok()?.as_os_str() == "anon_inode:[io_uring]";
            return is_ring.then(|| "an io_uring, which may hold sockets".into());
        }
        let family = getsockname::<SockaddrStorage>(self.0).ok().and_then(|own| own.family());
        if family != Some(AddressFamily::Unix) {
            return Some("a network socket".into());
        }
        let peer = getpeername::<UnixAddr>(self.0).ok().filter(|_| !allow_unix_sockets)?;
        let name = match peer.as_abstract() {
            Some(name) => format!("@{}", String::from_utf8_lossy(name)),
            None => peer.path()?.to_string_lossy().into_owned(),
        };
        delegates(&name).map(|kind| format!("connected to the {kind} at {name}"))
    }
}
