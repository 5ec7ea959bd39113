//! The door without a recorder.

use std::fs;
use std::io::Write;
use std::ops::ControlFlow;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ledger_core::Position;
use ledger_core::door::{Book, Caller, IDS_MAX, Intake, ROW, Reply};
use ledger_core::read::{Progress, Start};
use ledger_core::redact::Rules;
use ledger_core::store::{BookOptions, Keys, Options, Trace};
use ledger_tests::{CommandExt, events};
use serde_json::json;

use super::{Desk, assert_refuses_bad_lines, decision, lines, row, stored, with};

fn segments(book: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(book).unwrap().map(|file| file.unwrap().path());
    let mut segments: Vec<_> = files.filter(|file| file.to_string_lossy().contains(".ledger")).collect();
    segments.sort();
    segments
}

fn open(desk: &Desk, limits: BookOptions) -> Book {
    Book::open(desk.book(), Options { trace: Trace::Off, ..Options::new(Keys::Unsigned) }, limits).unwrap()
}

#[test]
fn a_row_is_stored_as_given_under_its_receipt() {
    let desk = Desk::new();
    let data = r#"{"z":12345678901234567890123,"a":[1.10,-0,1E+400]}"#;
    let given = format!(r#"{{"who":"payer","what":"gap","agent":"a1","run":7,"data":{data}}}"#);
    let appended = desk.writer("append").run_with_input(given).success();
    let receipt = appended.json();
    let ledger = fs::read_to_string(&segments(&desk.book())[0]).unwrap();
    let line = ledger.lines().find(|line| line.starts_with(&format!(r#"{{"n":{},"#, receipt["n"]))).unwrap();
    let envelope = format!(r#""type":"member.row","run":{},"pid":{},"#, receipt["run"], appended.pid);
    let fields = format!(
        r#"{{"who":"payer","what":"gap","agent":"a1","run":"7","data":{data},"caller":{{"via":"book""#
    );
    for part in [envelope, fields, receipt["h"].to_string()] {
        assert!(line.contains(&part), "no {part} in {line}");
    }
    assert!(!ledger.contains(r#""probes""#));
    desk.read("verify").arg("--complete").run().success().stdout_has("vouched for by: key");
}

#[test]
fn bad_lines_harm_no_other() {
    let desk = Desk::new();
    assert_refuses_bad_lines(&mut desk.writer("append"));
    assert_eq!(stored(desk.book()).len(), 1 + super::bad_lines().len());
    desk.write("append", &[decision("w", 1)]).code(1).stderr_has("unknown key");
    desk.write("decide", &[row(1)]).code(1).stderr_has("unknown key");
}

#[test]
fn lines_at_the_limits_are_taken_however_they_are_saved_or_cut() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let (mut rng, desk) = (fastrand::Rng::with_seed(seed), Desk::new());
    let longest = |extra: usize| {
        format!(r#"{{"who":"a","what":"b","data":"{}"}}"#, " ".repeat((256 << 10) - 32 + extra))
    };
    let deepest = format!(r#"{{"who":"a","what":"b","data":{}{}}}"#, "[".repeat(63), "]".repeat(63));
    let input = format!("\u{feff}{}\r\n\r\n  \n{}\n{deepest}\r\n{}", longest(0), longest(1), row(1));
    let mut book = open(&desk, BookOptions::default());
    for _ in 0..10 {
        let (mut intake, mut taken, mut rest) =
            (Intake::new(&Caller::this_process(), None), Vec::new(), input.as_bytes());
        while !rest.is_empty() {
            let most = rng.choice([2, 100, 300_000]).unwrap();
            intake.push(rest.split_off(..rng.usize(..=most).min(rest.len())).unwrap());
            taken.extend(intake.take(rng.usize(1..3), &Rules::default()));
        }
        intake.finish();
        taken.extend(intake.take(usize::MAX, &Rules::default()));
        let refused = |reply: Reply| if let Reply::Refused(refusal) = reply { refusal.line } else { None };
        assert_eq!(
            book.append_lines(taken).into_iter().map(refused).collect::<Vec<_>>(),
            [None, Some(4), None, None]
        );
    }
}

#[test]
fn an_id_gives_its_first_receipt_and_never_hides_other_content() {
    let desk = Desk::new();
    let data = |text: &str| format!(r#"{{"id":"x","what":"b","who":"a","data":{text}}}"#);
    let first = desk.writer("append").run_with_input(data(r#"{"a":1,"b":2}"#)).success().json();
    desk.write("append", &[row("between")]).success();
    let again = desk.writer("append").run_with_input(data(r#"{ "b":2, "a":1 }"#)).success();
    assert_eq!(again.json(), first);
    let other = desk.writer("append").run_with_input(data("3")).code(1).stderr_has("other content").json();
    assert_eq!((&other["first"], other.get("h")), (&first, None));
    let anothers =
        desk.write("append", &[with(row("x"), "who", "b"), row("y"), row("y")]).success().json_lines();
    assert!(anothers[0] != first && anothers[1] == anothers[2]);
    assert_eq!(stored(desk.book()).len(), 4);
}

#[test]
fn ids_and_links_outlast_a_lost_damaged_or_stale_cache() {
    let desk = Desk::new();
    let (cache, record) = (desk.book().join("door.state"), with(decision("w", 0), "id", "d"));
    let first = desk.write("decide", std::slice::from_ref(&record)).success().json();
    let mut last = desk.write("decide", &[decision("w", 1)]).success().json();
    let stale = fs::read(&cache).unwrap();
    let damaged = stale.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == 80)).collect();
    for replacement in [None, Some(damaged), Some(stale)] {
        replacement.map_or_else(|| fs::remove_file(&cache), |bytes| fs::write(&cache, bytes)).unwrap();
        let replies = desk.write("decide", &[record.clone(), decision("w", 2)]).success().json_lines();
        assert_eq!(replies[0], first);
        assert_eq!(stored(desk.book()).last().unwrap()["prev_hash"], last["h"]);
        last = replies[1].clone();
    }
    desk.read("verify").run().success().stdout_has("decisions: 5 in 1 vault");
}

#[test]
fn ids_and_links_outlast_retention() {
    let (desk, rules) = (Desk::new(), Rules::default());
    let limits = BookOptions { segment_bytes: 1, keep_bytes: Some(1), ..BookOptions::default() };
    let record = lines(&[with(decision("w", 0), "id", "d")]);
    let mut book = open(&desk, limits);
    let first = book.append(record.as_bytes(), &rules);
    (0..5).for_each(|id| drop(book.append(lines(&[row(id)]).as_bytes(), &rules)));
    book.end().unwrap();
    assert!(stored(desk.book()).iter().all(|fields| fields["chain"].is_null()));

    let mut book = open(&desk, limits);
    assert_eq!(book.append(record.as_bytes(), &rules), first);
    book.append(lines(&[decision("w", 1)]).as_bytes(), &rules);
    book.end().unwrap();
    assert_eq!(stored(desk.book()).last().unwrap()["prev_hash"], json!(first[0])["h"]);
    desk.read("verify").arg("--unsigned").run().success().stdout_has("removed: ");
}

#[test]
fn a_flood_of_ids_crowds_out_only_its_own() {
    let (desk, rules) = (Desk::new(), Rules::default());
    let send = |book: &mut Book, uid, ids: std::ops::Range<usize>| {
        let mut intake = Intake::new(&Caller { uid: Some(uid), ..Caller::this_process() }, None);
        ids.for_each(|id| intake.push(format!("{{\"who\":\"a\",\"what\":\"b\",\"id\":{id}}}\n").as_bytes()));
        book.append_lines(intake.take(usize::MAX, &rules))
    };
    let mut book = open(&desk, BookOptions::default());
    let (quiet, flood) = (send(&mut book, 1, 0..1), send(&mut book, 2, 0..IDS_MAX + 1000));
    assert_ne!(quiet[0], flood[0]);
    book.end().unwrap();

    let mut book = open(&desk, BookOptions::default());
    assert_eq!(send(&mut book, 1, 0..1), quiet);
    assert_eq!(send(&mut book, 2, 1001..1002)[0], flood[1001]);
    assert_ne!(send(&mut book, 2, 0..1)[0], flood[0]);
}

#[test]
fn a_subscriber_gets_every_row_in_order_from_any_entry() {
    let (desk, rules) = (Desk::new(), Rules::default());
    let mut book = open(&desk, BookOptions { segment_bytes: 4096, ..BookOptions::default() });
    let live = book.subscribe(Start::Now).unwrap();
    let place = |reply| match reply {
        Reply::Sealed(receipt) => Position { run: receipt.run, n: receipt.n },
        refused => panic!("{refused:?}"),
    };
    let places: Vec<_> =
        (0..40).flat_map(|id| book.append(lines(&[row(id)]).as_bytes(), &rules)).map(place).collect();
    let resumed = places.iter().map(|&at| book.subscribe(Start::After(at)).unwrap());
    for (skipped, mut follower) in [live].into_iter().chain(resumed).enumerate() {
        let mut seen = Vec::new();
        let mut note = |entry: ledger_core::read::Entry| {
            seen.extend(entry.event().filter(|event| event.kind == ROW).map(|_| entry.position()));
            ControlFlow::Continue(())
        };
        while follower.poll(&mut note).unwrap() == Progress::More {}
        assert_eq!(seen, places[skipped..]);
    }
    assert!(places[0].run != places[39].run && book.verify_chain().unwrap().is_ok());
}

#[test]
fn the_writer_holds_the_lease_and_ends_its_segment_when_stopped() {
    let desk = Desk::new();
    let mut writer = desk.writer("append").start();
    writer.stdin().write_all(lines(&[row(1)]).as_bytes()).unwrap();
    writer.wait_for_stdout(r#""h":"#);
    desk.write("append", &[row(2)]).code(2).one_line_error("LeaseHeldError");
    writer.stop();
    desk.read("verify").arg("--complete").run().success();
    assert_eq!(events(desk.book()).last().unwrap()["type"], "run.end");
}

#[test]
fn a_group_that_may_read_the_book_may_read_the_new_segment() {
    let desk = Desk::new();
    desk.write("append", &[row(1)]).success();
    let mode = || segments(&desk.book()).last().unwrap().metadata().unwrap().mode() & 0o777;
    assert_eq!(mode(), 0o600);
    fs::set_permissions(&segments(&desk.book())[0], fs::Permissions::from_mode(0o640)).unwrap();
    desk.write("append", &[row(2)]).success();
    assert_eq!(mode(), 0o640);
}

#[test]
fn a_wrong_call_makes_nothing() {
    let desk = Desk::new();
    desk.writer("append").arg("missing.jsonl").run().code(2).one_line_error("cannot read missing.jsonl");
    assert!(!desk.book().exists());
    ledger_tests::vpnw(desk.0.path()).arg("append").run().code(2).one_line_error("--book");
}
