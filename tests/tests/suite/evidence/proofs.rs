//! `vpnw prove` and `vpnw check-proof`.

use std::fs;
use std::ops::ControlFlow;
use std::os::unix::process::CommandExt as _;

use base64::prelude::{BASE64_STANDARD, Engine};
use ledger_core::read::{self, ReadOptions, Subject};
use ledger_core::store::{BookOptions, Keys, Options};
use ledger_core::tree::Proof;
use ledger_core::{Event, LedgerStore, RunId, keyring};
use ledger_tests::{CommandExt, sandbox, wait_for};
use serde_json::json;

use super::{check, count, flows, open_flow, prove, six_minutes};
use crate::verify_fixture::{Machine, edit_lines};

#[test]
fn a_flow_is_proved_across_segments_a_crash_archiving_retention_and_a_new_machine_key() {
    let machine = Machine::new();
    let mut store = machine.open_book(BookOptions::default());
    let line = machine.key();
    flows(&mut store, 3);
    store.rotate().unwrap();
    let conn = open_flow(&mut store);
    for bytes in [10, 20] {
        flows(&mut store, 2);
        count(&mut store, conn, "connection.totals", bytes);
    }
    store.sync().unwrap();
    drop(store);
    machine.vpnw().args(["key", "rotate"]).run().success();
    ledger_core::hold::set(&machine.path("book"), "test", 1).unwrap();
    let mut store = machine.open_book(BookOptions { keep_bytes: Some(1), ..BookOptions::default() });
    let so_far = prove(&machine, "book", &["--conn", "4"]).success().stdout;
    check(&so_far, &line, &[]).success().stdout_has("at least 20 bytes sent");

    count(&mut store, conn, "connection.close", 4321);
    store.rotate().unwrap();
    store.upkeep().unwrap().run().unwrap();
    store.end(None).unwrap();
    let proof = prove(&machine, "book", &["--conn", "4"]).success().stdout;
    check(&proof, &line, &[])
        .success()
        .stdout_has("intact: 2 entries")
        .stdout_has("connection 4: /usr/bin/curl to tcp 192.0.2.4 port 443; 4321 bytes sent, 7 received");
    assert_eq!(check(&proof, &line, &["--json"]).success().json()["connection"]["bytes_up"], 4321);
    for gone in ["1", "99"] {
        prove(&machine, "book", &["--conn", gone]).code(2).one_line_error("holds no connection");
    }
}

#[test]
fn every_entry_can_be_proved_and_its_proof_shows_nothing_else() {
    let machine = Machine::new();
    six_minutes(&machine, BookOptions::default());
    let mut store =
        LedgerStore::create(machine.path("a.ledger"), RunId::random(), machine.options()).unwrap();
    store.append_lost(3).unwrap();
    flows(&mut store, 2);
    store.end(Some(0)).unwrap();
    let keys = keyring::public_keys_from(&machine.key()).unwrap();

    for path in [machine.path("book"), machine.path("a.ledger")] {
        let (mut entries, mut secrets) = (Vec::new(), Vec::new());
        read::read(&path, &ReadOptions::default(), |entry| {
            let event =
                entry.event().map(|event| serde_json::from_str::<serde_json::Value>(event.json).unwrap());
            let seed =
                event.as_ref().and_then(|event| event["fields"]["tree"]["seed"].as_str()?.parse().ok());
            secrets.extend([entry.hash].into_iter().chain(seed));
            entries.push((entry.position(), event.unwrap_or(json!({"run": entry.run, "lost": 3}))));
            ControlFlow::Continue(())
        })
        .unwrap();
        let mut salts = std::collections::HashSet::new();
        for (index, (position, mut event)) in (0..).zip(entries) {
            let text = read::prove(&path, Subject::Entry(position)).unwrap()[0].to_string();
            let proofs = Proof::parse_all(&text).unwrap();
            let proven = proofs[0].check(&keys).unwrap();
            if let Some(fields) = event.get_mut("fields").filter(|fields| fields.get("tree").is_some()) {
                fields.as_object_mut().unwrap().retain(|name, _| name != "tree" && name != "sealed");
            }
            assert_eq!(
                (proven.index, proven.n, serde_json::from_str(proven.body).ok()),
                (index, position.n, Some(event))
            );

            let decode = |word| BASE64_STANDARD.decode(word).ok();
            let bytes = text.split_whitespace().filter_map(decode).collect::<Vec<_>>();
            assert!(salts.insert(bytes[0][..16].to_vec()), "a salt is used twice");
            for secret in &secrets {
                assert!(!bytes.concat().windows(16).any(|part| part == &secret.0[..16]));
                assert!(!proven.body.contains(&secret.to_string()));
            }
        }
    }
}

