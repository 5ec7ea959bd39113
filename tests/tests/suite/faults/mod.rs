//! The daemon under crashes, floods, full disks and meddling.

mod crashes;
// They take too long under emulation.
#[path = "floods.rs"]
mod floods_host_only;
mod meddling;
mod running;

use std::collections::HashSet;
use std::fs;
use std::net::UdpSocket;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use ledger_core::read::{ReadOptions, read};
use ledger_tests::{CommandExt, Outcome, Process, Sandbox, of_type, program};
use serde_json::Value;

/// One byte to each of many addresses: a new flow for every send.
struct Scan {
    process: Process,
    _sink: Option<UdpSocket>,
}

#[derive(Debug, Default, PartialEq)]
struct Sends {
    sent: u64,
    refused: u64,
}

impl Scan {
    fn flat_out(sandbox: &Sandbox, count: u64) -> Self {
        Self::start(sandbox, &sandbox.cgroup(), count, 0)
    }

    /// Goes on until [`Self::finish`].
    fn steady(sandbox: &Sandbox, per_ms: u64) -> Self {
        Self::start(sandbox, &sandbox.cgroup(), 10_000_000, per_ms)
    }

    fn start(sandbox: &Sandbox, cgroup: &Path, count: u64, per_ms: u64) -> Self {
        let mut python = sandbox.command_in(cgroup, "/usr/bin/python3");
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/scan.py"));
        // Without a listener each send would also cost an ICMP error.
        let _sink = UdpSocket::bind("0.0.0.0:9").ok();
        Self { process: python.args([count, per_ms].map(|number| number.to_string())).start(), _sink }
    }

    fn finish(self) -> Sends {
        let report = self.process.wait().success().json();
        Sends { sent: report["sent"].as_u64().unwrap(), refused: report["refused"].as_u64().unwrap() }
    }
}

/// What a book says of scans.
#[derive(Debug, Default)]
struct Tally {
    recorded: u64,
    refused: u64,
    lost: u64,
}

impl Tally {
    /// Also checks that each flow began, opened and closed once, with its byte and its program.
    fn of(book: &Path) -> Self {
        let (mut tally, mut steps) = (Self::default(), [(); 3].map(|()| HashSet::new()));
        let report = read(book, &ReadOptions::default(), |entry| {
            let Some(event) = entry.event() else { return ControlFlow::Continue(()) };
            let step = match event.kind {
                "connection.attempt" => Some((0, "python3")),
                "connection.open" => Some((1, "local_port")),
                "connection.close" => Some((2, r#""bytes_up":1,"#)),
                _ => None,
            };
            if let Some((step, telling)) = step {
                assert!(steps[step].insert(event.conn), "twice: {}", event.json);
                assert!(event.fields.contains(telling), "no {telling} in {}", event.json);
            } else if event.kind == "overflow.refused" {
                tally.refused +=
                    serde_json::from_str::<Value>(event.fields).unwrap()["count"].as_u64().unwrap();
            }
            ControlFlow::Continue(())
        });
        let [began, opened, closed] = steps;
        assert!(
            began == opened && began == closed,
            "{} began, {} opened, {} closed",
            began.len(),
            opened.len(),
            closed.len()
        );
        Self { recorded: began.len() as u64, lost: report.unwrap().lost, ..tally }
    }

    /// Every flow that was sent is recorded, and every other was refused and counted.
    #[track_caller]
    fn assert_exact(book: &Path, sends: &Sends) {
        let tally = Self::of(book);
        assert_eq!((tally.recorded, tally.refused, tally.lost), (sends.sent, sends.refused, 0));
    }
}

#[track_caller]
fn assert_intact(sandbox: &Sandbox) -> Outcome {
    sandbox.vpnw().arg("verify").arg(sandbox.book()).run().success().stdout_has("intact")
}

fn gap_causes(sandbox: &Sandbox) -> Vec<String> {
    let events = sandbox.events();
    of_type(&events, "gap").iter().map(|gap| gap["fields"]["cause"].as_str().unwrap().to_owned()).collect()
}

/// A copy of the daemon with other probes: the same object, but for one piece of text.
fn daemon_with(sandbox: &Sandbox, text: &str, replacement: &str) -> PathBuf {
    let mut bytes = fs::read(program("vpnw-ledgerd")).unwrap();
    for at in memchr::memmem::find_iter(&bytes, text).collect::<Vec<_>>() {
        bytes[at..][..text.len()].copy_from_slice(replacement.as_bytes());
    }
    // Written by another process: a child that this one forked meanwhile would keep the file busy.
    sandbox.command("sh").args(["-ec", "cat >patched; chmod +x patched"]).run_with_input(bytes).success();
    sandbox.path("patched")
}

fn seeded() -> fastrand::Rng {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    fastrand::Rng::with_seed(seed)
}
