//! Whoever runs `vpnw guard`, and what a run leaves.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use ledger_tests::{CommandExt, Outcome, Sandbox, has_program, program, skip};
use nix::mount::{MsFlags, mount};
use nix::unistd::Pid;

/// A user who exists only in the test's mount namespace.
pub const USER: &str = "vpnw-test";
pub const UID: u32 = 61234;
pub const PASSWORD: &str = "opensesame";
const PASSWORD_HASH: &str = "$5$vpnwtest$GKJ1UnrUiA232lUQiUZneVmUI8o1dKJxZRXNnfk/Af/";

pub struct Caller {
    sandbox: Sandbox,
    pub uid: u32,
    programs: PathBuf,
}

impl Deref for Caller {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Caller {
    pub fn root() -> Option<Self> {
        let programs = program("vpnw").parent()?.to_owned();
        let caller = Self { sandbox: Sandbox::new()?, uid: 0, programs };
        let users =
            format!("root:*:0:0::/root:/bin/sh\n{USER}:{PASSWORD_HASH}:{UID}:{UID}::/home/{USER}:/bin/sh\n");
        caller.replace("/etc/passwd", &users, 0o644);
        caller.replace("/etc/group", &format!("root:x:0:\n{USER}:x:{UID}:\nextra:x:61235:{USER}\n"), 0o644);
        Some(caller)
    }

    pub fn sudoer() -> Option<Self> {
        Self::user(Some("NOPASSWD"))
    }

    /// A user whose sudo rule for the recorder has this tag, or who has no rule.
    pub fn user(sudo_tag: Option<&str>) -> Option<Self> {
        if !has_program("sudo") {
            skip("sudo is not installed; `cargo xtask test` installs it");
            return None;
        }
        let mut caller = Self::root()?;
        // The build folder may lie in a home that this user cannot enter.
        caller.programs = caller.path("bin");
        fs::create_dir(&caller.programs).unwrap();
        caller.sandbox.command("cp").args(["vpnw", "vpnw-ledgerd"].map(program)).arg("bin").run().success();
        chown(caller.path("home"), Some(UID), Some(UID)).unwrap();
        caller.uid = UID;

        let (folder, recorder) = (caller.dir().display(), caller.program("vpnw-ledgerd"));
        let rule = sudo_tag.map(|tag| format!("{USER} ALL=(root) {tag}: {}\n", recorder.display()));
        let defaults =
            format!("Defaults env_reset, use_pty, !fqdn, !lecture, !syslog, timestampdir={folder}/sudo");
        caller.replace("/etc/sudoers", &format!("{defaults}\n{}", rule.unwrap_or_default()), 0o440);
        let hosts = format!("127.0.0.1 localhost {}\n", nix::unistd::gethostname().unwrap().display());
        caller.replace("/etc/hosts", &hosts, 0o644);
        Some(caller)
    }

    /// Covers a file of the system, in the test's mount namespace alone.
    pub fn replace(&self, system_file: &str, contents: &str, mode: u32) {
        let ours = self.write(&system_file[1..], contents);
        fs::set_permissions(&ours, Permissions::from_mode(mode)).unwrap();
        mount(Some(&ours), system_file, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    /// A command of this caller, which starts in the caller's home.
    pub fn shell_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command(program);
        command.uid(self.uid).gid(self.uid).current_dir(self.path("home"));
        command
    }

    pub fn vpnw(&self) -> Command {
        self.shell_command(self.program("vpnw"))
    }

    /// `vpnw guard OPTIONS -- WORDS`.
    pub fn guard_with(&self, options: &[&str], words: &[&str]) -> Command {
        let mut vpnw = self.vpnw();
        vpnw.arg("guard").args(options).arg("--").args(words);
        vpnw
    }

    pub fn guard(&self, words: &[&str]) -> Command {
        self.guard_with(&[], words)
    }

    pub fn guard_sh(&self, script: &str) -> Command {
        self.guard(&["sh", "-c", script])
    }

    #[track_caller]
    pub fn assert_intact(&self, ledger: impl AsRef<Path>) {
        self.vpnw().args(["verify", "--complete"]).arg(ledger.as_ref()).run().success().stdout_has("intact");
    }

    /// The ledgers in the state folder.
    pub fn ledgers(&self) -> Vec<PathBuf> {
        let is_ledger = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "ledger");
        children(&self.path("state/runs")).into_iter().filter(is_ledger).collect()
    }

    /// The cgroups that `vpnw guard` made.
    pub fn guard_cgroups(&self) -> Vec<PathBuf> {
        let all = [children(self.parent_cgroup()), children(&self.outside_cgroup())].concat();
        all.into_iter().filter(|path| path.to_string_lossy().contains("/vpnw-guard-")).collect()
    }

    /// The processes of the test that are not guarded.
    pub fn unguarded(&self) -> Vec<Pid> {
        let procs = fs::read_to_string(self.outside_cgroup().join("cgroup.procs")).unwrap();
        procs.lines().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
    }

    /// The recorder of this test's one run.
    pub fn recorder(&self) -> Pid {
        let name = |pid: &Pid| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        self.unguarded().into_iter().find(|pid| name(pid) == "vpnw-ledgerd\n").expect("a recorder runs")
    }

    pub fn nothing_is_left(&self) -> bool {
        self.guard_cgroups().is_empty() && self.unguarded().is_empty()
    }
}

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
pub fn ledger_of(run: &Outcome) -> PathBuf {
    run.stderr_value("ledger: ").into()
}
