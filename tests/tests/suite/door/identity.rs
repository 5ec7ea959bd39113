//! Who is admitted, and what the kernel says of them.

use std::os::unix::process::CommandExt as _;
use std::process::Command;

use ledger_core::door::ROW;
use ledger_tests::{CommandExt, program, sandbox};
use nix::unistd::{Gid, Group, Uid, setgid, setgroups, setuid};
use serde_json::json;

use super::{daemon, door, lines, row};

const NOBODY: u32 = 65534;

#[allow(unsafe_code)]
fn as_nobody(mut command: Command, groups: Vec<Gid>) -> Command {
    let switch = move || {
        setgroups(&groups)?;
        setgid(Gid::from_raw(NOBODY))?;
        Ok(setuid(Uid::from_raw(NOBODY))?)
    };
    // SAFETY: between fork and exec the closure makes three system calls, and allocates nothing.
    unsafe { command.pre_exec(switch) };
    command
}

#[test]
fn root_the_group_and_the_cgroup_are_admitted_and_keep_their_ids_apart() {
    let sandbox = sandbox!();
    let _daemon = daemon(&sandbox, &["--group", "daemon"]);
    let group = Group::from_name("daemon").unwrap().unwrap().gid;
    let vpnw = sandbox.vpnw_for_anyone();
    let append = |mut command: Command| {
        command.args(["append", "--socket"]).arg(door(&sandbox)).run_with_input(lines(&[row("x")]))
    };

    append(as_nobody(sandbox.command(&vpnw), vec![])).code(2).one_line_error("not admitted");
    let callers = [
        (sandbox.command(&vpnw), 0, "outside"),
        (sandbox.guarded(&vpnw), 0, "agent"),
        (as_nobody(sandbox.command(&vpnw), vec![group]), NOBODY, "outside"),
        (as_nobody(sandbox.guarded(&vpnw), vec![]), NOBODY, "agent"),
    ];
    for (command, uid, cgroup) in callers {
        let pid = append(command).success().pid;
        let caller = sandbox.wait_for_event(ROW, |event| event["pid"] == pid)["fields"]["caller"].take();
        let path = format!("/{}/{cgroup}", sandbox.parent_cgroup().file_name().unwrap().display());
        assert_eq!(
            (&caller["via"], &caller["uid"], &caller["cgroup"]),
            (&json!("socket"), &json!(uid), &json!(path))
        );
        assert_eq!(caller["guarded"] == true, cgroup == "agent");
    }
}

#[test]
fn a_connection_whose_maker_has_gone_does_not_speak_for_its_cgroup() {
    let sandbox = sandbox!();
    let recorder = daemon(&sandbox, &[]);
    let source = r#"
import socket, sys
s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); s.sendall(b'{"who":"a","what":"b"}')"#;
    recorder.signal(nix::sys::signal::SIGSTOP);
    let pid = sandbox.python(source).arg(door(&sandbox)).run().success().pid;
    recorder.signal(nix::sys::signal::SIGCONT);
    let event = sandbox.wait_for_event(ROW, |_| true);
    assert_eq!(
        (&event["pid"], &event["fields"]["caller"]),
        (&json!(pid), &json!({"via": "socket", "uid": 0}))
    );
}

#[test]
fn another_users_command_under_guard_reaches_the_door() {
    let sandbox = sandbox!();
    sandbox.write("rules.toml", "[redact]\nkeys = ['usd']\n");
    sandbox.vpnw_for_anyone();
    let words = "guard --ledger g.ledger --user 65534 --redact rules.toml -- ./vpnw append";
    sandbox.vpnw().args(words.split(' ')).run_with_input(lines(&[row(1)])).success().stdout_has(r#""h":"#);
    let fields = &super::stored(sandbox.path("g.ledger"))[0];
    assert_eq!(
        (&fields["caller"]["uid"], &fields["data"]["usd"]),
        (&json!(NOBODY), &json!("[redacted:secret:2]"))
    );
}

#[test]
fn an_agent_that_names_itself_through_vpnw_is_found_by_that_name() {
    let sandbox = sandbox!();
    let script = r#"
        send() { python3 -Sc "import socket as s; s.socket(2, 2).sendto(b'x', ('127.0.0.1', $1))"; }
        row() { echo "{\"who\":\"a\",\"what\":\"b\",\"agent\":\"$1\"}"; }
        send 1
        row piped | "$0" append; send 2
        receipt=$(row captured | "$0" append; true); send 3
        echo "$1" | "$0" decide; send 4
        sh -c 'echo "$1" | "$0" append; true' "$0" "$(row child)"; send 5"#;
    let decision = super::with(super::decision("w", 1), "agent", "decider").to_string();
    let mut guard = sandbox.vpnw();
    guard.args(["guard", "--ledger", "g.ledger", "--", "sh", "-ec", script]);
    guard.arg(program("vpnw")).arg(decision).run().success();
    for (agent, ports) in [("piped", &[2][..]), ("captured", &[3]), ("decider", &[4, 5]), ("child", &[])] {
        let answer = sandbox.vpnw().args(["where", "g.ledger", "--json", "--agent", agent]).run().success();
        let rows = crate::query_ledger::rows(&answer.json(), &["port"]);
        let mut found: Vec<_> = rows.as_array().unwrap().iter().filter_map(|port| port.as_u64()).collect();
        found.sort_unstable();
        assert_eq!(found, ports, "{agent}");
    }
}