#[test]
fn no_byte_of_a_proof_can_be_changed_and_still_prove_something_else() {
    let machine = Machine::new();
    machine.vpnw().args(["key", "rotate"]).run().success();
    let (path, _) = machine.ledger("a.ledger", machine.options());
    let (proof, key) = (prove(&machine, &path, &["--conn", "2"]).success().stdout, machine.key());
    let first_key = &machine.state().keyring().public_keys().unwrap()[..1];
    let passes = |text: &str| {
        Proof::parse_all(text).is_ok_and(|all| all.iter().all(|one| one.check(first_key).is_ok()))
    };
    assert!(passes(&proof));
    for (at, old) in proof.char_indices() {
        let other = if old == 'B' { 'C' } else { 'B' };
        assert!(!passes(&format!("{}{other}{}", &proof[..at], &proof[at + old.len_utf8()..])), "byte {at}");
        assert!(!passes(&proof[..at]) || at == proof.len() - 1, "cut at {at}");
    }

    check(&format!("\u{feff}\r\n{}\r\n", proof.replace('\n', "\r\n")), &key, &[]).success();
    check(&proof.replace("index 2", "index 3"), &key, &[]).code(1).stdout_has("CHANGED: ");
    check(&proof, &Machine::new().key(), &[]).code(1).stdout_has("signed by none");
    check("hello", &key, &[]).code(2).stdout_has("cannot check: a.tlog-proof: it is not a proof");
    check(&proof.repeat(65), &key, &[]).code(2).stdout_has("more than 64");
    let (other, _) = machine.ledger("b.ledger", machine.options());
    let mixed = proof.clone() + &prove(&machine, other, &["--conn", "2"]).success().stdout;
    check(&mixed, &key, &[]).code(1).stdout_has("different records");
    machine.vpnw().args(["check-proof", "-"]).run_with_input(proof.as_bytes()).success();
    Machine::new()
        .vpnw()
        .args(["check-proof", "-"])
        .run_with_input(proof.as_bytes())
        .code(2)
        .stdout_has("--key");
}

#[test]
fn what_cannot_be_proved_is_refused_with_its_cause() {
    let machine = Machine::new();
    let (unsigned, _) = machine.ledger("unsigned.ledger", Options::new(Keys::Unsigned));
    prove(&machine, unsigned, &["--conn", "1"]).code(2).one_line_error("is unsigned");

    let (path, _) = machine.ledger("a.ledger", machine.options());
    prove(&machine, &path, &["--entry", "r-none:1"]).code(2).one_line_error("holds no entry r-none:1");
    prove(&machine, &path, &[]).code(2).stderr_has("--conn");
    let cut = machine.path("cut.ledger");
    fs::copy(&path, &cut).unwrap();
    edit_lines(&cut, |lines| lines.truncate(7));
    prove(&machine, &cut, &["--conn", "1"]).code(2).one_line_error("when its run ends");
    edit_lines(&path, |lines| lines[5] = lines[5].replace("443", "444"));
    prove(&machine, &path, &["--conn", "1"]).code(1).one_line_error("does not match its signed checkpoint");
}

#[test]
fn text_in_a_proof_cannot_drive_the_terminal() {
    let machine = Machine::new();
    let mut store =
        LedgerStore::create(machine.path("a.ledger"), RunId::random(), machine.options()).unwrap();
    let fields = json!({"proto": "unix", "path": "@\u{1b}[2J\u{202e}", "exe": "/x\nintact"});
    store.append(&Event { conn: Some(1), ..Event::now("connection.attempt", fields) }).unwrap();
    store.end(None).unwrap();
    let proof = prove(&machine, "a.ledger", &["--conn", "1"]).success().stdout;
    let shown = check(&proof, &machine.key(), &[]).success().stdout;
    assert!(!shown.contains(['\u{1b}', '\u{202e}']) && shown.lines().count() == 4, "{shown}");
}

