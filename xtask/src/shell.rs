//! Running other programs, and the folders that the tasks work in.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// Where tools and images are kept between runs and checkouts.
pub fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache"))).context("HOME is not set")?;
    let folder = base.join("vpnw-ledger");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

/// A command that starts in the workspace.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace());
    command
}

pub fn cargo() -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` describes xtask in these. Build scripts that watch them would run again each time.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// A command that runs as root, through sudo if it must.
pub fn as_root(program: &str) -> Command {
    if is_root() {
        return command(program);
    }
    let mut sudo = command("sudo");
    sudo.arg(program);
    sudo
}

pub trait Run {
    /// Runs the command, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;
    /// The same, and gives its standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        let name = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        self.stdin(Stdio::inherit()).stderr(Stdio::inherit());
        let output = self.output().with_context(|| format!("cannot start `{name}`"))?;
        ensure!(output.status.success(), "`{name}` failed: {}", output.status);
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// The checkout's files that match, whether committed yet or not.
pub fn source_files(patterns: &[&str]) -> Result<Vec<PathBuf>> {
    let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"];
    let names = command("git").args(list).args(patterns).read()?;
    Ok(names.split_terminator('\0').map(|name| workspace().join(name)).filter(|path| path.exists()).collect())
}
