//! Joining this run to the one before it: what `run.start` says, what went unseen between, and what to carry on.

use std::fs;

use anyhow::{Context, Result};
use ledger_core::Timestamp;
use ledger_core::store::{Ending, GapCause, Previous};
use serde_json::{Map, Value};

use super::Recorder;
use crate::observe::{Sink, Subject};
use crate::probes::{Field, Probes, Takeover};

/// Records of different CPUs can enter the ring slightly out of time order.
const DISORDER_NS: u64 = 1_000_000_000;

pub fn start_fields(probes: &Probes) -> Result<Map<String, Value>> {
    let target = probes.target();
    let system = nix::sys::utsname::uname()?;
    let fields = [
        ("mode", if target.is_followed() { "daemon" } else { "guard" }.into()),
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("policy", Value::Null),
        ("host", system.nodename().to_string_lossy().into()),
        ("kernel", system.release().to_string_lossy().into()),
        ("boot_id", boot_id()?.into()),
        ("cgroup", target.path().to_string_lossy().into()),
        ("on_overflow", serde_json::to_value(probes.on_overflow())?),
        ("probes", instance(probes).into()),
        ("hooks", probes.hooks().into()),
        ("unseen", probes.unseen().into()),
    ];
    Ok(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

impl Recorder {
    /// Call once the probes act, so that a gap reaches to the moment at which recording began again.
    pub(super) fn carry_on(&mut self, previous: Option<&Previous>) -> Result<()> {
        let Some(previous) = previous else { return Ok(()) };
        let said = |name: &str| previous.start.get(name).and_then(Value::as_str);
        if said("probes") != Some(&instance(&self.probes)) {
            let cause = match previous.ending {
                _ if said("boot_id").is_some_and(|then| boot_id().is_ok_and(|now| now != then)) => {
                    GapCause::Reboot
                }
                Ending::Clean => GapCause::Stop,
                _ => GapCause::Crash,
            };
            self.scribe.gap(previous.last_event.unwrap_or_default(), cause, None, None);
            return Ok(());
        }
        if let Takeover::BrokenSince(checked_ns) = self.probes.takeover() {
            let detail = "the probes were detached while no recorder ran";
            self.scribe.gap(
                self.scribe.wall_time(checked_ns),
                GapCause::ProbeDetached,
                None,
                Some(detail.into()),
            );
        }
        self.recall(previous)
    }

    /// The probes will not describe a process twice, and will repeat the records that were never released.
    fn recall(&mut self, previous: &Previous) -> Result<()> {
        let ring = &mut self.ring;
        let oldest = ring.read().map(|record| record.at_ns().saturating_sub(DISORDER_NS));
        ring.rewind();
        let repeated_from: Option<Timestamp> = oldest.map(|at_ns| self.scribe.wall_time(at_ns));
        let recalled = previous.replay(|entry| {
            let Some(event) = entry.event() else { return };
            self.observer.recall(event.kind, event.conn, event.fields);
            self.counts.recall(event.kind, event.fields);
            if let Some(ts) = event.time().filter(|&ts| repeated_from.is_some_and(|from| ts >= from)) {
                self.scribe.already_sealed(ts, event.kind, Subject { pid: event.pid, conn: event.conn });
            }
        });
        recalled.context("cannot read the previous segment")?;
        self.announce_living();
        Ok(())
    }
}

fn instance(probes: &Probes) -> String {
    format!("{:016x}", probes.state().instance.get())
}

fn boot_id() -> Result<String> {
    const PATH: &str = "/proc/sys/kernel/random/boot_id";
    Ok(fs::read_to_string(PATH)
        .with_context(|| format!("cannot read {PATH}; mount /proc"))?
        .trim()
        .to_owned())
}
