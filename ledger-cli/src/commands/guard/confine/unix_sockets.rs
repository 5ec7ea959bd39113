//! Keeps services' Unix sockets out of reach with Landlock, on a kernel that did not take the recorder's fence.
//!
//! Landlock cannot deny by name. So every socket outside the command's domain is closed, and those files are opened
//! again on which something other than a service listens now.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use landlock::{AccessFs, PathBeneath, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope};
use ledger_core::services::delegates;

pub fn landlock_domain() -> Result<RulesetCreated> {
    let closed = super::landlock_domain_with(|rules| {
        rules.handle_access(AccessFs::ResolveUnix)?.scope(Scope::AbstractUnixSocket)
    });
    let mut domain = closed.ok().context(
        "this kernel offers neither fmod_ret probes nor Landlock rules for Unix sockets, so the container engine, \
         service manager and resolver cannot be kept from the command; give --allow-unix-sockets to accept that",
    )?;
    let table = fs::read("/proc/self/net/unix")?;
    for socket in bound_paths(&table).into_iter().filter_map(open_if_ordinary) {
        domain = domain.add_rule(PathBeneath::new(socket, AccessFs::ResolveUnix))?;
    }
    Ok(domain)
}

/// A row is a few numbers and then the name, which each accepted socket repeats.
fn bound_paths(table: &[u8]) -> std::collections::BTreeSet<&Path> {
    let path_of = |row| {
        let row: &[u8] = row;
        let (numbers, path) = row.split_at(row.iter().position(|&byte| byte == b'/')?);
        (numbers.ends_with(b" ") && !numbers.contains(&b'@')).then(|| Path::new(OsStr::from_bytes(path)))
    };
    table.split(|&byte| byte == b'\n').filter_map(path_of).collect()
}

/// An earlier run may have put a link to a service's socket in an ordinary one's place.
fn open_if_ordinary(path: &Path) -> Option<File> {
    let file = File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    let true_path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    let found = file.metadata().ok()?;
    let is_service = [path, &true_path].iter().any(|name| delegates(&name.to_string_lossy()).is_some());
    (found.file_type().is_socket() && found.nlink() == 1 && !is_service).then_some(file)
}
