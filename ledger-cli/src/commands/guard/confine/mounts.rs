//! A mount namespace for a command that root starts. uid 0 needs no capability to use what it owns.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY};
use nix::NixPath;
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use super::mount_table::MountTable;
use crate::commands::guard::files::Protected;

/// Filesystems in which a write steers the kernel.
const KERNEL_FILESYSTEMS: &[&str] =
    &["binfmt_misc", "bpf", "cgroup", "cgroup2", "configfs", "debugfs", "securityfs", "sysfs", "tracefs"];
/// The same, within each `proc`.
const KERNEL_FILES_IN_PROC: &[&str] = &["acpi", "bus", "driver", "fs", "irq", "scsi", "sys", "sysrq-trigger"];
/// Devices that are not open to all users, yet give no power over the machine.
const HARMLESS_DEVICES: &[&str] = &["/dev/accel", "/dev/dri", "/dev/kfd", "/dev/kvm", "/dev/snd"];

const NONE: Option<&str> = None;

pub fn enter(protected: &Protected) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    let table = MountTable::parse(&fs::read("/proc/self/mountinfo")?);
    let working_dir = env::current_dir();

    close_devices().context("devices")?;
    for path in kernel_files(&table) {
        make_read_only(&path).with_context(|| path.display().to_string())?;
    }
    // Names are found first: once a folder is hidden, nothing in it can be looked up.
    let [read_only, hidden] = [&protected.read_only, &protected.hidden].map(|paths| names(&table, paths));
    for path in read_only {
        make_read_only(&path).with_context(|| path.display().to_string())?;
    }
    for path in hidden {
        hide(&path).with_context(|| path.display().to_string())?;
    }

    // Handles from before still lead to the mounts as they were.
    env::set_current_dir(working_dir.context("the working folder is gone")?)?;
    Ok(super::descriptors::close_folders()?)
}

/// All names of those of `paths` that exist.
fn names(table: &MountTable, paths: &[PathBuf]) -> Vec<PathBuf> {
    paths.iter().filter_map(|path| path.canonicalize().ok()).flat_map(|path| table.aliases(&path)).collect()
}

fn kernel_files(table: &MountTable) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for mount in &table.0 {
        if mount.kind == "proc" {
            paths.extend(KERNEL_FILES_IN_PROC.iter().map(|name| mount.point.join(name)));
        } else if KERNEL_FILESYSTEMS.iter().any(|kind| mount.kind == *kind) {
            paths.push(mount.point.clone());
        }
    }
    // Each covers all below it. Not looking there also keeps automounts asleep.
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    paths
}

/// Leaves usable only the terminals and those devices in `/dev` that any user may use.
fn close_devices() -> Result<()> {
    let dev = Path::new("/dev");
    bind(dev, dev)?; // In a chroot it need not be a mount point yet.
    set_attributes(Path::new("/"), libc::AT_RECURSIVE, MOUNT_ATTR_NODEV, 0)?;
    // A bind mount keeps the `nodev` that its source has now.
    for device in privileged_devices(dev, dev.metadata()?.dev())? {
        unless_gone(bind(&device, &device))?;
    }
    for open in [dev, Path::new("/dev/pts")] {
        unless_gone(set_attributes(open, 0, 0, MOUNT_ATTR_NODEV))?;
    }
    // A container's devices are mounts of their own.
    for entry in fs::read_dir(dev)?.flatten() {
        if entry.path().symlink_metadata().is_ok_and(|node| is_device(&node) && !is_privileged(&node)) {
            let _ = set_attributes(&entry.path(), 0, 0, MOUNT_ATTR_NODEV);
        }
    }
    Ok(())
}

fn privileged_devices(folder: &Path, filesystem: u64) -> io::Result<Vec<PathBuf>> {
    let mut devices = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let Ok(node) = path.symlink_metadata() else { continue };
        if node.dev() != filesystem || HARMLESS_DEVICES.iter().any(|harmless| path == Path::new(harmless)) {
            continue;
        }
        if node.is_dir() {
            devices.extend(privileged_devices(&path, filesystem)?);
        } else if is_device(&node) && is_privileged(&node) {
            devices.push(path);
        }
    }
    Ok(devices)
}

fn is_device(node: &Metadata) -> bool {
    node.file_type().is_block_device() || node.file_type().is_char_device()
}

fn is_privileged(device: &Metadata) -> bool {
    device.file_type().is_block_device() || device.mode() & 0o006 != 0o006
}

fn make_read_only(path: &Path) -> nix::Result<()> {
    unless_gone(
        bind(path, path).and_then(|()| set_attributes(path, libc::AT_RECURSIVE, MOUNT_ATTR_RDONLY, 0)),
    )
}

fn hide(path: &Path) -> nix::Result<()> {
    if path.is_dir() {
        return mount(Some("vpnw"), path, Some("tmpfs"), MsFlags::MS_RDONLY, Some("mode=000"));
    }
    unless_gone(bind(Path::new("/dev/null"), path))
}

fn bind(source: &Path, target: &Path) -> nix::Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
}

/// What cannot be reached needs no protection.
fn unless_gone(result: nix::Result<()>) -> nix::Result<()> {
    match result {
        Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(()),
        other => other,
    }
}

#[allow(unsafe_code)]
fn set_attributes(mount: &Path, flags: libc::c_int, attr_set: u64, attr_clr: u64) -> nix::Result<()> {
    let change = libc::mount_attr { attr_set, attr_clr, propagation: 0, userns_fd: 0 };
    let size = size_of_val(&change);
    // SAFETY: the path ends in NUL and `change` has the stated size; both outlive the call.
    let result = mount.with_nix_path(|path| unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path.as_ptr(), flags, &raw const change, size)
    })?;
    Errno::result(result).map(drop)
}
