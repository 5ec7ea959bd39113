//! Keeping every hook attached: taking over the links that are alive, and replacing those that are not.

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow};
use aya::programs::ProgramError;
use aya::programs::links::{FdLink, PinnedLink};
use aya::{Btf, Ebpf};

use super::hook::Hook;
use super::pins::Folder;
use super::sys;

/// The links of one build of the programs. While they are held or pinned, the programs run.
pub struct Links {
    generation: u64,
    held: Vec<(Hook, Option<FdLink>)>,
}

impl Links {
    /// Whatever an earlier recorder left pinned.
    pub fn open(hooks: &[Hook], generation: u64, pins: Option<&Folder>) -> Self {
        let pinned =
            |hook: &Hook| PinnedLink::from_pin(pins?.link(generation, hook.place)).ok().map(FdLink::from);
        Self { generation, held: hooks.iter().map(|hook| (*hook, pinned(hook))).collect() }
    }

    /// The hooks that are not attached, or that would not outlive the recorder.
    pub fn missing(&self, anchor: Option<&File>, pins: Option<&Folder>) -> Vec<&'static str> {
        let sound = |hook: &Hook, link: &FdLink| {
            is_attached(hook, link, anchor)
                && pins.is_none_or(|pins| pins.link(self.generation, hook.place).exists())
        };
        let missing =
            self.held.iter().filter(|(hook, link)| !link.as_ref().is_some_and(|link| sound(hook, link)));
        missing.map(|(hook, _)| hook.place).collect()
    }

    pub fn complete(
        &mut self,
        ebpf: &mut Ebpf,
        btf: &Btf,
        anchor: &File,
        pins: Option<&Folder>,
    ) -> Result<()> {
        let missing = self.missing(Some(anchor), pins);
        for (hook, held) in self.held.iter_mut().filter(|(hook, _)| missing.contains(&hook.place)) {
            let pin = pins.map(|pins| pins.vacate_link(self.generation, hook.place)).transpose()?;
            let link = match held.take().filter(|link| is_attached(hook, link, Some(anchor))) {
                Some(unpinned) => unpinned,
                None => {
                    let link = hook
                        .attach(ebpf, btf, Some(anchor.as_fd()))
                        .map_err(|error| rejection(hook.place, error));
                    link?.context("it made no link")?
                }
            };
            *held = Some(match pin {
                Some(path) => {
                    link.pin(&path).with_context(|| format!("cannot pin {}", path.display()))?.into()
                }
                None => link,
            });
        }
        Ok(())
    }
}

/// A link to a cgroup can be cut while it is held, by root or by the cgroup's removal. The others cannot.
fn is_attached(hook: &Hook, link: &FdLink, anchor: Option<&File>) -> bool {
    let Some(attach_type) = hook.cgroup_type else { return true };
    let attached = anchor.and_then(|anchor| sys::attached_programs(anchor.as_fd(), attach_type).ok());
    attached.zip(link.info().ok()).is_some_and(|(programs, link)| programs.contains(&link.program_id()))
}

/// One line about a program that the kernel refused. The verifier's whole log is for `--verbose`.
pub fn rejection(name: &str, error: anyhow::Error) -> anyhow::Error {
    let cause = match error.downcast_ref() {
        Some(ProgramError::LoadError { io_error, verifier_log }) => {
            let log = verifier_log.to_string();
            tracing::debug!("{log}");
            let summary = ["processed ", "verification time", "stack depth", "subprog "];
            let finding = log.lines().rev().find(|line| !summary.iter().any(|start| line.starts_with(start)));
            finding.map_or(io_error.to_string(), |finding| format!("{io_error}: {finding}"))
        }
        _ => format!("{error:#}"),
    };
    anyhow!("the kernel refused the probe {name} ({cause}); `vpnw doctor` says what this machine lacks")
}
