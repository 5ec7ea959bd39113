//! However a run ends, nothing runs on unrecorded and nothing is left behind.

use std::fs;
use std::time::Instant;

use ledger_tests::{CommandExt, Process, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::caller::{Caller, ledger_of};

for_both_callers!(
    children_that_outlive_the_command_are_ended,
    killing_vpnw_ends_the_command_and_the_ledger,
    killing_the_recorder_ends_the_command,
    killing_the_recorder_of_a_stopped_job_ends_the_command,
    stopping_the_recorder_ends_the_run_in_order,
    the_next_run_sweeps_up_after_a_double_kill,
    a_run_leaves_another_alone,
    killing_vpnw_at_any_moment_leaves_nothing_host_only,
);

/// A run whose command waits for input, and has a child in a session of its own that ignores SIGTERM.
struct Run {
    vpnw: Process,
    command: Pid,
    stray: Pid,
}

fn start(caller: &Caller) -> Run {
    let script = r#"setsid sh -c "trap '' TERM HUP; echo pids $$ \$\$; exec sleep 600" & read line; exit 0"#;
    let mut vpnw = caller.guard_sh(script).start();
    let line = vpnw.wait_for_stdout("pids");
    let pids: Vec<_> = line.split(' ').skip(1).map(|pid| Pid::from_raw(pid.parse().unwrap())).collect();
    assert!(pids.iter().all(|&pid| runs(pid)));
    Run { vpnw, command: pids[0], stray: pids[1] }
}

fn state(pid: Pid) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

fn runs(pid: Pid) -> bool {
    state(pid).is_some_and(|state| state != 'Z')
}

fn suspend(pid: Pid) {
    kill(pid, Signal::SIGSTOP).unwrap();
    wait_until("the process to stop", || state(pid) == Some('T'));
}

fn children_that_outlive_the_command_are_ended(caller: &Caller) {
    let run = start(caller);
    let ended = run.vpnw.wait().success();
    assert!(!runs(run.stray) && caller.nothing_is_left());
    caller.assert_intact(ledger_of(&ended));
}

fn killing_vpnw_ends_the_command_and_the_ledger(caller: &Caller) {
    let run = start(caller);
    run.vpnw.signal(Signal::SIGKILL);
    wait_until("the recorder to clean up", || caller.nothing_is_left());
    assert!(!runs(run.command) && !runs(run.stray));
    caller.assert_intact(&caller.ledgers()[0]);
}

fn killing_the_recorder_ends_the_command(caller: &Caller) {
    kill_the_recorder(caller, start(caller));
}

fn killing_the_recorder_of_a_stopped_job_ends_the_command(caller: &Caller) {
    let run = start(caller);
    suspend(Pid::from_raw(run.vpnw.pid().cast_signed()));
    kill_the_recorder(caller, run);
}

fn kill_the_recorder(caller: &Caller, mut run: Run) {
    let start = ledger_tests::events(&caller.ledgers()[0]).remove(0);
    let door = std::path::Path::new(start["fields"]["door"].as_str().unwrap());
    let door_exists = || caller.command("test").arg("-S").arg(door).status().unwrap().success();
    assert!(door_exists());
    kill(caller.recorder(), Signal::SIGKILL).unwrap();
    run.vpnw.wait_for_stderr("the recorder died");
    assert!(!runs(run.command) && !runs(run.stray));
    let ended = run.vpnw.wait().code(124);
    assert!(caller.nothing_is_left() && !door_exists());
    caller.vpnw().arg("verify").arg(ledger_of(&ended)).run().code(1).stdout_has("cut short");
}

fn stopping_the_recorder_ends_the_run_in_order(caller: &Caller) {
    let mut run = start(caller);
    kill(caller.recorder(), Signal::SIGTERM).unwrap();
    run.vpnw.wait_for_stderr("last hash");
    caller.assert_intact(ledger_of(&run.vpnw.wait().killed_by(Signal::SIGTERM)));
    assert!(!runs(run.stray) && caller.nothing_is_left());
}

fn the_next_run_sweeps_up_after_a_double_kill(caller: &Caller) {
    let (run, recorder) = (start(caller), caller.recorder());
    suspend(recorder);
    run.vpnw.signal(Signal::SIGKILL);
    wait_until("the command to die with vpnw", || !runs(run.command));
    kill(recorder, Signal::SIGKILL).unwrap();
    let left = caller.guard_cgroups().pop().expect("nobody could remove the cgroup");
    wait_until("the recorder's lock to go", || fs::File::open(&left).unwrap().try_lock().is_ok());

    caller.guard(&["true"]).run().success();
    assert!(!runs(run.stray) && caller.nothing_is_left());
}

fn a_run_leaves_another_alone(caller: &Caller) {
    let run = start(caller);
    caller.guard(&["true"]).run().success();
    assert!(runs(run.command) && runs(run.stray));
    run.vpnw.wait().success();
}

fn killing_vpnw_at_any_moment_leaves_nothing_host_only(caller: &Caller) {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let began = Instant::now();
    caller.guard(&["true"]).run().success();
    let whole_run = began.elapsed();

    for _ in 0..8 {
        let vpnw = caller.guard_sh("sleep 600 & sleep 600").start();
        // Cubed, since most steps come early.
        std::thread::sleep(whole_run.mul_f64(1.1 * random.f64().powi(3)));
        vpnw.kill();
        wait_until("the recorder to clean up", || caller.nothing_is_left());
    }
    caller.ledgers().iter().for_each(|ledger| caller.assert_intact(ledger));
}
