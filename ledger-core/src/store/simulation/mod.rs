//! Drives the real store on a simulated disk, and lets every write, sync and rename go wrong in turn.
//! `VPNW_SEED` replays a failure.

mod disk;

use std::cell::RefCell;
use std::sync::Arc;

use serde_json::{Value, json};

use self::disk::{Mishap, SimFolder};
use super::*;
use crate::PublicKey;
use crate::read::{Outside, ReadError, ReadOptions, Report, Verdict, read_folder, scan};
use crate::sealing::KEY_LIFE;
use crate::tree::Checkpoint;

/// A recorder that numbers its events, and after trouble goes on from the last that the book holds.
struct Recorder {
    folder: SimFolder,
    key: SigningKey,
    limits: BookOptions,
    rng: fastrand::Rng,
    appended: u64,
    /// The last event that a sync has confirmed.
    confirmed: u64,
    elsewhere: RefCell<Elsewhere>,
}

/// What someone outside has seen of the book, and holds it to from then on.
#[derive(Default)]
struct Elsewhere {
    sealing_keys: Vec<PublicKey>,
    outside: Outside,
}

impl Recorder {
    /// Keeps the first sealing key and every checkpoint that the store has made public.
    fn keep_evidence(&self) {
        let Elsewhere { sealing_keys, outside } = &mut *self.elsewhere.borrow_mut();
        let Some(checkpoint) = Checkpoint::latest_in(&self.folder).unwrap() else { return };
        outside.checkpoints.push((checkpoint.size.to_string(), checkpoint));
        if sealing_keys.is_empty() {
            let name = crate::book::segments(&self.folder).unwrap().pop().unwrap();
            sealing_keys
                .push(scan::head(&self.folder, &name).unwrap().unwrap().opening.sealing.unwrap().first.key);
        }
    }

    fn key_files(&self) -> usize {
        self.folder.list().unwrap().iter().filter(|name| name.contains("key")).count()
    }

    fn read(&self) -> Result<(Report, Vec<u64>), ReadError> {
        self.keep_evidence();
        let Elsewhere { sealing_keys, outside } = &*self.elsewhere.borrow();
        let (keys, sealing_keys, outside) = (vec![self.key.public()], sealing_keys.clone(), outside.clone());
        let options =
            ReadOptions { keys, sealing_keys, outside, default_trace: true, ..ReadOptions::default() };
        let (mut events, mut conn) = (Vec::new(), 0);
        let report = read_folder(&self.folder, &options, |entry| {
            if let Some(event) = entry.event().filter(|event| event.kind == "test") {
                assert!(event.conn.unwrap() > conn, "a conn is used twice");
                conn = event.conn.unwrap();
                events.push(serde_json::from_str::<Value>(event.fields).unwrap()["id"].as_u64().unwrap());
            }
        })?;
        Ok((report, events))
    }

    /// Checks the book as a verifier would find it now, and returns the last event in it.
    fn check(&self, worst: Verdict) -> u64 {
        let (report, events) = match self.read() {
            Err(ReadError::EmptyBook { .. }) if self.confirmed == 0 => return 0,
            other => other.unwrap(),
        };
        assert!(report.verdict <= worst, "{}", report.headline());
        assert!(
            events.array_windows().all(|[a, b]| a + 1 == *b),
            "an event is missing or doubled: {events:?}"
        );
        if report.removed.is_some() && events.is_empty() {
            return self.confirmed;
        }
        assert!(report.removed.is_some() || events.first().is_none_or(|&first| first == 1), "{events:?}");
        let last = events.last().copied().unwrap_or(0);
        assert!(last >= self.confirmed, "confirmed events up to {} are lost: {events:?}", self.confirmed);
        last
    }

    fn append(&mut self, store: &mut LedgerStore) -> Result<(), StoreError> {
        for _ in 0..self.rng.u8(1..4) {
            let conn = Some(store.take_conn());
            store.append(&Event { conn, ..Event::now("test", json!({"id": self.appended + 1})) })?;
            self.appended += 1;
        }
        Ok(())
    }

    /// In about every second round, a minute passes.
    fn round(&mut self, store: &mut LedgerStore) -> Result<(), StoreError> {
        self.append(store)?;
        store.tick(if self.rng.bool() { store.segment.sealer.key_due + KEY_LIFE } else { Instant::now() });
        let (job, covered) = (store.begin_sync().unwrap(), self.appended);
        // Lines that are written while a job waits must not count as durable.
        self.append(store)?;
        let written = store.write();
        store.finish_sync(job.run())?;
        self.confirmed = covered;
        self.keep_evidence();
        written?;
        store.sync()?;
        self.confirmed = self.appended;
        Ok(())
    }

