//! Paths, walked from the last component to the root.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use ledger_common::{Field, Names};

use crate::{
    kernel::{Object, Step, offset},
    scope,
};

const STEPS_MAX: u32 = 512;

/// The path of an open file in its own mount namespace.
#[inline(always)]
pub fn of_file(file: Object, names: &mut Names) {
    let mount = Object(file.follow(Field::FileMount).0.wrapping_sub(offset(Field::MountVfs)));
    clear(names);
    if !file.is_null() {
        FileWalk { names, mount, dentry: file.follow(Field::FileDentry) }.repeat(STEPS_MAX);
    }
}

#[inline(always)]
pub fn of_cgroup(cgroup: Object, names: &mut Names) {
    clear(names);
    CgroupWalk { names, cgroup }.repeat(STEPS_MAX);
}

struct FileWalk<'a> {
    names: &'a mut Names,
    mount: Object,
    dentry: Object,
}

impl Step for FileWalk<'_> {
    #[inline(always)]
    fn step(&mut self) -> bool {
        let more = if self.dentry == self.mount.follow(Field::MountRoot) {
            let parent = self.mount.follow(Field::MountParent);
            self.dentry = self.mount.follow(Field::MountPoint);
            core::mem::replace(&mut self.mount, parent) != parent
        } else {
            if !push(self.names, self.dentry.follow(Field::DentryName)) {
                return false;
            }
            // A memfd is its own parent.
            let parent = self.dentry.follow(Field::DentryParent);
            core::mem::replace(&mut self.dentry, parent) != parent
        };
        self.names.whole = (!more).into();
        more
    }
}

struct CgroupWalk<'a> {
    names: &'a mut Names,
    cgroup: Object,
}

impl Step for CgroupWalk<'_> {
    #[inline(always)]
    fn step(&mut self) -> bool {
        let cgroup = self.cgroup;
        let Some(above) = cgroup.get::<u32>(Field::CgroupLevel).checked_sub(1) else {
            self.names.whole = 1;
            return false;
        };
        self.cgroup = scope::ancestor(cgroup, above.into());
        push(self.names, cgroup.follow(Field::CgroupNode).follow(Field::NodeName))
    }
}

#[inline(always)]
fn clear(names: &mut Names) {
    names.len = 0;
    names.whole = 0;
}

#[inline(always)]
fn push(names: &mut Names, name: Object) -> bool {
    let at = names.len as usize;
    if at > Names::FULL {
        return false;
    }
    // SAFETY: a whole name fits after `FULL`, and the helper checks the source.
    let len = unsafe {
        bpf_probe_read_kernel_str(
            names.bytes.as_mut_ptr().add(at).cast(),
            Names::NAME_BYTES as u32,
            name.0 as *const _,
        )
    };
    if len > 0 {
        names.len += len as u32;
    }
    len > 0
}