#[test]
fn a_reader_without_root_proves_a_real_connection_in_a_live_book() {
    const NOBODY: u32 = 65534;
    let sandbox = sandbox!();
    let config = sandbox.write("vpnw.toml", "group = \"nogroup\"\n");
    let _daemon = sandbox.daemon(&["--config", config.to_str().unwrap()]);
    let line = sandbox.vpnw().arg("key").run().success().stdout;
    let send = "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x' * 321, ('127.0.0.9', 9))";
    sandbox.python(send).run().success();
    let conn =
        sandbox.wait_for_event("connection.close", |event| event["fields"]["port"] == 9)["conn"].to_string();

    // A copy, since the build folder may be closed to others.
    let vpnw = sandbox.vpnw_for_anyone();
    fs::set_permissions(sandbox.dir(), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut reader = std::process::Command::new(vpnw);
    reader.uid(NOBODY).gid(NOBODY).arg("prove").arg(sandbox.book()).args(["--conn", &conn]);
    // Another test's child may hold the new copy open for a moment, between fork and exec.
    let proof = wait_for("the copy to run", || reader.output().ok());
    assert!(proof.status.success(), "{proof:?}");
    check(str::from_utf8(&proof.stdout).unwrap(), &line, &[])
        .success()
        .stdout_has("python3")
        .stdout_has("to udp 127.0.0.9 port 9; 321 bytes sent");
    sandbox
        .vpnw()
        .arg("verify")
        .arg(sandbox.book())
        .args(["--key", &line])
        .run()
        .success()
        .stdout_has("vpnw-sealing:");
}

#[test]
fn a_guarded_run_is_proved_from_its_ledger_alone() {
    let sandbox = sandbox!();
    let send = "echo hi >/dev/udp/127.0.0.9/9";
    let (ledger, auditor) = (sandbox.path("run.ledger"), Machine::new());
    sandbox.vpnw().args(["guard", "--ledger"]).arg(&ledger).args(["--", "bash", "-c", send]).run().success();
    let events = ledger_tests::events(&ledger);
    let conn = events.iter().find(|event| event["fields"]["port"] == 9).unwrap()["conn"].to_string();
    fs::copy(ledger, auditor.path("copy.ledger")).unwrap();
    let proof = prove(&auditor, "copy.ledger", &["--conn", &conn]).success().stdout;
    let key = sandbox.vpnw().arg("key").run().success().stdout;
    check(&proof, &key, &[]).success().stdout_has("bash to udp 127.0.0.9 port 9; 3 bytes sent");
}

#[test]
fn a_proof_tells_the_kinds_of_denial_apart() {
    let machine = Machine::new();
    let mut store = machine.open_book(BookOptions::default());
    let deny = |store: &mut LedgerStore, conn, dry_run: bool| {
        let fields = json!({"proto": "tcp", "rule": "deny[0]", "text": "192.0.2.0/24", "dry_run": dry_run});
        store.append(&Event { conn: Some(conn), ..Event::now("policy.deny", fields) }).unwrap().n
    };
    let tried = open_flow(&mut store);
    deny(&mut store, tried, true);
    count(&mut store, tried, "connection.close", 30);
    let cut = open_flow(&mut store);
    count(&mut store, cut, "connection.totals", 40);
    let (n, run) = (deny(&mut store, cut, false), store.run());
    count(&mut store, cut, "connection.close", 40);
    store.end(None).unwrap();

    let proof = |subject: &[&str]| prove(&machine, "book", subject).success().stdout;
    let entry = |n: u64| proof(&["--entry", &format!("{run}:{n}")]);
    let rule = "by the policy's rule deny[0] (192.0.2.0/24)";
    for (proof, effect, words) in [
        (proof(&["--conn", "1"]), "dry-run", format!("would have been denied {rule}; 30 bytes sent")),
        (proof(&["--conn", "2"]), "mid-life", format!("DENIED in mid-life {rule}; 40 bytes sent")),
        // With its counts left out, it must not pass for one that sent nothing.
        (entry(n - 2) + &entry(n), "denied", format!("DENIED {rule}, at a point that")),
    ] {
        check(&proof, &machine.key(), &[]).success().stdout_has(&words);
        let answer = check(&proof, &machine.key(), &["--json"]).success().json();
        assert_eq!(answer["connection"]["denial"]["effect"], effect);
    }
}

#[test]
fn the_proof_of_a_refused_connection_says_that_nothing_was_sent() {
    let sandbox = sandbox!();
    let source = "import socket as s; s.socket().connect_ex(('127.0.0.1', 9))";
    let guard = "guard --ledger g.ledger --deny 127.0.0.1 -- python3 -Sc";
    sandbox.vpnw().args(guard.split(' ')).arg(source).run().code(120);
    let events = ledger_tests::events(sandbox.path("g.ledger"));
    let conn = ledger_tests::of_type(&events, "policy.deny")[0]["conn"].to_string();
    let proof = sandbox.vpnw().args(["prove", "g.ledger", "--conn", &conn]).run().success().stdout;
    let check = |more: &[&str]| sandbox.vpnw().args(["check-proof", "-"]).args(more).run_with_input(&proof);
    check(&[])
        .success()
        .stdout_has("port 9; DENIED by the policy's rule deny[0] (127.0.0.1); nothing was sent");
    let flow = check(&["--json"]).success().json()["connection"].take();
    assert_eq!(flow["denial"], json!({"effect": "refused", "rule": "deny[0]", "text": "127.0.0.1"}));
    assert_eq!((&flow["bytes_up"], &flow["ended"]), (&json!(0), &json!(true)));
}
