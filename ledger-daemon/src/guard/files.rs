//! The ledger and trace of a run: root's to write, the caller's to read.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ledger_core::layout::default_trace;
use nix::unistd::{Uid, User};
use rustix::fs::{XattrFlags, fsetxattr};
use rustix::io::Errno;

/// Both files, held open so that they outlive their names.
pub struct RunFiles {
    ledger: Held,
    trace: Held,
    /// Ascending, and without root.
    readers: Vec<u32>,
}

struct Held {
    path: PathBuf,
    file: File,
}

impl RunFiles {
    pub fn hold(ledger: &Path, trace: &Path, readers: [u32; 2]) -> Result<Self> {
        let readers = std::collections::BTreeSet::from(readers).into_iter().filter(|&uid| uid != 0).collect();
        let files = Self { ledger: Held::open(ledger)?, trace: Held::open(trace)?, readers };
        for Held { path, file } in [&files.ledger, &files.trace] {
            share(file, &files.readers).with_context(|| {
                format!(
                    "cannot keep {} from the command; choose a filesystem with Unix owners",
                    path.display()
                )
            })?;
        }
        Ok(files)
    }

    /// Where the ended ledger is. Whoever owns a folder can remove or replace any file in it, so if the
    /// command did that, both files are copied to `refuge`.
    pub fn settle(self, refuge: &Path) -> Result<PathBuf> {
        if self.ledger.has_its_name() && self.trace.has_its_name() {
            return Ok(self.ledger.path);
        }
        for (held, copy) in [(&self.ledger, refuge), (&self.trace, &default_trace(refuge))] {
            if held.path != copy || !held.has_its_name() {
                held.copy_to(copy, &self.readers)
                    .with_context(|| format!("cannot write {}", copy.display()))?;
            }
        }
        let folder = refuge.parent().expect("a file has a folder");
        File::open(folder)?.sync_all()?;
        tracing::warn!(
            "the ledger or its trace was moved or replaced during the run; both are in {}",
            folder.display()
        );
        Ok(refuge.to_owned())
    }
}

impl Held {
    fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(path);
        Ok(Self {
            path: path.to_owned(),
            file: file.with_context(|| format!("cannot open {}", path.display()))?,
        })
    }

    fn has_its_name(&self) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        self.path.symlink_metadata().ok().map(identity) == self.file.metadata().ok().map(identity)
    }

    fn copy_to(&self, path: &Path, readers: &[u32]) -> io::Result<()> {
        let mut copy = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        io::copy(&mut &self.file, &mut copy)?;
        share(&copy, readers)?;
        copy.sync_all()
    }
}

/// Makes root the owner, and lets just these users read.
fn share(file: &File, readers: &[u32]) -> io::Result<()> {
    fchown(file, Some(0), Some(0))?;
    file.set_permissions(Permissions::from_mode(0o600))?;
    let Some(&reader) = readers.first() else { return Ok(()) };
    match fsetxattr(file, "system.posix_acl_access", &access_list(readers), XattrFlags::empty()) {
        // The user's own group is the nearest thing on a filesystem without access lists.
        Err(Errno::NOTSUP) => {
            fchown(file, None, User::from_uid(Uid::from_raw(reader))?.map(|user| user.gid.as_raw()))?;
            file.set_permissions(Permissions::from_mode(0o640))
        }
        set => Ok(set?),
    }
}

/// `user::rw-`, `user:READER:r--`, `group::---`, `mask::r--`, `other::---`, as in `linux/posix_acl_xattr.h`.
fn access_list(readers: &[u32]) -> Vec<u8> {
    const VERSION: u32 = 2;
    const NO_ID: u32 = u32::MAX;
    let [owner, user, group, mask, other] = [0x01_u16, 0x02, 0x04, 0x10, 0x20];
    let [nothing, read, read_write] = [0_u16, 4, 6];

    let mut entries = vec![(owner, read_write, NO_ID)];
    entries.extend(readers.iter().map(|&uid| (user, read, uid)));
    entries.extend([(group, nothing, NO_ID), (mask, read, NO_ID), (other, nothing, NO_ID)]);
    let mut bytes = VERSION.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        bytes.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    bytes
}
