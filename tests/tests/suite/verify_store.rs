//! The store and the follower on the real file system.

use std::fs;
use std::ops::ControlFlow;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use ledger_core::line::LINE_BYTES_MAX;
use ledger_core::read::{FollowError, Follower, Progress, Start, Verdict};
use ledger_core::store::{Access, BookOptions, Ending, Options, StoreError, Trace};
use ledger_core::{Event, LedgerStore, RunId};
use serde_json::json;

use crate::verify_fixture::{Machine, edit_lines, files_in, fill, name, send};

/// The `conn` of each entry that is there to be had, and why there are no more.
fn drain(follower: &mut Follower) -> (Vec<u64>, Result<Progress, FollowError>) {
    let mut conns = Vec::new();
    loop {
        // Breaking at each entry must lose none.
        let progress = follower.poll(|entry| {
            conns.extend(entry.event().unwrap().conn);
            ControlFlow::Break(())
        });
        if !matches!(progress, Ok(Progress::More)) {
            return (conns, progress);
        }
    }
}

fn so_far(follower: &mut Follower) -> Vec<u64> {
    let (conns, progress) = drain(follower);
    assert_eq!(progress.unwrap(), Progress::Idle);
    conns
}

#[test]
fn a_follower_gets_each_durable_entry_once_across_rotation_archiving_and_crashes() {
    let machine = Machine::new();
    let follow = |start| Follower::open(machine.path("book"), start).unwrap();
    let mut store = machine.open_book(BookOptions::default());
    let mut follower = follow(Start::Beginning);
    send(&mut store, 2);
    store.write().unwrap();
    assert_eq!(so_far(&mut follower), [0; 0]);
    assert!(!fs::read_to_string(machine.path("book/trace.jsonl")).unwrap().contains("connection.attempt"));
    store.sync().unwrap();
    assert_eq!(so_far(&mut follower), [1, 2]);
    let (position, from_now) = (follower.position(), follow(Start::Now));

    fill(&mut store, 2);
    store.upkeep().unwrap().run().unwrap();
    send(&mut store, 1);
    store.write().unwrap();
    drop(store);
    machine.book(1);
    for mut follower in [follower, from_now, follow(Start::After(position))] {
        assert_eq!(so_far(&mut follower), (3..=18).collect::<Vec<_>>());
    }
}

#[test]
fn a_follower_of_one_ledger_tells_its_end_from_a_crash_and_an_edit() {
    let machine = Machine::new();
    let (path, _) = machine.ledger("a.ledger", machine.options());
    let follow = || drain(&mut Follower::open(&path, Start::Beginning).unwrap());
    assert!(matches!(follow(), (conns, Ok(Progress::Ended)) if conns.len() == 5));
    edit_lines(&path, |lines| lines.truncate(9));
    assert!(matches!(follow().1, Err(FollowError::Finding { verdict: Verdict::CutShort, .. })));
    edit_lines(&path, |lines| lines[5] = lines[5].replace("443", "444"));
    assert!(
        matches!(follow(), (conns, Err(FollowError::Finding { verdict: Verdict::Changed, .. })) if conns == [1])
    );
}

#[test]
fn a_second_writer_learns_who_holds_the_lease_and_the_next_learns_what_was_left() {
    let machine = Machine::new();
    let mut options = Options { access: Access::group(nix::unistd::getegid().as_raw()), ..machine.options() };
    options.start.insert("boot_id".into(), json!("b"));
    let open = || LedgerStore::open_book(machine.path("book"), options.clone(), BookOptions::default());
    let (mut store, previous) = open().unwrap();
    assert!(previous.is_none());
    let Err(StoreError::LeaseHeld(held)) = open() else { panic!("two writers") };
    assert!(held.holder.contains(&format!("pid {}", std::process::id())), "{held}");
    let files = files_in(&machine.path("book")).into_iter().chain([machine.path("book")]);
    let modes: Vec<_> = files.map(|path| path.metadata().unwrap().permissions().mode() & 0o777).collect();
    assert_eq!(
        modes,
        [0o600, 0o640, 0o640, 0o770, 0o600, 0o640, 0o750],
        "key, segment, checkpoint, holds, lease, trace, folder"
    );

    send(&mut store, 4);
    store.write().unwrap();
    drop(store);
    let (store, Some(previous)) = open().unwrap() else { panic!("the book is not new") };
    let mut conns = Vec::new();
    previous.replay(|entry| conns.extend(entry.event().unwrap().conn)).unwrap();
    assert_eq!(
        (previous.ending, &previous.start["boot_id"], conns),
        (Ending::Torn, &json!("b"), vec![1, 2, 3, 4])
    );
    store.end(None).unwrap();
    let (store, previous) = open().unwrap();
    store.upkeep().unwrap().run().unwrap();
    let previous = previous.unwrap();
    assert_eq!((previous.ending, store.next_conn()), (Ending::Clean, 5));
    let first = previous.earlier().unwrap().unwrap();
    assert_eq!((first.ending, first.entries, &first.start["boot_id"]), (Ending::Torn, 5, &json!("b")));
    assert!(first.earlier().unwrap().is_none());
}

