//! Shipping to MinIO: locks, versions, markers, pages and outages.

use ledger_core::tree::Checkpoint;
use ledger_tests::{CommandExt, sandbox};

use super::servers::{Minio, S3_ENDPOINT};
use crate::verify_fixture::fill;

#[test]
fn what_is_shipped_is_locked_and_neither_markers_nor_new_versions_hide_it() {
    let sandbox = sandbox!();
    let Some(minio) = Minio::start(&sandbox) else { return };
    let shipper = minio.shipper("s3://locked");
    shipper.record(5);
    shipper.back_up("older");
    shipper.record(5);
    shipper.once().success().stderr_has("locking each object for 90 days");
    shipper.once().success();
    assert!(!shipper.verify().success().stdout.contains("can be deleted"));
    let everything = minio.versions("");
    assert_eq!(everything.len(), 6, "a claim, a checkpoint, two segments and their index: {everything:?}");
    for (path, id) in &everything {
        assert_eq!(minio.call("DELETE", &format!("{path}?versionId={id}"), &[]).0, 400, "{path}");
    }

    for (path, _) in &everything {
        assert_eq!(minio.call("DELETE", path, &[]).0, 204);
    }
    shipper.verify().success().stdout_has("delete markers hide 1 checkpoints");
    shipper
        .verify_archive()
        .success()
        .stdout_has("segments 1 to 2")
        .stdout_has("a delete marker hides segments/");
    shipper.once().code(1).stderr_has("ALARM");

    for (path, _) in [&minio.versions("/checkpoints/")[0], &minio.versions(".zst")[0]] {
        assert_eq!(minio.call("PUT", path, &["--data", "junk"]).0, 200);
    }
    shipper.verify_archive().code(1).stdout_has("it was overwritten");
    shipper.restore("older");
    shipper.verify().code(1).stdout_has("CHANGED");

    assert_eq!(minio.call("PUT", "plain", &[]).0, 200);
    let unlocked = minio.shipper("s3://plain");
    unlocked.record(1);
    unlocked
        .ship()
        .args(["--once", "--lock-days", "1"])
        .run()
        .code(2)
        .stderr_has("needs a bucket with Object Lock");
    unlocked.once().success().stderr_has("the bucket has no Object Lock");
    unlocked.verify().success().stdout_has("the newest checkpoint can be deleted");
}

#[test]
fn it_carries_on_after_the_server_is_killed() {
    let sandbox = sandbox!();
    let Some(minio) = Minio::start(&sandbox) else { return };
    let shipper = minio.shipper("s3://locked/fleet");
    let mut store = shipper.open_book();
    fill(&mut store, 1);
    let mut running = shipper.follow();
    shipper.wait_for_checkpoint();

    minio.process.kill();
    fill(&mut store, 2);
    store.upkeep().unwrap().run().unwrap();
    running.wait_for_stderr("cannot ship segments");
    shipper.verify().code(2).stdout_has("cannot reach http://127.0.0.1:9000");
    let _minio = Minio::start(&sandbox);
    running.wait_for_stderr("shipped 0000000003");
    shipper.wait_for_checkpoint();
    running.stop().success();
    shipper.verify_archive().success().stdout_has("segments 1 to 3");
}

/// A thousand objects push the checkpoint that gives the forgery away to the second page of the listing.
#[test]
fn checkpoints_past_the_first_page_are_compared() {
    let sandbox = sandbox!();
    let Some(minio) = Minio::start(&sandbox) else { return };
    let shipper = minio.shipper("s3://locked");
    shipper.record(1);
    shipper.back_up("older");
    shipper.record(1);
    shipper.once().success();
    shipper.restore("older");

    let true_key = &minio.versions("/checkpoints/")[0].0;
    let folder = true_key.rsplit_once('/').unwrap().0;
    shipper.record(50);
    let newest = Checkpoint::latest(&shipper.book()).unwrap().unwrap();
    let junk = |size| format!("url {S3_ENDPOINT}/{folder}/{:05}-{size}-{}\n", 99_999 - size, newest.root);
    let uploads: String = (100..1100).map(junk).collect();
    sandbox.write("uploads", uploads);
    minio.call("PUT", "locked/other", &["--data", "junk", "--config", "uploads"]);
    assert!(minio.call("GET", "locked?versions=", &[]).1.contains("<IsTruncated>true"));
    shipper.verify().code(1).stdout_has("rewritten").stdout_has(true_key.trim_start_matches("locked/"));
}
