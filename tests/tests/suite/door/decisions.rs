//! Recording, listing, exporting and replaying decisions.

use std::fs;

use ledger_core::door::DECISION;
use ledger_core::store::{Keys, Options};
use ledger_core::{Event, LedgerStore, RunId};
use ledger_tests::{CommandExt, sandbox};
use serde_json::{Value, json};

use super::{Desk, decision, stored, with};

/// `printf '{"a":[1.5,1e+30],"b":"€"}' | sha256sum`
const PLAN_HASH: &str = "e78aa5b318cd8a0faa1df532342bf5c98e1d74fe3dbf09d6463159c1912190f1";

#[test]
fn the_store_adds_the_plans_hash_and_links_each_vault_across_segments() {
    let desk = Desk::new();
    let declined = r#"{"chain":"base","wallet":"0xAB","plan":{"b":"\u20ac","a":[1.50,1E30]},"verdict":"Declined",
        "inputs":{"wei":123456789012345678901234567890},"reason":"thin","net_edge":-0.0010,
        "signal_receipt":{"signature":"5s","amount":"0.01","payee":"p"}}"#;
    let first = desk.writer("decide").run_with_input(declined.replace('\n', "")).success().json();
    let later = [decision("other", 1), decision("0xab", 2), with(decision("0xab", 3), "chain", 1)];
    desk.write("decide", &later).success();

    let listed =
        desk.read("decisions").args(["--chain", "base", "--wallet", "0xAb", "--json"]).run().success();
    let listed = listed.stdout_has(r#""wei":123456789012345678901234567890"#).stdout_has("-0.0010").json();
    let [one, two] = &listed["decisions"].as_array().unwrap()[..] else { panic!("{listed}") };
    assert_eq!(
        (&one["plan_hash"], &one["prev_hash"], &one["receipt"]),
        (&json!(PLAN_HASH), &Value::Null, &first)
    );
    assert_eq!(
        (&one["verdict"], &one["acted"], &listed["verdict"]),
        (&json!("declined"), &json!(false), &json!("intact"))
    );
    assert!(two["prev_hash"] == first["h"] && two["timestamp"].as_str() > one["timestamp"].as_str());
    desk.read("decisions").run().success().stdout_has("base 0xAB").stdout_has("thin");
    desk.read("decisions")
        .args(["--chain", "Base"])
        .run()
        .success()
        .stdout_has(r#"--chain "base" --wallet "other""#);
    desk.read("verify").run().success().stdout_has("decisions: 4 in 3 vaults");
}

#[test]
fn a_record_that_contradicts_itself_or_would_be_rounded_is_refused() {
    let (desk, good) = (Desk::new(), || decision("w", 1));
    let declined = || with(with(good(), "verdict", "declined"), "acted", false);
    for (record, cause) in [
        (with(good(), "acted", false), "`verdict` is executed, but `acted` is false"),
        (with(declined(), "acted", true), "`verdict` is declined, but `acted` is true"),
        (with(declined(), "tx", "0x1"), "declined, but it has a `tx`"),
        (with(good(), "plan_hash", PLAN_HASH), "`plan_hash` is not the plan's"),
        (with(good(), "verdict", "maybe"), r#""executed" or "declined""#),
        (with(good(), "prev_hash", PLAN_HASH), "the store adds `prev_hash`"),
        (with(good(), "plan", Value::Null), "`plan` is missing"),
        (with(good(), "wallet", ""), "`wallet` is missing"),
        (decision("w", 9_007_199_254_740_993), "round the number 9007199254740993 to 9007199254740992"),
    ] {
        desk.write("decide", &[record]).code(1).one_line_error(cause);
    }
    assert!(stored(desk.book()).is_empty());
}

/// Whoever rewrites an unsigned ledger can mend its chain. The decisions' own hashes still tell.
#[test]
fn verify_finds_an_edited_plan_and_a_removed_decision() {
    let desk = Desk::new();
    desk.write("decide", &[decision("w", 1), decision("w", 2)]).success();
    let [first, second] = stored(desk.book()).try_into().unwrap();
    for (name, fields, verdict) in [
        ("same", first.clone(), "intact: "),
        ("edited", with(first, "plan", json!({"amount": 9})), "its plan was edited"),
        ("removed", second, "`prev_hash` is not"),
    ] {
        let mut store =
            LedgerStore::create(desk.path(name), RunId::random(), Options::new(Keys::Unsigned)).unwrap();
        store.append(&Event::now(DECISION, fields)).unwrap();
        store.end(None).unwrap();
        let vpnw =
            |args: &[&str]| ledger_tests::vpnw(desk.0.path()).args(args).run().code((name != "same").into());
        let verified = vpnw(&["verify", name, "--unsigned"]).stdout_has(verdict);
        assert_eq!(verified.stdout.starts_with(&format!("CHANGED: {name}:4: decision")), name != "same");
        vpnw(&["decisions", name]);
    }
}

#[test]
fn one_segment_of_a_book_may_link_to_decisions_outside_it() {
    let desk = Desk::new();
    let receipts = [1, 2].map(|amount| desk.write("decide", &[decision("w", amount)]).success().json());
    let is_last = |file: &fs::DirEntry| {
        file.file_name().to_string_lossy().contains(receipts[1]["run"].as_str().unwrap())
    };
    let last = fs::read_dir(desk.book()).unwrap().flatten().find(is_last).unwrap().path();
    ledger_tests::vpnw(desk.0.path())
        .arg("verify")
        .arg(last)
        .run()
        .stdout_has("intact")
        .stdout_has("decisions: 1 ");
}

#[test]
fn export_gives_each_vault_its_own_file_inside_the_folder() {
    let (desk, long) = (Desk::new(), "é".repeat(400));
    let vaults = [
        ("solana-devnet", "W1"),
        ("solana", "devnet-W1"),
        ("solana-devnet", "w1"),
        ("../..", "/etc/x"),
        ("a\0b", "\u{1b}[2J\n"),
        ("c", &long),
        ("c", &format!("{long}x")),
    ];
    let records = vaults.map(|(chain, wallet)| with(decision(wallet, 1), "chain", chain));
    desk.write("decide", &records).success();
    fs::create_dir(desk.path("out")).unwrap();
    fs::write(desk.path("victim"), "kept").unwrap();
    std::os::unix::fs::symlink(desk.path("victim"), desk.path("out/history-solana-devnet-W1.json")).unwrap();
    desk.read("decisions").args(["--export", "out"]).run().success();

    let read = |path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let files: Vec<_> =
        fs::read_dir(desk.path("out")).unwrap().map(|file| read(file.unwrap().path())).collect();
    assert_eq!(files.len(), vaults.len());
    for (chain, wallet) in vaults {
        assert!(files.iter().any(|file| file["chain"] == chain && file["decisions"][0]["wallet"] == wallet));
    }
    assert_eq!(read(desk.path("out/history-solana-devnet-W1.json"))["wallet"], "W1");
    assert_eq!(fs::read_to_string(desk.path("victim")).unwrap(), "kept");
    assert!(!desk.read("decisions").run().success().stdout.contains('\u{1b}'));
}

#[test]
fn replay_names_what_differs_and_accuses_no_redacted_record() {
    let desk = Desk::new();
    let secret = json!({"api_key": "hunter2"});
    let records = [
        decision("same", 1),
        with(decision("differs", 2), "plan", json!({"amount": 3})),
        with(with(decision("hidden", 0), "inputs", secret.clone()), "plan", secret),
    ];
    let receipts = desk.write("decide", &records).success().json_lines();
    desk.read("verify").run().success().stdout_has("plan was redacted");
    let replay =
        |wallet, command: &[&str]| desk.read("replay").args(["--wallet", wallet]).args(command).run();

    replay("same", &["--", "cat"]).success().stdout_has("1 the same");
    let at = format!("differs: {}:{}", receipts[1]["run"].as_str().unwrap(), receipts[1]["n"]);
    replay("differs", &["--", "cat"]).code(1).stdout_has(&at);
    assert!(
        !replay("hidden", &["--", "cat"]).code(2).stdout_has("redaction took").stdout.contains("differs")
    );
    replay("hidden", &["--", "echo", r#"{ "api_key": "hunter2" }"#]).success();
    replay("same", &["--", "false"]).code(2).stdout_has("the command failed");
    replay("same", &["--", "echo", "hello"]).code(2).stdout_has("printed no plan");
    replay("same", &["--", "yes"]).code(2).stdout_has("more than any plan");
    replay("same", &["--timeout", "1", "--", "sleep", "30"]).code(2).stdout_has("too long");
    replay("same", &["--", "./no-such"]).code(2).one_line_error("cannot run");
    replay("nobody", &["--", "cat"]).code(2).stdout_has("No decisions match");
    let all = desk.read("replay").args(["--json", "--", "cat"]).run().code(1).json();
    assert_eq!(
        (&all["same"], &all["differ"][0]["wallet"], &all["not_replayed"][0]["wallet"]),
        (&json!(1), &json!("differs"), &json!("hidden"))
    );
}

#[test]
fn the_example_agent_records_under_guard_and_replays() {
    let sandbox = sandbox!();
    let agent = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/vault_agent.py");
    let vpnw = |args: &[&str]| sandbox.vpnw().args(args).run().success();
    vpnw(&["guard", "--ledger", "vault.ledger", "--", "python3", agent]).stdout_has("declined south");
    let records = stored(sandbox.path("vault.ledger"));
    assert!(
        records.len() == 4
            && records
                .iter()
                .all(|fields| fields["caller"]["guarded"] == true && fields["redacted"].is_null())
    );
    vpnw(&["verify", "vault.ledger", "--complete"]).stdout_has("decisions: 3 in 1 vault");
    vpnw(&["replay", "vault.ledger", "--", "python3", agent, "plan"]).stdout_has("3 the same");

    let destinations = vpnw(&["where", "vault.ledger", "--json"]).json()["destinations"].to_string();
    assert!(!destinations.contains(".sock"), "{destinations}");
    vpnw(&["where", "vault.ledger"]).stdout_has("door");
    assert!(
        !fs::read_dir(sandbox.path("run")).unwrap().flatten().any(|file| file.path().extension().is_some())
    );
}
