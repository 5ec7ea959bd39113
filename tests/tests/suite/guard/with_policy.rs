//! Guard's options for a policy, and `learn` followed by `guard`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ledger_tests::{CommandExt, Outcome, Process, events, need, of_type, shared};
use nix::sys::signal::Signal;

use super::caller::{Caller, ledger_of};

for_both_callers!(a_denial_sets_the_exit_code, a_long_policy_reaches_the_recorder);

/// dnsmasq, and a web server on each address, in the caller's own network namespace.
struct Network {
    _resolver: Process,
    requests: Arc<AtomicUsize>,
}

impl Network {
    fn new(caller: &Caller, hosts: &[(&str, &str)]) -> Self {
        caller.replace(
            "/etc/resolv.conf",
            "nameserver 127.0.0.53\nsearch corp.example\noptions ndots:5\n",
            0o644,
        );
        caller.command("ip").args(["route", "add", "local", "192.0.2.0/24", "dev", "lo"]).run().success();
        caller.command("ip").args(["route", "add", "local", "10.9.0.0/24", "dev", "lo"]).run().success();
        let mut dnsmasq = caller.command("dnsmasq");
        dnsmasq.args("--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/".split(' '));
        dnsmasq.args(["--bind-interfaces", "--listen-address=127.0.0.53"]);
        dnsmasq.args(hosts.iter().map(|(host, ip)| format!("--host-record={host},{ip}")));
        let mut resolver = dnsmasq.start();
        resolver.wait_for_stderr("started");

        let (server, requests) = (TcpListener::bind("0.0.0.0:80").unwrap(), Arc::<AtomicUsize>::default());
        let count = Arc::clone(&requests);
        std::thread::spawn(move || {
            for mut client in server.incoming().flatten() {
                count.fetch_add(1, SeqCst);
                BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
                let _ = client.write_all(b"HTTP/1.0 200 OK\r\n\r\nok\n");
            }
        });
        Self { _resolver: resolver, requests }
    }

    fn take_requests(&self) -> usize {
        self.requests.swap(0, SeqCst)
    }
}

/// Asks each host for a page, and succeeds whatever they answer.
fn fetch(caller: &Caller, options: &[&str], hosts: &str) -> Outcome {
    let script = format!("for host in {hosts}; do curl -sm 20 http://$host/; done; true");
    caller.guard_with(options, &["sh", "-c", &script]).run()
}

fn a_denial_sets_the_exit_code(caller: &Caller) {
    need!("curl", "dnsmasq");
    let network = Network::new(caller, &[("good.example", "192.0.2.1"), ("bad.example", "192.0.2.2")]);
    let allow = "--allow=good.example";
    fetch(caller, &[allow], "good.example").success();
    for (denied, shown) in [("bad.example", "bad.example"), ("192.0.2.2", "192.0.2.2:80")] {
        let run = fetch(caller, &[allow, "-v"], denied).code(120);
        let lines_with =
            |word| run.stderr.lines().filter(|line| line.contains(word) && line.contains(shown)).count();
        assert!(lines_with("policy.deny") > 0 && lines_with(" denied; rule: default") > 0, "{}", run.stderr);
    }
    fetch(caller, &[allow, "--no-deny-exit"], "bad.example").success();
    caller.guard_with(&[allow], &["curl", "-s", "http://192.0.2.2/"]).run().code(7);
    assert_eq!(network.take_requests(), 1);
    fetch(caller, &[allow, "--dry-run"], "bad.example").success().stdout_has("ok");
}

fn a_long_policy_reaches_the_recorder(caller: &Caller) {
    let rules: String = (0..10_000).map(|n| format!("\"host-{n}.of.a.long.list.example\",\n")).collect();
    caller.write("home/long.toml", format!("version = 1\n[policy]\nallow = [{rules}]"));
    let script = "trap 'exit 5' HUP; echo up; while :; do sleep 0.05; done";
    let mut guard = caller.guard_with(&["--policy=long.toml"], &["sh", "-c", script]).start();
    guard.wait_for_stdout("up");
    guard.signal(Signal::SIGHUP);
    let events = events(ledger_of(&guard.wait().code(5)));
    assert_eq!(of_type(&events, "run.start")[0]["fields"]["policy"]["allow_rules"], 10_000);
}

