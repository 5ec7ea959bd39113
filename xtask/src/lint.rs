//! `cargo xtask lint`: formatting, lints and types of all source.

use anyhow::Result;

use crate::shell::{Run, cargo, command, source_files};
use crate::tools;

pub fn run() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo().args(["fmt", "--check", "--manifest-path=ledger-ebpf/Cargo.toml"]).run()?;
    cargo().args(["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"]).run()?;
    crate::ebpf::clippy()?;
    python()
}

fn python() -> Result<()> {
    let (checkers, files) = (tools::python_checkers()?, source_files(&["*.py"])?);
    command(checkers.join("ruff")).args(["format", "--check"]).args(&files).run()?;
    command(checkers.join("ruff")).arg("check").args(&files).run()?;
    command(checkers.join("mypy")).args(["--strict", "--cache-dir=target/mypy"]).args(&files).run()
}
