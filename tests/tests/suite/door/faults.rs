//! Receipts through crashes and full disks.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::Write;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use ledger_core::read::{ReadOptions, read};
use ledger_tests::{CommandExt, Sandbox, sandbox, wait_for, wait_until};
use nix::mount::{MsFlags, mount};
use serde_json::{Value, json};

use super::{Client, daemon, decision, door, lines, row, with};

/// The receipt of each id in the book, which must hold none twice.
fn receipts_in(book: &Path) -> HashMap<String, Value> {
    let mut receipts = HashMap::new();
    let sink = |entry: ledger_core::read::Entry| {
        let fields =
            entry.event().filter(|event| event.kind.starts_with("member.")).map(|event| event.fields);
        if let Some(Value::String(id)) =
            fields.map(|fields| serde_json::from_str::<Value>(fields).unwrap()["id"].take())
        {
            let twice = receipts.insert(id, json!({"run": entry.run, "n": entry.n, "h": entry.hash}));
            assert_eq!(twice, None, "{}", entry.position());
        }
        ControlFlow::Continue(())
    };
    read(book, &ReadOptions::default(), sink).unwrap();
    receipts
}

/// Pipelines rows and decisions until told to stop, and after a crash sends again what has no receipt.
fn member(number: usize, door: &Path, receipted: &AtomicU64, stop: &AtomicBool) -> Vec<(String, Value)> {
    let (mut receipts, mut unanswered, mut next) = (Vec::new(), VecDeque::<Value>::new(), 0);
    while !(stop.load(Relaxed) && unanswered.is_empty()) {
        let mut client = wait_for("the door", || Client::connect(door));
        let mut exchange = || {
            loop {
                while unanswered.len() < 8 && !stop.load(Relaxed) {
                    let id = format!("{number}-{next}");
                    let wallet = format!("w{}", number % 5);
                    unanswered.push_back(if next % 4 == 0 {
                        with(decision(&wallet, next), "id", id)
                    } else {
                        row(id)
                    });
                    next += 1;
                }
                unanswered.front()?;
                client.send(lines(unanswered.make_contiguous()))?;
                while let Some(record) = unanswered.front() {
                    receipts.push((record["id"].as_str().unwrap().to_owned(), client.reply()?));
                    unanswered.pop_front();
                    receipted.fetch_add(1, Relaxed);
                }
            }
        };
        let _: Option<()> = exchange();
    }
    receipts
}

#[test]
fn fifty_clients_lose_and_double_nothing_through_kill_9() {
    let sandbox = sandbox!();
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let (mut rng, path) = (fastrand::Rng::with_seed(seed), door(&sandbox));
    sandbox.write("config.toml", "[segment]\nsize = '256 KiB'\n");
    let (receipted, stop) = (AtomicU64::new(0), AtomicBool::new(false));
    let mut recorder = daemon(&sandbox, &["--config", "config.toml"]);
    let (receipts, recorder) = thread::scope(|scope| {
        let (path, receipted, stop) = (&path, &receipted, &stop);
        let members: Vec<_> =
            (0..50).map(|number| scope.spawn(move || member(number, path, receipted, stop))).collect();
        for _ in 0..8 {
            let enough = receipted.load(Relaxed) + rng.u64(1..2000);
            wait_until("more receipts", || receipted.load(Relaxed) >= enough);
            recorder.kill();
            recorder = daemon(&sandbox, &["--config", "config.toml"]);
        }
        stop.store(true, Relaxed);
        (members.into_iter().flat_map(|member| member.join().unwrap()).collect::<HashMap<_, _>>(), recorder)
    });
    recorder.stop().success();
    println!("{} receipts", receipts.len());
    assert!(receipts == receipts_in(&sandbox.book()), "the book and the receipts differ");
    sandbox.vpnw().args(["verify", "book"]).run().success().stdout_has("in 5 vaults");
}

fn mount_small_book(sandbox: &Sandbox) {
    fs::create_dir(sandbox.book()).unwrap();
    mount(Some("small"), &sandbox.book(), Some("tmpfs"), MsFlags::empty(), Some("size=32m")).unwrap();
}

#[test]
fn a_full_disk_gives_errors_and_never_a_false_receipt() {
    let sandbox = sandbox!();
    mount_small_book(&sandbox);
    let recorder = daemon(&sandbox, &[]);
    let mut client = Client::of(&sandbox);
    let record = |id: u64| with(with(decision("w", id), "id", id.to_string()), "reason", "é".repeat(1000));
    let mut receipts = HashMap::from([("0".to_owned(), client.ask(&record(0)))]);

    let mut filler = File::create(sandbox.book().join("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    drop(filler);
    client.send(lines(&(1..20).map(record).collect::<Vec<_>>()));
    let replies: Vec<_> = (1..20).map(|_| client.reply().unwrap()).collect();
    assert!(replies.iter().any(|reply| reply["retry"] == true), "{replies:?}");
    receipts
        .extend((1..).map(|id: u64| id.to_string()).zip(replies).filter(|(_, reply)| reply["retry"] != true));

    fs::remove_file(sandbox.book().join("filler")).unwrap();
    for id in (0..20).rev() {
        let receipt =
            wait_for("a receipt", || Some(client.ask(&record(id))).filter(|reply| reply["retry"] != true));
        assert_eq!(*receipts.entry(id.to_string()).or_insert(receipt.clone()), receipt);
    }
    recorder.stop().success();
    assert_eq!(receipts_in(&sandbox.book()), receipts);
    sandbox.vpnw().args(["verify", "book"]).run().success().stdout_has("decisions: 20 in 1 vault");
}

#[test]
fn a_low_disk_holds_rows_to_a_modest_rate() {
    let sandbox = sandbox!();
    mount_small_book(&sandbox);
    let _recorder = daemon(&sandbox, &[]);
    fs::write(sandbox.book().join("filler"), vec![1; 30 << 20]).unwrap();
    sandbox.wait_for_event("disk.low", |_| true);
    let mut client = Client::of(&sandbox);
    client.ask(&row("first"));
    let start = Instant::now();
    client.send(lines(&(0..400).map(row).collect::<Vec<_>>()));
    (0..400).for_each(|_| assert!(client.reply().unwrap()["h"].is_string()));
    assert!(start.elapsed().as_secs_f64() > 1.0, "{:?}", start.elapsed());
}
