//! Proofs, checkpoints and forward security.

mod checkpoints;
mod forward_security;
mod proofs;
mod standards;
mod thief;

use std::fs;
use std::path::Path;
use std::time::Instant;

use ledger_core::store::BookOptions;
use ledger_core::{Event, LedgerStore};
use ledger_tests::{CommandExt, Outcome};
use serde_json::json;

use crate::verify_fixture::Machine;

/// Seals the first events of a flow to `192.0.2.CONN`.
fn open_flow(store: &mut LedgerStore) -> u64 {
    let conn = store.take_conn();
    let fields =
        json!({"proto": "tcp", "ip": format!("192.0.2.{conn}"), "port": 443, "exe": "/usr/bin/curl"});
    store
        .append(&Event { pid: Some(42), conn: Some(conn), ..Event::now("connection.attempt", fields) })
        .unwrap();
    conn
}

fn count(store: &mut LedgerStore, conn: u64, kind: &str, bytes_up: u64) {
    let fields = json!({"bytes_up": bytes_up, "bytes_down": 7});
    store.append(&Event { conn: Some(conn), ..Event::now(kind, fields) }).unwrap();
}

fn flows(store: &mut LedgerStore, how_many: usize) {
    for _ in 0..how_many {
        let conn = open_flow(store);
        count(store, conn, "connection.close", 1000 + conn);
    }
}

/// Ticks the store on to its last deadline, which is a hand-over, and syncs.
fn pass_a_minute(store: &mut LedgerStore) {
    let mut now = Instant::now();
    while let Some(deadline) = store.tick(now) {
        now = deadline;
    }
    store.sync().unwrap();
}

/// A stopped book of three segments, each of two minutes with two flows.
fn six_minutes(machine: &Machine, limits: BookOptions) {
    let mut store = machine.open_book(limits);
    for minute in 1..=6 {
        flows(&mut store, 2);
        pass_a_minute(&mut store);
        if minute == 2 || minute == 4 {
            store.rotate().unwrap();
        }
    }
    store.end(None).unwrap();
}

#[track_caller]
fn prove(machine: &Machine, path: impl AsRef<Path>, subject: &[&str]) -> Outcome {
    machine.vpnw().arg("prove").arg(path.as_ref()).args(subject).run()
}

/// Checks a proof on a machine that has nothing but the key.
#[track_caller]
fn check(proof: &str, key: &str, more: &[&str]) -> Outcome {
    let auditor = Machine::new();
    fs::write(auditor.path("a.tlog-proof"), proof).unwrap();
    auditor.vpnw().args(["check-proof", "a.tlog-proof", "--key", key]).args(more).run()
}
