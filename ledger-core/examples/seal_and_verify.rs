//! Seals a million events of 250 bytes into a new ledger, signed and with its trace, verifies it, and
//! proves one connection.
//!
//! `cargo run --release -p ledger-core --example seal_and_verify -- NEW.ledger`

use std::error::Error;
use std::net::Ipv4Addr;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use ledger_core::key::SigningKey;
use ledger_core::read::{self, ReadOptions, Subject};
use ledger_core::store::{Keys, Options, SyncJob};
use ledger_core::{Event, LedgerStore, RunId};

const EVENTS: u32 = 1_000_000;
const EVENTS_PER_SYNC: u32 = 6000;

#[derive(serde::Serialize)]
struct Attempt {
    proto: &'static str,
    ip: Ipv4Addr,
    port: u16,
    netns: u32,
    proc: &'static str,
    exe: &'static str,
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("give the path of a new ledger")?;
    let key = SigningKey::generate();
    let checks = ReadOptions { keys: vec![key.public()], ..ReadOptions::default() };
    let mut store = LedgerStore::create(&path, RunId::random(), Options::new(Keys::Fixed(key)))?;

    // The disk is waited for on a second thread, while this one goes on sealing.
    let ((jobs, queued), (finished, results)) = (mpsc::sync_channel::<SyncJob>(0), mpsc::channel());
    thread::spawn(move || queued.iter().try_for_each(|job| finished.send(job.run()).ok()));
    let began = Instant::now();
    for index in 0..EVENTS {
        let (ip, proc, exe) = (Ipv4Addr::from(0x0a00_0000 + index), "4242-81723000000-1", "/usr/bin/python3");
        let fields = Attempt { proto: "udp", ip, port: 443, netns: 4_026_531_840, proc, exe };
        let conn = Some(store.take_conn());
        store.append(&Event { pid: Some(4242), conn, ..Event::now("connection.attempt", fields) })?;
        if index % EVENTS_PER_SYNC == 0 {
            store.begin_sync().map(|job| jobs.send(job)).transpose()?;
            results.try_iter().try_for_each(|synced| store.finish_sync(synced).map(drop))?;
        }
    }
    store.end(Some(0))?;
    println!("sealed {:.0} events/s", f64::from(EVENTS) / began.elapsed().as_secs_f64());

    for default_trace in [false, true] {
        let began = Instant::now();
        let report = read::verify(&path, &ReadOptions { default_trace, ..checks.clone() })?;
        let rate = report.entries as f64 / began.elapsed().as_secs_f64();
        println!("{}: {rate:.0} events/s, trace compared: {default_trace}", report.verdict);
    }

    let began = Instant::now();
    let proof = read::prove(&path, Subject::Conn((EVENTS / 2).into()))?[0].to_string();
    println!("proved in {:.0?}: {} bytes", began.elapsed(), proof.len());
    Ok(())
}
