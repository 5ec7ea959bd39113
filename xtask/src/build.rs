//! Builds the programs and finds what came out.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{Run, cargo};

/// The executables of one build, each with the name of its target.
pub struct Built(Vec<(String, PathBuf)>);

impl Built {
    pub fn path(&self, target: &str) -> Result<PathBuf> {
        let found = self.0.iter().find(|(name, _)| name == target);
        Ok(found.with_context(|| format!("cargo did not build {target}"))?.1.clone())
    }
}

/// Builds `vpnw`, `vpnw-ledgerd`, and what `more_args` selects.
pub fn programs(more_args: &[&str]) -> Result<Built> {
    let messages = cargo()
        .args(["build", "--workspace", "--bin=vpnw", "--bin=vpnw-ledgerd"])
        .arg("--message-format=json-render-diagnostics")
        .args(more_args)
        .read()?;
    let executable = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some((message["target"]["name"].as_str()?.to_owned(), message["executable"].as_str()?.into()))
    };
    Ok(Built(messages.lines().filter_map(executable).collect()))
}

/// The programs and the black-box test binary, `suite`.
pub fn programs_and_suite() -> Result<Built> {
    programs(&["--test=suite"])
}
