//! Sealing through the library, and reading what it sealed.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use ledger_core::layout::{State, default_trace};
use ledger_core::store::{Keys, Options};
use ledger_core::{Event, LedgerStore, RunId};
use ledger_tests::Sandbox;
use serde_json::json;
use serde_json::value::to_raw_value;

use crate::table::{compare, medians, seconds, show};

const EVENTS: u32 = 1_000_000;

/// About 250 bytes each, to 1,000 destinations: signed, synced and copied to the trace.
fn seal(sandbox: &Sandbox, path: &Path) -> f64 {
    let fields = |to: u32| {
        let (ip, exe) = (format!("127.1.{}.{}", to / 250, to % 250), "/usr/bin/python3.11");
        json!({"proto": "tcp", "ip": ip, "port": 443, "exe": exe, "bytes_up": to * 97, "bytes_down": 1730, "ms": 12})
    };
    let fields: Vec<_> = (0..1000).map(|to| to_raw_value(&fields(to)).unwrap()).collect();
    for old in [path, &default_trace(path)] {
        let _ = fs::remove_file(old);
    }
    nix::unistd::sync();
    let options = Options::new(Keys::Ring(State::new(sandbox.path("state")).keyring()));
    seconds(|| {
        let mut store = LedgerStore::create(path, RunId::random(), options).unwrap();
        let mut syncing: Option<std::thread::JoinHandle<_>> = None;
        for (conn, fields) in (1..=u64::from(EVENTS)).zip(fields.iter().cycle()) {
            store
                .append(&Event {
                    pid: Some(4242),
                    conn: Some(conn),
                    ..Event::now("connection.close", fields)
                })
                .unwrap();
            if conn % 10_000 == 0 {
                syncing.map(|job| store.finish_sync(job.join().unwrap()).unwrap());
                syncing = store.begin_sync().map(|job| std::thread::spawn(|| job.run()));
            }
        }
        syncing.map(|job| store.finish_sync(job.join().unwrap()).unwrap());
        store.end(None).unwrap();
    })
}

fn timed(command: &mut Command) -> f64 {
    seconds(|| {
        assert!(
            command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success(),
            "{command:?}"
        )
    })
}

pub fn seal_and_verify(sandbox: &Sandbox) {
    let path = sandbox.path("sealed.ledger");
    let [sealing, digest, verify_with_trace, verify, query, prove] = medians(|| {
        let sealing = seal(sandbox, &path);
        let vpnw = |command| timed(sandbox.vpnw().arg(command).arg(&path));
        let verify_with_trace = vpnw("verify");
        fs::remove_file(default_trace(&path)).unwrap();
        let digest = timed(sandbox.command("openssl").args(["dgst", "-sha256"]).arg(&path));
        let prove = timed(sandbox.vpnw().arg("prove").arg(&path).args(["--conn", "500000"]));
        [sealing, digest, verify_with_trace, vpnw("verify"), vpnw("where"), prove]
    });
    let rate = |seconds| f64::from(EVENTS) / seconds;
    show(
        "bytes in the ledger for each event",
        fs::metadata(&path).unwrap().len() as f64 / f64::from(EVENTS),
        "B",
    );
    show("vpnw prove, among them all", prove * 1000.0, "ms");
    show("openssl dgst -sha256", rate(digest), "events/s");
    for (what, seconds) in [
        ("sealing", sealing),
        ("vpnw verify", verify),
        ("vpnw verify, with its trace", verify_with_trace),
        ("vpnw where", query),
    ] {
        compare(what, rate(seconds), "events/s", ("openssl", rate(digest)));
    }
}
