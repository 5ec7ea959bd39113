//! Ledgers with chosen events, for the tests of the queries.

use std::path::{Path, PathBuf};
use std::process::Command;

use ledger_core::Event;
use ledger_core::store::{BookOptions, Keys, LedgerStore, Options};
use ledger_tests::{CommandExt, Outcome, vpnw};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Later than the store's own events, which carry the real time.
pub const DAY: &str = "2100-01-01";

/// A book that is being written.
pub struct Book {
    dir: TempDir,
    store: Option<LedgerStore>,
    time: String,
}

impl Book {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut options = Options::new(Keys::Unsigned);
        options.start.insert("unseen".into(), json!(["Bytes on packet sockets are not counted."]));
        options.start.insert("probes".into(), json!("0000000000000001"));
        options.start.insert("policy".into(), json!({"name": "builder"}));
        let (store, _) =
            LedgerStore::open_book(dir.path().join("book"), options, BookOptions::default()).unwrap();
        Self { dir, store: Some(store), time: "10:00:00".into() }
    }

    pub fn store(&mut self) -> &mut LedgerStore {
        self.store.as_mut().expect("the book has not ended")
    }

    /// Sets the time of day of the events that follow.
    pub fn at(&mut self, time: &str) -> &mut Self {
        self.time = time.into();
        self
    }

    /// A `pid` or `conn` of 0 is left out.
    pub fn add(&mut self, kind: &str, pid: u32, conn: u64, fields: Value) -> &mut Self {
        let ts = format!("{DAY}T{}Z", self.time).parse().unwrap();
        let (pid, conn) = ((pid > 0).then_some(pid), (conn > 0).then_some(conn));
        self.store().append(&Event { ts, kind, pid, conn, fields }).unwrap();
        self
    }

    pub fn process(&mut self, pid: u32, exe: &str, unit: &str) -> &mut Self {
        self.add("process.start", pid, 0, json!({"proc": format!("{pid}-1-1"), "exe": exe, "unit": unit}))
    }

    /// Begins a flow, by TCP to port 443 unless `fields` say otherwise.
    pub fn attempt(&mut self, pid: u32, conn: u64, fields: Value) -> &mut Self {
        let mut all = json!({"proto": "tcp", "port": 443, "netns": 1, "proc": format!("{pid}-1-1")});
        all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.add("connection.attempt", pid, conn, all)
    }

    pub fn name(&mut self, conn: u64, source: &str, host: &str) -> &mut Self {
        self.add("connection.name", 0, conn, json!({"source": source, "host": host}))
    }

    pub fn totals(&mut self, conn: u64, up: u64) -> &mut Self {
        self.add("connection.totals", 0, conn, json!({"bytes_up": up, "bytes_down": 0}))
    }

    pub fn close(&mut self, conn: u64, up: u64) -> &mut Self {
        self.add("connection.close", 0, conn, json!({"bytes_up": up, "bytes_down": 1}))
    }

    pub fn sync(&mut self) -> &mut Self {
        self.store().sync().unwrap();
        self
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("book")
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        let files = self.path().read_dir().unwrap().map(|file| file.unwrap().path());
        let mut segments: Vec<_> = files.filter(|file| file.extension() == Some("ledger".as_ref())).collect();
        segments.sort();
        segments
    }

    pub fn rotate(&mut self) -> &mut Self {
        self.sync().store().rotate().unwrap();
        self
    }

    /// Ends the book, and gives its last segment.
    pub fn end(&mut self) -> PathBuf {
        self.store.take().unwrap().end(None).unwrap().path
    }

    /// `vpnw` on this book. `line` is a subcommand and its options; a `_` in it stands for a space.
    pub fn command(&self, line: &str) -> Command {
        query(self.dir.path(), &self.path(), line)
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.command(line).run()
    }

    /// The values of these keys in each row of `where --json`.
    pub fn rows(&self, options: &str, keys: &[&str]) -> Value {
        rows(&self.run(&format!("where --json {options}")).success().json(), keys)
    }
}

pub fn query(home: &Path, ledger: &Path, line: &str) -> Command {
    let mut command = vpnw(home);
    command.args(line.split_whitespace().map(|word| word.replace('_', " "))).arg(ledger);
    command.env("TZ", "UTC").env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE");
    command
}

pub fn rows(answer: &Value, keys: &[&str]) -> Value {
    let pick = |row: &Value| match keys {
        [key] => row[key].clone(),
        _ => keys.iter().map(|key| row[key].clone()).collect(),
    };
    answer["destinations"].as_array().unwrap().iter().map(pick).collect()
}
