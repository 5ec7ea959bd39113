//! The recorder's socket, with good and bad clients.

use std::fs;
use std::os::unix::net::UnixListener;
use std::thread;

use ledger_core::door::ROW;
use ledger_tests::{CommandExt, sandbox, wait_until};
use nix::sys::signal::{SIGHUP, SIGUSR1};
use serde_json::json;

use super::{Client, assert_refuses_bad_lines, daemon, decision, door, lines, row, stored, with};

#[test]
fn the_default_socket_is_found_refuses_bad_lines_and_is_removed() {
    let sandbox = sandbox!();
    let mut recorder = sandbox.daemon(&[]);
    assert_refuses_bad_lines(sandbox.vpnw().arg("append"));
    let saved = format!("\u{feff}{}\r\n\r\n{}", row("a"), row("b"));
    assert_eq!(sandbox.vpnw().arg("append").run_with_input(saved).success().json_lines().len(), 2);
    sandbox.vpnw().arg("append").run_with_input("").success();
    sandbox
        .vpnw()
        .arg("decide")
        .run_with_input(lines(&[row(1)]))
        .code(1)
        .one_line_error("line 1: unknown key");
    sandbox.vpnw().args(["append", "--book", "book"]).run().code(2).one_line_error("LeaseHeldError");
    recorder.wait_for_stderr("door: ");
    let stopped = recorder.stop().success();
    assert!(!fs::exists(stopped.stderr_value("door: ")).unwrap());
}

#[test]
fn a_path_that_is_taken_is_left_alone() {
    let sandbox = sandbox!();
    let _listener = UnixListener::bind(sandbox.path("live")).unwrap();
    sandbox.write("file", "kept");
    for (path, cause) in
        [("live", "another program listens"), ("file", "something else"), (&"x".repeat(120), "longer than")]
    {
        let mut recorder = sandbox.ledgerd();
        recorder.arg("--cgroup").arg(sandbox.cgroup()).args(["--book", "book", "--socket", path]);
        recorder.run().code(1).one_line_error(cause);
    }
    assert!(sandbox.path("live").exists() && sandbox.path("file").is_file() && !sandbox.book().exists());
}

#[test]
fn ids_and_links_go_on_through_rotation_restart_and_a_writer_without_probes() {
    let sandbox = sandbox!();
    let (recorder, record) = (daemon(&sandbox, &[]), with(decision("w", 0), "id", "d"));
    let mut client = Client::of(&sandbox);
    let first = client.ask(&record);
    recorder.signal(SIGUSR1);
    wait_until("a new segment", || client.ask(&decision("w", 1))["run"] != first["run"]);
    assert_eq!(client.ask(&record), first);
    recorder.stop().success();

    let alone = sandbox
        .vpnw()
        .args(["decide", "--book", "book"])
        .run_with_input(lines(&[record.clone(), decision("w", 2)]));
    let alone = alone.success().json_lines();
    assert_eq!(alone[0], first);
    let recorder = daemon(&sandbox, &[]);
    assert_eq!(Client::of(&sandbox).ask(&record), first);
    Client::of(&sandbox).ask(&decision("w", 3));
    recorder.stop().success();
    assert_eq!(stored(sandbox.book()).last().unwrap()["prev_hash"], alone[1]["h"]);
    sandbox.vpnw().args(["verify", "book"]).run().success().stdout_has("(stop)");
}

#[test]
fn a_reload_brings_new_rules() {
    let sandbox = sandbox!();
    sandbox.write("config.toml", "");
    let recorder = daemon(&sandbox, &["--config", "config.toml"]);
    let mut client = Client::of(&sandbox);
    let (first, record) = (client.ask(&row(0)), json!({"who": "a", "what": "b", "data": {"usd": 12}}));
    sandbox.write("config.toml", "[redact]\nkeys = ['usd']\n");
    recorder.signal(SIGHUP);
    wait_until("a new segment", || client.ask(&record)["run"] != first["run"]);
    client.ask(&record);
    assert_eq!(stored(sandbox.book()).last().unwrap()["data"]["usd"], "[redacted:secret:2]");
    let starts = sandbox.events().into_iter().filter(|event| event["type"] == "run.start");
    assert_eq!(
        starts.map(|start| start["fields"]["door"].clone()).collect::<Vec<_>>(),
        [0, 1].map(|_| json!(door(&sandbox)))
    );
}

#[test]
fn a_live_reader_gets_each_row() {
    let sandbox = sandbox!();
    let _recorder = daemon(&sandbox, &[]);
    let mut client = Client::of(&sandbox);
    let first = client.ask(&row("before"));
    let after = format!("{}:{}", first["run"].as_str().unwrap(), first["n"]);
    let mut reader = sandbox.vpnw().args(["log", "book", "--follow", "--json", "--after", &after]).start();
    client.ask(&row("later"));
    assert!(
        !reader.wait_for_stdout("later").contains("before") && !reader.stdout().contains(r#""id":"before""#)
    );
}

#[test]
fn floods_and_stalls_hold_up_no_one_else() {
    let sandbox = sandbox!();
    let recorder = daemon(&sandbox, &[]);
    let resident_kb = || {
        let status = fs::read_to_string(format!("/proc/{}/status", recorder.pid())).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok())
            .unwrap()
    };
    // 100 MiB of lines that never end.
    let half_sent: Vec<_> = (0..400)
        .map(|_| Client::of(&sandbox))
        .inspect(|client| _ = client.send(vec![b' '; 255 << 10]))
        .collect();
    let flood = |block: String, reads: bool| {
        let client = Client::of(&sandbox);
        let mut replies = client.0.get_ref().try_clone().unwrap();
        if reads {
            thread::spawn(move || std::io::copy(&mut replies, &mut std::io::sink()));
        }
        thread::spawn(move || while client.send(&block).is_some() {})
    };
    let rows = "{\"who\":\"flood\",\"what\":\"b\"}\n".repeat(1000);
    let floods = [flood(rows.clone(), true), flood(rows, false), flood("x\n".repeat(10_000), false)];

    let mut polite = Client::of(&sandbox);
    (0..10).for_each(|id| assert!(polite.ask(&row(id))["h"].is_string()));
    sandbox
        .python("import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', 4242))")
        .run()
        .success();
    let trace = sandbox.book().join("trace.jsonl");
    wait_until("the probes' event", || {
        sandbox.command("grep").arg("-q").arg(r#""port":4242"#).arg(&trace).run().status.success()
    });
    assert!(resident_kb() < 80 << 10, "{} kB", resident_kb());
    recorder.stop().success();
    floods.into_iter().for_each(|flood| flood.join().unwrap());
    drop(half_sent);
}

#[test]
fn a_stop_answers_every_row_that_it_sealed() {
    let sandbox = sandbox!();
    let recorder = daemon(&sandbox, &[]);
    let mut client = Client::of(&sandbox);
    let sender = Client(std::io::BufReader::new(client.0.get_ref().try_clone().unwrap()));
    let sending = thread::spawn(move || (0..).try_for_each(|id| sender.send(lines(&[row(id)]))));
    let mut receipts = (0..1000).map_while(|_| client.reply()).count();
    recorder.signal(nix::sys::signal::SIGTERM);
    receipts +=
        std::iter::from_fn(|| client.reply()).inspect(|reply| assert!(reply["h"].is_string())).count();
    recorder.wait().success();
    sending.join().unwrap();
    assert_eq!(sandbox.events().iter().filter(|event| event["type"] == ROW).count(), receipts);
}
