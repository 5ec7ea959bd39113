//! `cargo xtask lint`: formatting, lints and types of all source.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::shell::{Run, cargo, command, source_files};
use crate::{ebpf, tools};

/// Runs every check, so that one run shows all that is wrong.
pub fn run() -> Result<()> {
    let mut failed = Vec::new();
    let mut check = |name: &str, done: Result<()>| {
        if let Err(error) = done {
            eprintln!("{error:#}");
            failed.push(name.to_owned());
        }
    };

    let (checkers, scripts) = (tools::python_checkers()?, source_files(&["*.py"])?);
    let python = |checker| command(checkers.join(checker));
    // Scripts import their neighbours, and a name may recur in another folder.
    let folders: BTreeSet<_> = scripts.iter().filter_map(|script| script.parent()).collect();
    check("ruff format", python("ruff").args(["format", "--check"]).args(&folders).run());
    check("ruff check", python("ruff").arg("check").args(&folders).run());
    for folder in folders {
        check("mypy", python("mypy").args(["--strict", "--cache-dir=target/mypy"]).arg(folder).run());
    }

    let probes = "--manifest-path=ledger-ebpf/Cargo.toml";
    check("rustfmt", cargo().args(["fmt", "--all", "--check"]).run());
    check("rustfmt on the probes", cargo().args(["fmt", "--check", probes]).run());
    let clippy = ["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"];
    check("clippy", cargo().args(clippy).run());
    check("clippy on the probes", ebpf::clippy());

    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    Ok(())
}
