//! A recorder that is left running.

use std::fs;

use ledger_tests::{CommandExt, of_type, sandbox, wait_until};
use nix::sys::signal::Signal;

use super::{Scan, Tally, assert_intact, gap_causes};
use crate::scenario::flows;

#[test]
fn a_cgroup_that_is_made_later_and_made_again_is_recorded_from_its_first_packet() {
    let sandbox = sandbox!();
    fs::remove_dir(sandbox.cgroup()).unwrap();
    let daemon = sandbox.daemon(&[]);
    // Paused, so that only the probes can have followed the cgroup.
    daemon.signal(Signal::SIGSTOP);
    for _ in 0..3 {
        let unit = sandbox.cgroup().join("worker.service");
        fs::create_dir_all(&unit).unwrap();
        sandbox.command_in(&unit, "bash").args(["-c", "printf x >/dev/udp/127.0.0.1/9"]).run().success();
        for cgroup in [unit, sandbox.cgroup()] {
            wait_until("an empty cgroup", || fs::remove_dir(&cgroup).is_ok());
        }
    }
    // A name that only starts like the guarded one.
    let lookalike = sandbox.parent_cgroup().join("agent2");
    fs::create_dir(&lookalike).unwrap();
    Scan::start(&sandbox, &lookalike, 1, 0).finish();
    daemon.signal(Signal::SIGCONT);
    daemon.stop().success();
    let flows = flows(&sandbox.events());
    assert_eq!(flows.len(), 3);
    assert!(flows.iter().all(|flow| flow["unit"] == "worker.service" && flow["bytes_up"] == 1), "{flows:?}");
    assert_eq!(gap_causes(&sandbox), [""; 0]);
}

#[test]
fn quiet_time_is_signed_and_each_segment_names_its_processes() {
    let sandbox = sandbox!();
    let config = sandbox.write("config.toml", "heartbeat = \"1s\"\n");
    let daemon = sandbox.daemon(&["--config", config.to_str().unwrap()]);
    let idle = sandbox.guarded("cat").start();
    sandbox.wait_for_event("process.start", |start| start["pid"] == idle.pid());
    sandbox.wait_for_event("heartbeat", |_| true);
    wait_until("a signed copy of the heartbeat", || {
        let trace = fs::read_to_string(sandbox.book().join("trace.jsonl")).unwrap();
        trace.split_once("heartbeat").is_some_and(|(_, later)| later.contains(r#""sig":"#))
    });
    daemon.signal(Signal::SIGUSR1);
    let again = sandbox.wait_for_event("process.start", |start| start["fields"]["via"] == "running");
    let stopped = daemon.stop().success();
    let events = sandbox.events();
    assert_eq!(
        (&again["pid"], &again["run"]),
        (&idle.pid().into(), &of_type(&events, "run.start")[1]["run"])
    );
    let (ledger, head) = (stopped.stderr_value("ledger: "), stopped.stderr_value("last hash: "));
    sandbox.vpnw().args(["verify", ledger, "--complete", "--head", head]).run().success();
}

#[test]
fn host_only_a_thousand_verifications_of_a_rotating_book_raise_no_alarm() {
    let sandbox = sandbox!();
    let config =
        sandbox.write("config.toml", "[segment]\nsize = \"64 KiB\"\n[retention]\nsize = \"100 KiB\"\n");
    let daemon = sandbox.daemon(&["--config", config.to_str().unwrap()]);
    let scan = Scan::steady(&sandbox, 1);
    for _ in 0..1000 {
        assert_intact(&sandbox);
    }
    scan.finish();
    daemon.stop().success();
    let last_start = sandbox.events().into_iter().rfind(|event| event["type"] == "run.start").unwrap();
    assert!(last_start["fields"]["book"]["segment"].as_u64().unwrap() > 10, "{last_start}");
}

#[test]
fn flows_keep_their_numbers_and_counts_across_segments() {
    let sandbox = sandbox!();
    let config = sandbox.write("config.toml", "[segment]\nsize = \"256 KiB\"\n");
    let mut sends = super::Sends::default();
    for _ in 0..2 {
        let daemon = sandbox.daemon(&["--config", config.to_str().unwrap()]);
        sends.sent += Scan::flat_out(&sandbox, 2000).finish().sent;
        daemon.stop().success();
    }
    assert!(of_type(&sandbox.events(), "run.start").len() > 2);
    Tally::assert_exact(&sandbox.book(), &sends);
}
