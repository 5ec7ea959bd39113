//! `vpnw doctor`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use ledger_tests::{CommandExt, sandbox};
use serde_json::Value;

use crate::guard::caller::Caller;

/// The checks that fail, each as `name: detail`.
#[track_caller]
fn problems(vpnw: &mut Command) -> Vec<String> {
    let run = vpnw.args(["doctor", "--json"]).run();
    let diagnosis = run.json();
    let text = |check: &Value, key: &str| check[key].as_str().unwrap().to_owned();
    let failed = diagnosis["checks"].as_array().unwrap().iter().filter(|check| check["ok"] == false);
    let problems: Vec<_> =
        failed.map(|check| format!("{}: {}", text(check, "name"), text(check, "detail"))).collect();
    run.code((!problems.is_empty()).into());
    problems
}

#[track_caller]
fn assert_one_problem(vpnw: &mut Command, name: &str, remedy: &str) {
    let problems = problems(vpnw);
    assert!(matches!(&problems[..], [one] if one.starts_with(name) && one.contains(remedy)), "{problems:?}");
}

#[test]
fn a_fit_machine_passes_and_nothing_is_made() {
    let sandbox = sandbox!();
    sandbox
        .vpnw()
        .arg("doctor")
        .run()
        .success()
        .stdout_has("ok       probes")
        .stdout_has("the first run makes it");
    assert!(!sandbox.path("state").exists());
}

#[test]
fn a_user_who_cannot_become_root_is_told_so() {
    let Some(caller) = Caller::user(None) else { return };
    assert_one_problem(
        caller.shell_command("setsid").arg(caller.program("vpnw")),
        "probes",
        "run vpnw as root",
    );
}

#[test]
fn a_user_with_sudo_sees_the_probes() {
    let Some(caller) = Caller::sudoer() else { return };
    let diagnosis = caller.vpnw().args(["doctor", "--json"]).run().json();
    assert!(!diagnosis["hooks"].as_array().unwrap().is_empty(), "{diagnosis}");
}

#[test]
fn an_exposed_key_and_an_unusable_state_folder_get_remedies() {
    let sandbox = sandbox!();
    sandbox.vpnw().args(["guard", "true"]).run().success();
    fs::set_permissions(sandbox.path("state/keys/machine.key"), Permissions::from_mode(0o644)).unwrap();
    assert_one_problem(&mut sandbox.vpnw(), "machine key", "chmod 600");

    let problems = problems(sandbox.vpnw().env("VPNW_STATE_DIR", sandbox.write("file", "")));
    assert!(
        problems[0].starts_with("state folder") && problems[0].contains("VPNW_STATE_DIR"),
        "{problems:?}"
    );
}

#[test]
fn what_a_dead_recorder_left_is_found_and_the_remedy_works() {
    let sandbox = sandbox!();
    let daemon = sandbox.daemon(&[]);
    assert_eq!(problems(&mut sandbox.vpnw()), [""; 0]);
    daemon.kill();
    assert_one_problem(&mut sandbox.vpnw(), "leftovers", "vpnw-ledgerd --detach");
    sandbox.ledgerd().arg("--detach").run().success();
    assert_eq!(problems(&mut sandbox.vpnw()), [""; 0]);
}
