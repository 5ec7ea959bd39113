//! `/proc/self/mountinfo`, and the other names that bind mounts give to a path.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

pub struct Mount {
    device: OsString,
    /// The folder of the filesystem that shows at `point`.
    root: PathBuf,
    pub point: PathBuf,
    pub kind: OsString,
}

pub struct MountTable(pub Vec<Mount>);

impl MountTable {
    pub fn parse(mountinfo: &[u8]) -> Self {
        let mount = |line: &[u8]| {
            let mut fields = line.split(|&byte| byte == b' ').skip(2).map(unescape);
            let (device, root, point) = (fields.next()?, fields.next()?.into(), fields.next()?.into());
            Some(Mount { device, root, point, kind: fields.skip_while(|field| field != "-").nth(1)? })
        };
        Self(mountinfo.split(|&byte| byte == b'\n').filter_map(mount).collect())
    }

    /// Each place where the canonical `path`, or something below it, is mounted. `path` is one of them.
    pub fn aliases(&self, path: &Path) -> Vec<PathBuf> {
        let holders = self.0.iter().filter_map(|mount| Some((mount, path.strip_prefix(&mount.point).ok()?)));
        let Some((holder, rest)) = holders.max_by_key(|(mount, _)| mount.point.components().count()) else {
            return vec![path.to_owned()]; // In a chroot, the mount that holds `/` is not listed.
        };
        let in_filesystem = holder.root.join(rest);
        let alias = |mount: &Mount| match in_filesystem.strip_prefix(&mount.root) {
            Ok(rest) => Some(mount.point.components().chain(rest.components()).collect()),
            Err(_) => mount.root.starts_with(&in_filesystem).then(|| mount.point.clone()),
        };
        self.0.iter().filter(|mount| mount.device == holder.device).filter_map(alias).collect()
    }
}

/// The kernel writes a space, tab, newline or backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> OsString {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_name_of_a_folder() {
        let table = MountTable::parse(
            b"1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
              2 1 8:2 / /data rw - ext4 /dev/sda2 rw\n\
              3 1 8:2 /lib /var/lib rw - ext4 /dev/sda2 rw\n\
              4 1 8:2 /lib/vpnw/keys/key /my\\040key rw master:2 shared:3 - ext4 /dev/sda2 rw\n\
              5 1 8:2 /lib/vpnw2 /other rw - ext4 /dev/sda2 rw\n",
        );
        assert!(table.0.iter().all(|mount| mount.kind == "ext4"));
        let aliases = table.aliases(Path::new("/var/lib/vpnw"));
        assert_eq!(aliases, ["/data/lib/vpnw", "/var/lib/vpnw", "/my key"].map(PathBuf::from));
    }
}