#[test]
fn a_ledger_that_cannot_be_made_leaves_nothing() {
    let machine = Machine::new();
    let folder = machine.copy(&[], "out");
    fs::write(folder.join("taken"), "mine").unwrap();
    let create = |file: &str, trace| {
        LedgerStore::create(folder.join(file), RunId::random(), Options { trace, ..machine.options() })
    };
    assert!(matches!(create("taken", Trace::Default), Err(StoreError::Exists(_))));
    assert!(matches!(create("absent/a", Trace::Default), Err(StoreError::Io { .. })));
    assert!(matches!(create("a", Trace::At(folder.join("absent/t"))), Err(StoreError::Io { .. })));
    assert!(matches!(create("a", Trace::At(folder.join("a"))), Err(StoreError::TraceIsLedger(_))));
    create("a", Trace::Default).unwrap().discard().unwrap();
    assert_eq!(files_in(&folder).iter().map(|path| name(path)).collect::<Vec<_>>(), ["taken"]);
    assert_eq!(fs::read_to_string(folder.join("taken")).unwrap(), "mine");
}

#[test]
fn the_longest_event_that_is_taken_can_be_read_and_a_refused_one_does_no_harm() {
    let machine = Machine::new();
    let mut store =
        LedgerStore::create(machine.path("a.ledger"), RunId::random(), machine.options()).unwrap();
    assert!(store.append(&Event::now("bad", [1])).unwrap_err().is_refusal());
    let mut fits = |bytes: usize| store.append(&Event::now("big", json!({"x": "x".repeat(bytes)}))).is_ok();
    (LINE_BYTES_MAX - 200..LINE_BYTES_MAX - 150).rev().find(|&bytes| fits(bytes)).unwrap();
    let path = store.end(None).unwrap().path;
    assert_eq!(fs::read_to_string(&path).unwrap().lines().map(str::len).max(), Some(LINE_BYTES_MAX));
    assert_eq!(machine.verify(&path, &["--json"]).success().json()["entries"], 3);
}

#[test]
fn a_failing_trace_warns_once_and_the_ledger_goes_on() {
    let machine = Machine::new();
    let options =
        Options { trace: Trace::At(machine.copy(&[], "logs").join("t.jsonl")), ..machine.options() };
    let (mut store, _) =
        LedgerStore::open_book(machine.path("book"), options, BookOptions::default()).unwrap();
    fs::remove_dir_all(machine.path("logs")).unwrap();
    fill(&mut store, 3);
    assert_eq!(store.take_warnings().len(), 1);
    machine.copy(&[], "logs");
    send(&mut store, 2);
    store.end(None).unwrap();
    machine.verify("book", &["logs/t.jsonl", "--complete"]).success().stdout_has("by: trace");
}

#[test]
fn rotation_is_due_by_size_or_age() {
    let machine = Machine::new();
    let limits = BookOptions { segment_bytes: 4000, ..BookOptions::default() };
    let mut store = machine.open_book(limits);
    assert!(!store.rotation_due(Instant::now() + limits.segment_age - Duration::from_secs(600)));
    assert!(store.rotation_due(Instant::now() + limits.segment_age));
    send(&mut store, 20);
    assert!(store.rotation_due(Instant::now()));
}

#[test]
fn a_group_that_came_later_can_read_the_whole_book_and_none_of_its_secrets() {
    use std::os::unix::fs::MetadataExt;
    let machine = Machine::new();
    machine.book(2);
    let book = machine.path("book");
    fs::write(book.join("notes.txt"), "").unwrap();
    fs::set_permissions(book.join("notes.txt"), fs::Permissions::from_mode(0o600)).unwrap();
    let group = if nix::unistd::geteuid().is_root() { 4242 } else { nix::unistd::getegid().as_raw() };
    let options = Options { access: Access::group(group), ..machine.options() };
    LedgerStore::open_book(&book, options, BookOptions::default()).unwrap().0.end(None).unwrap();
    for file in files_in(&book).iter().chain([&book]) {
        let metadata = file.metadata().unwrap();
        let closed =
            ["lease", "notes.txt", ".sealing-key."].iter().any(|start| name(file).starts_with(start));
        assert_eq!(metadata.gid() == group && metadata.mode() & 0o044 == 0o040, !closed, "{file:?}");
    }
}
