//! `cargo xtask acceptance`: the package's life under real systemd, through a power cut. `steps.py` is the story.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::dist::{self, Profile};
use crate::shell::source_files;
use crate::vm::{Boot, Image, Kernel, Machine};

/// How many connections of the agent's last burst are heard of before the power goes.
const BURST: usize = 400;

#[derive(clap::Args, Default)]
pub struct Args {
    /// Install this package, in place of one made from the development build
    #[arg(long, value_name = "FILE")]
    deb: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let (image, folder) = (Image::get()?, TempDir::with_prefix("vpnw-acceptance-")?);
    let deb = match &args.deb {
        Some(deb) => deb.canonicalize()?,
        None => dist::package(Profile::Development, folder.path())?,
    };
    let mut files = source_files(&["xtask/src/acceptance/*.py"])?;
    let steps = files[0].with_file_name("steps.py");
    files.push(deb.clone());
    let job = |part: &str| -> Result<String> {
        let [steps, deb] = [&steps, &deb].map(|path| Path::to_string_lossy(path));
        Ok(shlex::try_join(["python3", "-uB", &steps, part, &deb])?)
    };

    eprintln!("the package on Linux {}", Kernel::V6_12);
    let mut machine = Machine::new(&image, Kernel::V6_12)?;
    let heard = cut_power_mid_burst(machine.boot(&job("until-the-power-cut")?, &files)?)?;
    let second = format!("cat >>/var/made.log <<END\n{heard}END\n{}", job("after-the-power-cut")?);
    ensure!(machine.boot(&second, &files)?.finish()?, "the package failed after the power cut");

    eprintln!("the package on Linux {}", Kernel::V6_1);
    let passed = Machine::new(&image, Kernel::V6_1)?.boot(&job("confined")?, &files)?.finish()?;
    ensure!(passed, "the package failed on Linux {}", Kernel::V6_1);
    Ok(())
}

/// Gives the agent's last lines, which only the host can remember.
fn cut_power_mid_burst(mut boot: Boot) -> Result<String> {
    (0..BURST).map(|_| Ok(format!("made {}\n", boot.wait_for("made ")?))).collect()
}
