//! Root gets in the way of the probes.

use std::fs;
use std::path::PathBuf;

use ledger_core::Timestamp;
use ledger_tests::{CommandExt, Outcome, Sandbox, need, sandbox};
use serde_json::Value;

use super::{Scan, Tally, assert_intact, daemon_with, gap_causes};

fn only_child(folder: PathBuf) -> PathBuf {
    let mut children =
        fs::read_dir(folder).unwrap().flatten().filter(|entry| entry.file_type().unwrap().is_dir());
    children.next().unwrap().path()
}

fn pins(sandbox: &Sandbox) -> PathBuf {
    only_child(sandbox.path("run/bpf/vpnw"))
}

fn detach_egress(sandbox: &Sandbox) {
    let link = only_child(pins(sandbox)).join("egress");
    sandbox.command("bpftool").args(["link", "detach", "pinned"]).arg(link).run().success();
}

fn update(sandbox: &Sandbox, map: &str, key: &[u8], value: &[u8]) -> Outcome {
    let words = |bytes: &[u8]| bytes.iter().map(u8::to_string).collect::<Vec<_>>();
    let mut bpftool = sandbox.command("bpftool");
    bpftool.args(["map", "update", "pinned"]).arg(pins(sandbox).join(map));
    bpftool.arg("key").args(words(key)).arg("value").args(words(value)).run()
}

#[track_caller]
fn assert_covers(gap: &Value, moment: Timestamp) {
    let time = |end: &str| gap["fields"][end].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert!(time("from") <= moment && moment <= time("to"), "{gap} misses {moment}");
}

#[test]
fn a_detached_program_is_a_gap_and_is_attached_again() {
    need!("bpftool");
    let sandbox = sandbox!();
    let daemon = sandbox.daemon(&[]);
    daemon.signal(nix::sys::signal::SIGSTOP);
    detach_egress(&sandbox);
    let blind = Timestamp::now();
    daemon.signal(nix::sys::signal::SIGCONT);
    assert_covers(&sandbox.wait_for_event("gap", |gap| gap["fields"]["cause"] == "probe-detached"), blind);
    let sends = Scan::flat_out(&sandbox, 10).finish();
    daemon.stop().success();
    Tally::assert_exact(&sandbox.book(), &sends);
    assert_intact(&sandbox).stdout_has("probe-detached");
    sandbox.vpnw().arg("where").arg(sandbox.book()).run().success().stdout_has("probe-detached");
}

#[test]
fn a_program_detached_while_no_recorder_ran_is_a_gap() {
    need!("bpftool");
    let sandbox = sandbox!();
    sandbox.daemon(&[]).kill();
    detach_egress(&sandbox);
    let blind = Timestamp::now();
    let daemon = sandbox.daemon(&[]);
    let sends = Scan::flat_out(&sandbox, 10).finish();
    daemon.stop().success();
    assert_covers(&sandbox.wait_for_event("gap", |gap| gap["fields"]["cause"] == "probe-detached"), blind);
    Tally::assert_exact(&sandbox.book(), &sends);
}

#[test]
fn a_gap_that_a_recorder_mended_and_could_not_seal_is_sealed_by_the_next() {
    need!("bpftool");
    let sandbox = sandbox!();
    sandbox.daemon(&[]).kill();
    detach_egress(&sandbox);
    let blind = Timestamp::now();
    // It attaches the probe again, and then finds that it cannot write.
    let unwritable = sandbox.write("file", "").join("book");
    sandbox.ledgerd().arg("--cgroup").arg(sandbox.cgroup()).arg("--book").arg(unwritable).run().code(1);
    sandbox.ledgerd().arg("--attached").arg("--cgroup").arg(sandbox.cgroup()).run().success();
    sandbox.daemon(&[]).stop().success();
    assert_covers(&sandbox.wait_for_event("gap", |gap| gap["fields"]["cause"] == "probe-detached"), blind);
}

#[test]
fn the_flow_table_cannot_be_edited_and_edited_settings_are_a_gap() {
    need!("bpftool");
    let sandbox = sandbox!();
    let daemon = sandbox.daemon(&[]);
    update(&sandbox, "FLOWS", &[0; 32], &[0; 112]).stderr_has("not permitted");

    let dump = sandbox
        .command("bpftool")
        .args(["--json", "map", "dump", "pinned"])
        .arg(pins(&sandbox).join("STATE"))
        .run();
    let byte = |text: &Value| u8::from_str_radix(&text.as_str().unwrap()[2..], 16).unwrap();
    let mut state: Vec<_> = dump.success().json()[0]["value"].as_array().unwrap().iter().map(byte).collect();
    // The guarded cgroup's id.
    state[8] ^= 1;
    update(&sandbox, "STATE", &[0; 4], &state).success();
    sandbox.wait_for_event("gap", |_| true);
    let sends = Scan::flat_out(&sandbox, 10).finish();
    daemon.stop().success();
    assert_eq!(gap_causes(&sandbox), ["table-edited"]);
    Tally::assert_exact(&sandbox.book(), &sends);
}

#[test]
fn a_program_that_the_kernel_rejects_stops_the_start_and_leaves_nothing() {
    let sandbox = sandbox!();
    // The kernel keeps the helpers that read its memory from programs under another licence.
    let mut daemon = sandbox.command(daemon_with(&sandbox, "Dual MIT/GPL", "Dual MIT/XYZ"));
    let refused = daemon.arg("--cgroup").arg(sandbox.cgroup()).arg("--book").arg(sandbox.book()).run();
    refused
        .code(1)
        .one_line_error("the kernel refused the probe")
        .stderr_has("GPL")
        .stderr_has("vpnw doctor");
    assert!(!sandbox.book().exists());
    assert_eq!(fs::read_dir(sandbox.path("run/bpf/vpnw")).unwrap().count(), 0);
}