    /// One life of the process, to its clean end or its death.
    fn live(&mut self) -> Option<Ended> {
        let options = Options { checkpoint_every: 4, ..Options::new(Keys::Fixed(self.key.clone())) };
        let (mut store, _) =
            LedgerStore::open_in(Arc::new(self.folder.clone()), options, self.limits, Some(self.key.clone()))
                .ok()?;
        self.appended = self.check(Verdict::Intact);
        for rotate in [false, true, true, false] {
            let worked = self.round(&mut store).and_then(|()| if rotate { store.rotate() } else { Ok(()) });
            if worked.is_err() {
                assert!(store.append_lost(1).is_err() && store.sync().is_err(), "a failed store goes on");
                while store.recover().is_err() {
                    if self.folder.machine().dead {
                        return None;
                    }
                    self.check(Verdict::Intact);
                }
                assert_eq!(
                    self.check(Verdict::Intact),
                    self.confirmed,
                    "the book holds more than was durable"
                );
                assert!(self.read().unwrap().0.gaps.iter().any(|at| at.gap.cause == GapCause::WriteFailed));
                self.appended = self.confirmed;
            }
            if self.folder.machine().plan.is_none() {
                assert_eq!(self.key_files(), 1, "a key that has handed over is not erased");
            }
            let _ = store.upkeep().unwrap().run();
        }
        store.end(None).ok()
    }
}

/// Returns whether the mishap came before the work was done.
fn simulate(seed: u64, step: usize, mishap: Mishap, keep_bytes: Option<u64>) -> bool {
    // The trace is a real file here, so the verifier also shows that it never runs ahead of the book.
    let dir = tempfile::tempdir().unwrap();
    let folder = SimFolder::new(dir.path(), seed ^ step as u64);
    folder.machine().plan = Some((step, mishap));
    let limits = BookOptions { keep_bytes, ..BookOptions::default() };
    let (key, rng) = (SigningKey::generate(), fastrand::Rng::with_seed(seed));
    let mut recorder = Recorder {
        folder: folder.clone(),
        key,
        limits,
        rng,
        appended: 0,
        confirmed: 0,
        elsewhere: RefCell::default(),
    };
    // Two lives, so that the mishap also strikes a writer that is opening an existing book.
    let _ = recorder.live().and_then(|_| recorder.live());
    let struck = folder.machine().steps >= step;
    if mishap == Mishap::PowerLoss {
        folder.machine().lose_power();
    }
    (folder.machine().plan, _) = (None, recorder.check(Verdict::CutShort));
    folder.machine().dead = false;

    let ended = recorder.live().expect("the writer restarts unaided");
    assert_eq!(recorder.key_files(), 1, "an old sealing key is left");
    // What the cache showed and the disk lacked must not surface as a change later.
    folder.machine().lose_power();
    assert_eq!(recorder.check(Verdict::Intact), recorder.appended);
    let (report, _) = recorder.read().unwrap();
    assert_eq!((report.head, report.exit_code()), (Some(ended.head), 0));
    assert_eq!(report.vouched_by.len(), 3, "machine key, sealing keys and checkpoints vouch: {report:?}");
    assert_eq!(report.removed.is_some(), keep_bytes.is_some());
    struck
}

fn at_every_step(mishap: Mishap) {
    let seed = std::env::var("VPNW_SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    for keep_bytes in [None, Some(3000)] {
        let struck = (1..).take_while(|&step| {
            println!("seed {seed}, step {step}, keeping {keep_bytes:?}");
            simulate(seed, step, mishap, keep_bytes)
        });
        assert!(struck.count() > 100);
    }
}

#[test]
fn a_failure_at_any_step_loses_nothing_confirmed() {
    at_every_step(Mishap::Fail(1));
}

#[test]
fn a_run_of_failures_from_any_step_loses_nothing_confirmed() {
    at_every_step(Mishap::Fail(4));
}

#[test]
fn a_kill_at_any_step_loses_nothing_confirmed() {
    at_every_step(Mishap::Kill);
}

#[test]
fn a_kill_just_after_a_failure_loses_nothing_confirmed() {
    at_every_step(Mishap::FailThenKill);
}

#[test]
fn power_loss_at_any_step_loses_nothing_confirmed() {
    at_every_step(Mishap::PowerLoss);
}
