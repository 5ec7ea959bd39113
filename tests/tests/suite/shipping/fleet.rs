//! Three real recorders ship to one bucket, and ClickHouse reads it in place.

use std::fs;
use std::path::Path;

use ledger_tests::{CommandExt, Sandbox, sandbox, wait_until};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::servers::{ACCESS_KEY, Minio, S3_ENDPOINT, SECRET_KEY, installed};

const HOSTS: [&str; 3] = ["web-1", "web-2", "db.example"];
const DESTINATIONS: [&str; 7] = [
    "127.0.0.7",
    "Evil.example.",
    "up.evil.example",
    "notevil.example",
    "0:0::1",
    "::ffff:127.0.0.8",
    "nobody.example",
];

/// One flow stays open over a new segment and a crash, until a line comes on standard input.
const AGENT: &str = r#"
import socket, sys
scale = int(sys.argv[1])
def post(address, host, size):
    connection = socket.create_connection((address, 8080))
    connection.sendall(f"POST / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode() + bytes(size * scale))
    return connection
long = post("127.0.0.7", "UP.evil.example", 1000)
post("127.0.0.8", "notevil.example", 30).close()
for _ in range(scale):
    post("127.0.0.8", "evil.example", 70).close()
    socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendto(bytes(scale), ("::1", 9))
socket.socket().connect_ex(("127.0.0.7", 1))
print("sent")
input()
long.sendall(bytes(500 * scale))
long.close()
"#;

fn record(sandbox: &Sandbox, host: &str, scale: usize) {
    nix::unistd::sethostname(host).unwrap();
    let daemon = sandbox.daemon(&[]);
    let mut agent = sandbox.python(AGENT).arg(scale.to_string()).start();
    agent.wait_for_stdout("sent");
    sandbox.wait_for_event("connection.error", |_| true);
    daemon.signal(Signal::SIGUSR1);
    wait_until("a new segment begins", || ledger_tests::of_type(&sandbox.events(), "run.start").len() == 2);
    daemon.kill();
    let daemon = sandbox.daemon(&[]);
    std::io::Write::write_all(agent.stdin(), b"\n").unwrap();
    agent.wait().success();
    daemon.stop().success();
    fs::rename(sandbox.book(), sandbox.path(host)).unwrap();
}

/// What `vpnw where` says of each host, in the query's order.
fn by_where(sandbox: &Sandbox, destination: &str) -> Vec<Value> {
    let mut hosts: Vec<_> = HOSTS
        .iter()
        .map(|host| {
            let answer =
                sandbox.vpnw().args(["where", host, "--json", "--host", destination]).run().success().json();
            let sum = |key: &str| {
                answer["destinations"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|row| row[key].as_u64().unwrap())
                    .sum::<u64>()
            };
            json!([host, sum("connections"), sum("bytes_up"), sum("bytes_down")])
        })
        .filter(|row| row[1] != 0)
        .collect();
    hosts.sort_by_key(|row| std::cmp::Reverse(row[2].as_u64()));
    hosts
}

#[test]
fn the_sql_agrees_with_where_over_three_hosts() {
    let sandbox = sandbox!();
    let (Some(python), Some(minio)) = (installed("chdb/bin/python"), Minio::start(&sandbox)) else { return };
    unshare(CloneFlags::CLONE_NEWUTS).unwrap();
    let _listener = std::net::TcpListener::bind("0.0.0.0:8080").unwrap();
    let vpnw = || {
        let mut vpnw = sandbox.vpnw();
        vpnw.env("AWS_EC2_METADATA_DISABLED", "true").envs(minio.variables());
        vpnw
    };
    for (index, host) in HOSTS.iter().enumerate() {
        record(&sandbox, host, index + 1);
        vpnw().args(["ship", host, "--once", "--to", "s3://locked/fleet"]).run().success();
    }
    vpnw()
        .args(["verify", "s3://locked/fleet"])
        .run()
        .code(2)
        .stdout_has("it holds 3 books")
        .stdout_has("web-2/book");
    vpnw()
        .args(["verify", "s3://locked/fleet", "--book", "WEB-2"])
        .run()
        .success()
        .stdout_has("segments 1 to 3");
    vpnw().args(["verify", "web-1", "--sink", "s3://locked/fleet"]).run().success();

    let view = format!(
        "CREATE VIEW segments AS SELECT _path AS path, line FROM s3('{S3_ENDPOINT}/locked/fleet/segments/day=*/*/*/*.zst', \
         '{ACCESS_KEY}', '{SECRET_KEY}', 'LineAsString', 'line String')"
    );
    let query = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fleet/hosts-by-destination.sql");
    let mut clickhouse = sandbox.command(python);
    clickhouse
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .args(["-c", include_str!("query.py"), &view])
        .arg(query);
    let answers = clickhouse.args(DESTINATIONS).run().success().json_lines();
    for (destination, answer) in DESTINATIONS.iter().zip(&answers) {
        let rows = answer.as_array().unwrap().iter().map(|row| json!(row.as_array().unwrap()[..4]));
        assert_eq!(rows.collect::<Vec<_>>(), by_where(&sandbox, destination), "{destination}");
    }
    let hosts_found: Vec<_> = answers.iter().map(|answer| answer.as_array().unwrap().len()).collect();
    assert_eq!(hosts_found, [3, 3, 3, 3, 3, 3, 0]);
    let request = "POST / HTTP/1.1\r\nHost: UP.evil.example\r\n\r\n".len();
    assert_eq!(answers[2][0][2], request + 3 * 1500, "the long flow of the third host");
}