#[test]
fn a_bad_policy_starts_nothing() {
    let Some(caller) = Caller::sudoer() else { return };
    caller.write("home/bad.toml", "version = 1\n[policy]\nalow = []\n");
    caller.write("secret.toml", "hunter2");
    caller.command("chmod").args(["600", "secret.toml"]).run().success();
    for (option, message) in [
        ("--policy=bad.toml", "bad.toml:3: unknown field `alow`"),
        ("--policy=none.toml", "none.toml"),
        ("--policy=../secret.toml", "Permission denied"),
        ("--allow=https://a.example/v1", r#"write "a.example""#),
        ("--default=block", "--default"),
        ("--dry-run", "needs a policy"),
    ] {
        caller.guard_with(&[option], &["touch", "ran"]).run().code(121).one_line_error(message);
    }
    assert!(!caller.path("home/ran").exists() && !caller.path("state").exists());
}

#[test]
fn the_files_of_vpn_works_are_enforced() {
    need!("curl", "dnsmasq");
    let (Some(vectors), Some(caller)) = (shared("vectors/vpnw"), Caller::root()) else { return };
    let hosts = [
        ("api.github.com", "192.0.2.1"),
        ("api.partner.test", "192.0.2.2"),
        ("evil.example", "192.0.2.3"),
        ("tracker.office.internal", "10.9.0.1"),
    ];
    let network = Network::new(&caller, &hosts);
    let under = |file, hosts| fetch(&caller, &["--policy", vectors.join(file).to_str().unwrap()], hosts);
    under("agent.toml", "api.github.com").success();
    under("ci.toml", "api.partner.test").success();
    assert_eq!(network.take_requests(), 2);
    under("agent.toml", "evil.example").code(120);
    under("agent.toml", "tracker.office.internal").code(120);
    under("ci.toml", "api.github.com").code(120);
    under("office.toml", "api.github.com").code(121).one_line_error("no [policy] table");
    assert_eq!(network.take_requests(), 0);
}

#[test]
fn learn_then_guard_passes_the_same_run() {
    need!("curl", "dnsmasq", "python3");
    let Some(caller) = Caller::root() else { return };
    let hosts = [
        ("a.cdn.example", "192.0.2.1"),
        ("b.cdn.example", "192.0.2.1"),
        ("wiki.corp.example", "192.0.2.2"),
        ("unused.example", "192.0.2.3"),
        ("other.example", "192.0.2.4"),
    ];
    let network = Network::new(&caller, &hosts);
    let own_server = "import socket as s; l = s.create_server(('127.0.0.1', 0)); \
                      c = s.create_connection(l.getsockname()); l.accept()[0].send(b'x'); c.recv(1)";
    let public = "for host in a.cdn.example b.cdn.example wiki 192.0.2.9; do curl -sS http://$host/; done; \
                  getent hosts unused.example";
    let with_own_server = format!("{public}; python3 -Sc \"{own_server}\"");

    for (script, deny_private) in [(public, true), (&with_own_server, false)] {
        let run = |options: &[&str]| caller.guard_with(options, &["sh", "-ec", script]).run().success();
        let first = run(&[]);
        for options in [&[][..], &["--ports", "--wildcards"]] {
            let draft = caller.vpnw().arg("learn").args(options).arg(ledger_of(&first)).run().success();
            let draft = draft.stdout_has(&format!("deny_private = {deny_private}")).stdout;
            assert!(!draft.contains("127.0.0.53") && !draft.contains("example.corp"), "{draft}");
            caller.write("home/draft.toml", draft);
            assert_eq!(run(&["--policy=draft.toml"]).stdout, first.stdout);
            network.take_requests();
            fetch(&caller, &["--policy=draft.toml"], "other.example 192.0.2.3:81 192.0.2.4").code(120);
            assert_eq!(network.take_requests(), 0);
        }
    }
}

#[test]
fn a_draft_covers_claimed_names_and_failed_lookups() {
    need!("curl", "dnsmasq");
    let Some(caller) = Caller::root() else { return };
    let _network = Network::new(&caller, &[("db.prod.corp.example", "192.0.2.1")]);
    let script = "curl -sS http://localhost/; curl -sSpx 192.0.2.7:80 http://far.example:81/; \
                  RES_OPTIONS=ndots:1 curl -sS http://db.prod/; curl -s nope.test; true";
    let run = |options: &[&str]| caller.guard_with(options, &["sh", "-c", script]).run().success();
    let first = run(&[]);
    for options in [&[][..], &["--ports", "--wildcards"]] {
        let draft = caller.vpnw().arg("learn").args(options).arg(ledger_of(&first)).run().success();
        caller.write("home/draft.toml", draft.stdout_has("\"nope.test:53\"").stdout);
        let second = run(&["--policy=draft.toml"]);
        assert_eq!(second.stdout, first.stdout);
        let events = events(ledger_of(&second));
        let claims = of_type(&events, "connection.name");
        assert!(
            claims.len() >= 3 && claims.iter().all(|claim| claim["fields"]["denied"].is_null()),
            "{claims:?}"
        );
        fetch(&caller, &["--policy=draft.toml"], "data.nope.test").code(120);
    }
}
