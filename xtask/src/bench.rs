//! `cargo xtask bench`: builds the release programs and runs `tests/benches/bench` on them, as root.

use anyhow::Result;

use crate::shell::{Run, as_root};
use crate::{build, tools};

#[derive(clap::Args)]
pub struct Args {
    /// Only these parts
    parts: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    tools::install(tools::FOR_BENCHMARKS)?;
    let built = build::programs(&["--release", "--bench=bench"])?;
    as_root("env").arg(built.path("bench")?).args(&args.parts).run()
}
