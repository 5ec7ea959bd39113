//! What a chain on one machine cannot show, and a sink does.

use std::fs;

use ledger_tests::{CommandExt, sandbox};

use super::Shipper;
use super::servers::Minio;

#[track_caller]
fn only_the_sink_shows(shipper: &Shipper, what: &str) {
    // Root deletes the trace too.
    let files = crate::verify_fixture::files_in(&shipper.book());
    files
        .iter()
        .filter(|file| file.to_string_lossy().contains("trace"))
        .for_each(|file| fs::remove_file(file).unwrap());
    assert!(!shipper.machine.verify("book", &[]).stdout.starts_with("CHANGED"));
    assert!(shipper.verify().code(1).stdout_has(what).stdout.starts_with("CHANGED"));
    shipper.once().code(1).stderr_has("ALARM");
}

fn each_tampering_is_a_change(shipper: &Shipper) {
    shipper.record(5);
    let kept_line = shipper.machine.key();
    shipper.back_up("older");
    shipper.record(5);
    shipper.once().success();
    shipper.record(5);
    shipper.once().success();
    shipper.back_up("true");
    shipper.verify().success().stdout_has(&format!("vouched for by: sink {}", shipper.url));

    let last = shipper.machine.segments().pop().unwrap();
    crate::verify_fixture::edit_lines(&last, |lines| lines.truncate(5));
    only_the_sink_shows(shipper, "cut off");
    fs::remove_file(last).unwrap();
    only_the_sink_shows(shipper, "cut off");

    shipper.restore("older");
    only_the_sink_shows(shipper, "older copy restored");
    shipper.record(50);
    only_the_sink_shows(shipper, "rewritten");

    fs::remove_dir_all(shipper.book()).unwrap();
    shipper.record(50);
    only_the_sink_shows(shipper, "replaced");
    shipper.machine.verify("book", &["--key", &kept_line]).code(1).stdout_has("CHANGED");

    // No refused shipping has left anything that speaks against the true book.
    shipper.restore("true");
    shipper.verify().success();
    shipper.once().success();
    shipper.verify_archive().success().stdout_has("segments 1 to 3");
}

#[test]
fn against_a_folder() {
    each_tampering_is_a_change(&Shipper::to_folder());
}

#[test]
fn against_s3() {
    let sandbox = sandbox!();
    let Some(minio) = Minio::start(&sandbox) else { return };
    each_tampering_is_a_change(&minio.shipper("s3://locked/a b+c/é"));
}

#[test]
fn a_new_key_and_a_new_book_are_not_intact_against_the_old_sink() {
    let shipper = Shipper::to_folder();
    shipper.record(5);
    shipper.once().success();
    let files = super::files_below(&shipper.machine.path("sink/books"));
    let old_checkpoint = files.iter().find(|file| file.to_string_lossy().contains("checkpoints")).unwrap();
    ["book", "state"].iter().for_each(|folder| fs::remove_dir_all(shipper.machine.path(folder)).unwrap());
    shipper.record(5);
    shipper.once().success();
    shipper.verify().code(2).stdout_has("--book");
    fs::remove_file(old_checkpoint).and_then(|()| fs::write(old_checkpoint, "junk")).unwrap();
    shipper.verify().code(2).stdout_has("--book");

    // A machine that was honestly installed anew looks the same, so its owner says which book is meant.
    let id = ledger_core::read::shelf(&shipper.book()).unwrap()[0].run;
    shipper.vpnw().args(["verify", "book", "--sink", &shipper.url, "--book", id.as_str()]).run().success();
}

#[test]
fn a_book_swapped_under_a_running_shipper_raises_the_alarm() {
    let shipper = Shipper::to_folder();
    shipper.record(5);
    shipper.back_up("older");
    shipper.record(5);
    let running = shipper.follow();
    shipper.wait_for_checkpoint();
    shipper.restore("older");
    running.wait().code(1).stderr_has("ALARM");
}
