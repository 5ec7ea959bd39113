//! The command's traffic is in a ledger that the caller can read and verify.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt as _;

use ledger_tests::{CommandExt, events, need, of_type};
use serde_json::json;

use super::caller::{Caller, UID, USER, ledger_of};

for_both_callers!(
    clients_appear_with_address_port_and_pid,
    a_process_outside_does_not_appear,
    the_ledger_is_linked_and_only_the_caller_reads_it,
    ledger_and_trace_go_where_they_are_told,
);

/// Answers every HTTP request with "hello", until the tests end. Gives the port.
fn serve_http(ip: &str) -> u16 {
    let listener = TcpListener::bind((ip, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\nhello\n");
        }
    });
    port
}

fn clients_appear_with_address_port_and_pid(caller: &Caller) {
    need!("curl", "python3", "busybox");
    let python = "import socket, sys; s = socket.create_connection(sys.argv[1:]); \
                  s.sendall(b'GET / HTTP/1.0\\r\\n\\r\\n'); print(s.makefile().read())";
    for (ip, client) in [
        ("127.0.0.2", "curl -s http://$IP:$PORT"),
        ("::1", &format!("python3 -S -c \"{python}\" $IP $PORT")),
        ("127.0.0.3", "busybox wget -qO- http://$IP:$PORT"),
    ] {
        let port = serve_http(ip);
        let mut guard = caller.guard_sh(&format!("echo $$; exec {client}"));
        let run = guard.env("IP", ip).env("PORT", port.to_string()).run().success().stdout_has("hello");
        let pid: u32 = run.stdout.lines().next().unwrap().parse().unwrap();

        let events = events(ledger_of(&run));
        let over_tcp: Vec<_> = of_type(&events, "connection.attempt")
            .into_iter()
            .filter(|attempt| attempt["fields"]["proto"] == "tcp")
            .map(|attempt| json!([attempt["fields"]["ip"], attempt["fields"]["port"], attempt["pid"]]))
            .collect();
        assert_eq!(over_tcp, [json!([ip, port, pid])], "{client}");
        assert_eq!(of_type(&events, "run.start")[0]["fields"]["mode"], "guard");
        caller.assert_intact(ledger_of(&run));
    }
}

fn a_process_outside_does_not_appear(caller: &Caller) {
    let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
    let send = format!("echo hi >/dev/udp/127.0.0.1/{}", peer.local_addr().unwrap().port());
    let mut guard = caller.guard(&["bash", "-c", &format!("echo $$ runs; read; {send}")]).start();
    let pid: u32 = guard.wait_for_stdout("runs").split(' ').next().unwrap().parse().unwrap();
    caller.shell_command("bash").args(["-c", &send]).run().success();

    let events = events(ledger_of(&guard.wait().success()));
    let attempts = of_type(&events, "connection.attempt");
    let senders: Vec<_> =
        attempts.iter().filter(|e| e["fields"]["proto"] == "udp").map(|e| &e["pid"]).collect();
    assert_eq!(senders, [pid]);
}

fn the_ledger_is_linked_and_only_the_caller_reads_it(caller: &Caller) {
    let run = caller.guard_with(&["--plugin", "ledger", "--quiet"], &["true"]).run().success();
    assert_eq!(run.stderr.lines().count(), 2, "{}", run.stderr);
    assert!(caller.nothing_is_left());
    let ledger = ledger_of(&run);
    assert_eq!(caller.ledgers(), std::slice::from_ref(&ledger));

    let link = caller.path("home/.local/state/vpnw/ledger").join(ledger.file_name().unwrap());
    assert_eq!(fs::read_link(&link).unwrap(), ledger);
    assert_eq!(link.symlink_metadata().unwrap().uid(), caller.uid);
    caller.vpnw().args(["verify", "--head", run.stderr_value("last hash: ")]).run().success();
    // Not even a user of the same group.
    caller.command("cat").arg(&ledger).uid(UID + 1).gid(UID).run().code(1).stderr_has("Permission denied");
}

