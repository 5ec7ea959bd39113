//! Questions about a time in which no recorder kept the book.

use jiff::{SignedDuration, Timestamp};
use ledger_core::store::{BookOptions, Options};
use ledger_core::{Event, LedgerStore};
use ledger_tests::{CommandExt, need, sandbox};
use serde_json::{Value, json};

use crate::query_ledger::query;
use crate::query_serve::Served;
use crate::verify_fixture::Machine;

fn as_recorder(machine: &Machine) -> Options {
    let mut options = machine.options();
    options.start.insert("probes".into(), json!("0000000000000001"));
    options
}

fn recorder(machine: &Machine) -> LedgerStore {
    LedgerStore::open_book(machine.path("book"), as_recorder(machine), BookOptions::default()).unwrap().0
}

fn in_hours(hours: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(hours)
}

/// Which ends each gap has, as `[from, to]`.
fn gaps(machine: &Machine, path: &str, times: &str) -> Vec<[bool; 2]> {
    let line = format!("where --json {times}");
    let answer = query(&machine.path(""), &machine.path(path), &line).run().success().json();
    let gaps = answer["gaps"].as_array().unwrap();
    assert_eq!(answer["complete"], gaps.is_empty());
    assert!(gaps.iter().all(|gap| gap["cause"] == "no-recorder"));
    gaps.iter().map(|gap| ["from", "to"].map(|end| gap[end] != Value::Null)).collect()
}

const BEFORE: [bool; 2] = [false, true];
const AFTER: [bool; 2] = [true, false];

#[test]
fn the_time_before_the_first_recorder_and_after_the_last_is_a_gap() {
    let machine = Machine::new();
    let gaps = |times: &str| gaps(&machine, "book", times);
    machine.book(1);
    assert_eq!(gaps("--since 1h"), [[false, false]]);
    let (before, mut store, during) = (Timestamp::now(), recorder(&machine), Timestamp::now());
    store.sync().unwrap();
    assert!(gaps(&format!("--since {during}")).is_empty());
    assert_eq!(gaps(&format!("--since {before}")), [BEFORE]);
    store.end(None).unwrap();

    let check = || {
        for times in
            [String::new(), format!("--until {during}"), format!("--since {during} --until {during}")]
        {
            assert!(gaps(&times).is_empty(), "{times}");
        }
        for times in [format!("--since {during}"), "--since now".into(), format!("--until {}", in_hours(1))] {
            assert_eq!(gaps(&times), [AFTER], "{times}");
        }
        assert_eq!(gaps(&format!("--until {before}")), [BEFORE]);
        assert_eq!(gaps("--since 1h"), [BEFORE, AFTER]);
    };
    check();
    // Members who write by themselves record no flows.
    let mut members = machine.open_book(BookOptions::default());
    members.sync().unwrap();
    check();
    members.end(None).unwrap();
    check();
}

#[test]
fn recorders_are_found_in_segments_outside_the_time_asked_about() {
    let machine = Machine::new();
    recorder(&machine).end(None).unwrap();
    machine.book(6);
    assert_eq!(gaps(&machine, "book", &format!("--since {}", in_hours(1))), [AFTER]);

    let mut store = recorder(&machine);
    store
        .append(&Event { ts: in_hours(3).to_string().parse().unwrap(), ..Event::now("heartbeat", json!({})) })
        .unwrap();
    store.end(None).unwrap();
    assert!(gaps(&machine, "book", &format!("--since {} --until {}", in_hours(1), in_hours(2))).is_empty());
}

#[test]
fn a_single_run_lacks_nothing_on_either_side() {
    let machine = Machine::new();
    machine.ledger("run.ledger", as_recorder(&machine));
    assert!(gaps(&machine, "run.ledger", &format!("--since 1h --until {}", in_hours(1))).is_empty());
}

#[test]
fn every_command_states_the_gap_after_a_stop() {
    need!("curl");
    let machine = Machine::new();
    let command = |line: &str| query(&machine.path(""), &machine.path("book"), line);
    let mut store = recorder(&machine);
    store.sync().unwrap();
    let served = Served::start(command("serve"));
    assert_eq!(served.get("/api/where?since=now")["complete"], true);
    store.end(None).unwrap();
    served.get("/api/verify");
    assert_eq!(served.get("/api/where?since=now")["complete"], false);
    let words = "no recorder has written since";
    assert!(served.get("/api/page?since=now").to_string().contains(words));
    command("where --since now").run().success().stdout_has(words);
    command("log --since now").run().success().stderr_has(words);
    command("report --since now -o -").run().success().stdout_has(words);
}

#[test]
fn a_real_recorder_covers_the_present_only_while_it_runs() {
    let sandbox = sandbox!();
    let is_complete = |options: &[&str]| {
        sandbox.vpnw().args(["where", "--json"]).args(options).run().success().json()["complete"] == true
    };
    let daemon = sandbox.daemon(&[]);
    assert!(is_complete(&["--since", "now"]));
    daemon.stop().success();
    assert!(!is_complete(&["--since", "now"]));
    sandbox.vpnw().args(["append", "--book", "book"]).run_with_input(b"").success();
    assert!(!is_complete(&["--since", "now"]) && is_complete(&[]));
}
