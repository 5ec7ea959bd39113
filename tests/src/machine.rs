//! What the machine under the tests has, and where the built programs are.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The path of a built program: in `$VPNW_BIN_DIR`, or else in the profile folder of this test binary.
pub fn program(name: &str) -> PathBuf {
    let folder = env::var_os("VPNW_BIN_DIR").map_or_else(
        || env::current_exe().unwrap().ancestors().nth(2).expect("target/PROFILE/deps/TEST").to_owned(),
        PathBuf::from,
    );
    let path = folder.join(name);
    assert!(path.exists(), "{} is not built; run `cargo xtask test`", path.display());
    path
}

/// `vpnw` for tests that need no root: `home` stands in for the user's and the machine's state.
pub fn vpnw(home: &Path) -> Command {
    let mut command = Command::new(program("vpnw"));
    isolate(&mut command, home);
    command
}

/// Keeps a command from the real user's and machine's state, and from any proxy.
#[allow(unsafe_code)]
pub(crate) fn isolate(command: &mut Command, folder: &Path) {
    command
        .current_dir(folder)
        .env_clear()
        .env("PATH", search_path())
        .env("LANG", "C.UTF-8")
        .env("HOME", folder.join("home"))
        .env("VPNW_STATE_DIR", folder.join("state"))
        .env("VPNW_RUNTIME_DIR", folder.join("run"));
    // A shell starts a background job with some of these ignored, and children would inherit that.
    let as_on_a_terminal = || {
        for number in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]
        {
            // SAFETY: the default action runs no code of ours.
            unsafe { libc::signal(number, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, as_on_a_terminal) };
}

/// The system's programs come first, since a version manager's shim would run other programs before them.
fn search_path() -> String {
    format!("/usr/sbin:/usr/bin:/sbin:/bin:{}", env::var("PATH").unwrap_or_default())
}

pub fn has_program(name: &str) -> bool {
    env::split_paths(&search_path()).any(|folder| folder.join(name).is_file())
}

/// Whether `cargo xtask vm` runs this test.
pub fn in_vm() -> bool {
    env::var_os("VPNW_TEST_VM").is_some()
}

pub fn kernel_at_least(major: u32, minor: u32) -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse::<u32>().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap()) >= (major, minor)
}

/// A path in the optional folder of reference data beside the checkout. Its absence is a [`skip`].
pub fn shared(path: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared").join(path);
    if !path.exists() {
        skip(&format!("{} is absent", path.display()));
        return None;
    }
    Some(path)
}

/// Says why the test does not run. Under `CI=true` that is a failure.
#[track_caller]
pub fn skip(why: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "CI skips nothing, but {why}");
    // Written directly, since the test runner hides what a passing test prints.
    let _ = writeln!(std::io::stderr(), "skipped {}: {why}", std::thread::current().name().unwrap_or("?"));
}