fn ledger_and_trace_go_where_they_are_told(caller: &Caller) {
    for name in ["first one.ledger", "second"] {
        let run = caller.guard_with(&["--ledger", name, "--out", "runs.jsonl"], &["true"]).run().success();
        assert_eq!(ledger_of(&run), caller.path("home").join(name));
    }
    for name in ["first one.ledger", "second"] {
        caller.vpnw().args(["verify", name, "runs.jsonl"]).run().success();
    }
    assert!(caller.ledgers().is_empty());
}

#[test]
fn flows_show_as_they_happen_and_in_the_summary() {
    let Some(caller) = Caller::sudoer() else { return };
    let script = "echo hi >/dev/udp/127.0.0.7/7007; read; true";
    let mut guard = caller.guard_with(&["--verbose"], &["bash", "-c", script]).start();
    guard.wait_for_stderr("127.0.0.7:7007");
    let run = guard.wait().success();
    let summary = run.stderr.split_once("SENT").expect(&run.stderr).1;
    assert!(summary.contains("127.0.0.7:7007"), "{summary}");
}

#[test]
fn root_may_run_the_command_as_another_user() {
    let Some(caller) = Caller::root() else { return };
    for user in [USER, &UID.to_string()] {
        let script = "id -u; id -G; echo $HOME $USER ${XDG_CONFIG_HOME-unset}; grep CapBnd /proc/self/status";
        let mut guard = caller.guard_with(&["--user", user], &["sh", "-c", script]);
        let run = guard.env("XDG_CONFIG_HOME", "/root/.config").run().success();
        let expected = format!("{UID}\n{UID} 61235\n/home/{USER} {USER} unset\nCapBnd:\t0000000000000000\n");
        assert_eq!(run.stdout, expected);
        caller.command("cat").arg(ledger_of(&run)).uid(UID).gid(UID).run().success();
    }
}

#[test]
fn the_example_agent_shows_its_three_destinations() {
    need!("python3");
    let Some(caller) = Caller::root() else { return };
    let agent = caller.write("agent.py", include_str!("../../../../examples/agent.py"));
    let servers = caller.write("with_servers.py", include_str!("../../../../examples/with_servers.py"));
    let mut run = caller.shell_command("python3");
    run.arg(servers).arg(caller.program("vpnw")).args(["guard", "--", "python3"]).arg(agent).run().success();

    let answer = caller.vpnw().args(["where", "--json"]).run().success().json();
    let rows = answer["destinations"].as_array().unwrap();
    let sent = |proto: &str| -> Vec<u64> {
        let bytes =
            rows.iter().filter(|row| row["proto"] == proto).map(|row| row["bytes_up"].as_u64().unwrap());
        bytes.filter(|&bytes| bytes > 0).collect()
    };
    assert_eq!(sent("udp"), [33], "{answer}");
    assert!(sent("tcp").len() == 2 && sent("tcp").iter().any(|&bytes| bytes > 26_000), "{answer}");
}

/// Programs that start threads, children and terminals in their own ways.
mod ordinary_programs_host_only {
    use super::*;

    for_both_callers!(keep_working);

    fn keep_working(caller: &Caller) {
        need!("python3", "node", "git", "chromium");
        let url = format!("http://127.0.0.1:{}/", serve_http("127.0.0.1"));
        for script in [
            "mkdir a b && touch a/f && python3 -c \"import os; os.rename('a/f', 'b/f')\" && ln b/f a/g && echo hello",
            "python3 -c \"import multiprocessing as m, pty; m.Pool(2).map(abs, [1]); pty.spawn(['echo', 'hello'])\"",
            "git init -q repo && cd repo && git -c user.name=a -c user.email=a@b commit --allow-empty -m hello",
            "node -e \"require('child_process').execSync('true'); fetch('$URL').then(r => r.text()).then(console.log)\"",
            "chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
             --disable-background-networking --disable-component-update --user-data-dir=profile \
             --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --dump-dom $URL",
        ] {
            let mut guard = caller.guard_sh(script);
            guard.env("URL", &url).env("TMPDIR", caller.path("home")).run().success().stdout_has("hello");
        }
    }
}
