//! Shipping events to a real JetStream.

use std::ops::ControlFlow;

use ledger_core::Event;
use ledger_core::read::{self, ReadOptions};
use ledger_tests::{CommandExt, Sandbox, sandbox};
use serde_json::{Value, json};

use super::Shipper;
use super::servers::{certificate, nats_server};
use crate::verify_fixture::{fill, send};

const URL: &str = "nats://127.0.0.1";

/// The stream holds each of the book's entries once, in order, and each event byte for byte.
#[track_caller]
fn assert_shipped(sandbox: &Sandbox, shippers: &[&Shipper]) {
    let stream = sandbox
        .command("python3")
        .args(["-c", include_str!("read_stream.py"), "VPNW"])
        .run()
        .success()
        .json_lines();
    for shipper in shippers {
        let subject = format!("vpnw.{}", read::shelf(&shipper.book()).unwrap()[0].run);
        let mut messages = stream.iter().filter(|message| message["subject"] == subject);
        let compare = |entry: read::Entry<'_>| {
            let message = messages.next().expect("an entry is missing");
            assert_eq!(message["id"], format!("{}:{}", entry.run, entry.n));
            match entry.event() {
                Some(event) => assert_eq!(message["body"], event.json),
                None => assert_eq!(
                    message["body"].as_str().unwrap().parse::<Value>().unwrap()["fields"]["count"],
                    7
                ),
            }
            ControlFlow::Continue(())
        };
        assert!(read::read(shipper.book(), &ReadOptions::default(), compare).unwrap().entries > 0);
        assert_eq!(messages.next(), None);
    }
}

#[test]
fn two_books_arrive_whole_and_in_order_through_kills_of_both_ends() {
    let sandbox = sandbox!();
    let Some(mut server) = nats_server(&sandbox, &[]) else { return };
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let shippers = [(); 2].map(|()| Shipper::to(URL, Vec::new()));
    let mut stores = shippers.each_ref().map(Shipper::open_book);
    let mut steady = shippers[0].follow();
    for round in 0..6 {
        for store in &mut stores {
            send(store, 400);
            store.append_lost(7).unwrap();
            fill(store, round % 2);
            store.sync().unwrap();
        }
        let doomed = shippers[1].follow();
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..300)));
        if round == 3 {
            server.kill();
            fill(&mut stores[0], 1);
            steady.wait_for_stderr("cannot ship events");
            server = nats_server(&sandbox, &[]).unwrap();
        }
        doomed.kill();
    }
    stores.into_iter().for_each(|store| drop(store.end(None).unwrap()));
    steady.wait_for_stderr("shipping events again");
    shippers[1].once().success();
    steady.stop().success();
    shippers[0].once().success();
    assert_shipped(&sandbox, &[&shippers[0], &shippers[1]]);
}

#[test]
fn a_book_that_lacks_the_streams_last_message_is_changed() {
    let sandbox = sandbox!();
    let Some(_server) = nats_server(&sandbox, &[]) else { return };
    let shipper = Shipper::to(URL, Vec::new());
    shipper.record(5);
    shipper.verify().code(2).stdout_has("holds nothing");
    shipper.back_up("older");
    shipper.record(5);
    shipper.once().success();
    shipper.verify().success().stdout_has("the stream's last message matches");
    shipper.restore("older");
    shipper.record(50);
    shipper.verify().code(1).stdout_has("CHANGED");
    shipper.ship().run().code(1).stderr_has("ALARM");
}

#[test]
fn an_event_too_long_for_the_server_is_never_skipped() {
    let sandbox = sandbox!();
    sandbox.write("small.conf", "max_payload: 8192");
    let Some(server) = nats_server(&sandbox, &["--config", "small.conf"]) else { return };
    let shipper = Shipper::to(URL, Vec::new());
    let mut store = shipper.open_book();
    store.append(&Event::now("note", json!({"text": "x".repeat(9000)}))).unwrap();
    store.end(None).unwrap();
    shipper.once().code(2).stderr_has("raise the server's max_payload");
    server.stop();
    let _server = nats_server(&sandbox, &[]);
    shipper.once().success();
    assert_shipped(&sandbox, &[&shipper]);
}

#[test]
fn it_logs_in_over_tls_and_never_shows_the_password() {
    let sandbox = sandbox!();
    let root = certificate(&sandbox, "server");
    let options = "--user ann --pass hidden@1 --tls --tlscert server.crt --tlskey server.key";
    let Some(_server) = nats_server(&sandbox, &options.split(' ').collect::<Vec<_>>()) else { return };
    let trusting = || vec![("SSL_CERT_FILE", root.clone())];
    let login = [("NATS_USER", "ann".into()), ("NATS_PASSWORD", "hidden@1".into())];
    for (url, variables, code, said) in [
        ("tls://ann:hidden%401@127.0.0.1", trusting(), 0, ""),
        ("nats://127.0.0.1/audit.net", [trusting(), login.into()].concat(), 0, ""),
        ("nats://ann:hidden@127.0.0.1", trusting(), 2, "refuses the login"),
        ("nats://ann:hidden%401@127.0.0.1", Vec::new(), 2, "TLS failed"),
    ] {
        let shipper = Shipper::to(url, variables);
        shipper.record(1);
        assert!(!shipper.once().code(code).stderr_has(said).stderr.contains("hidden"));
    }
}
