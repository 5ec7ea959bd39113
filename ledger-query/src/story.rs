//! All that a ledger holds about one flow.

use std::ops::ControlFlow;

use foldhash::HashMap;
use ledger_core::read::ReadError;
use serde::Deserialize;

use crate::event::{Event, Kind};
use crate::filter::Window;
use crate::flow::Flow;
use crate::log::StoredEvent;
use crate::process::Processes;
use crate::read::{Answer, Item, Source, without_doubted};

#[derive(Debug, Default)]
pub struct Story {
    pub flow: Flow,
    /// The process that began the flow, then its parents, nearest first.
    pub ancestry: Vec<Ancestor>,
    /// In the ledger's order: the starts of those processes, then the flow's own events and its program's digest.
    pub events: Vec<StoredEvent<'static>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Ancestor {
    pub pid: u32,
    pub proc: Option<String>,
    pub exe: Option<String>,
    pub cmd: Option<String>,
    /// Empty if it had exited, or started outside the ledger.
    pub argv: Vec<String>,
    pub(crate) parents: Vec<Ancestor>,
}

struct Running {
    /// Its place among the starts.
    order: u64,
    process: Ancestor,
    /// Its start, and its digest if that came later.
    events: Vec<StoredEvent<'static>>,
}

#[derive(Default)]
struct Teller {
    story: Story,
    processes: Processes,
    running: HashMap<u32, Running>,
    starts: u64,
}

impl Source<'_> {
    /// The story of flow `conn`, if the ledger has one.
    pub fn story(self, conn: u64) -> Result<Answer<Option<Story>>, ReadError> {
        without_doubted(|doubted| {
            let mut teller = Teller::default();
            let answer = self.scan(Window::default(), doubted, |entry, item| {
                if let Item::Event(event) = item {
                    teller.observe(conn, event, || StoredEvent::new(entry.position(), event).into_owned());
                }
                ControlFlow::Continue(())
            })?;
            Ok(answer.with(Some(teller.story).filter(|story| !story.events.is_empty())))
        })
    }
}

impl Teller {
    fn observe(&mut self, conn: u64, event: &Event<'_>, stored: impl Fn() -> StoredEvent<'static>) {
        let process = self.processes.observe(event);
        let proc = event.fields.proc.as_deref();
        if event.conn == Some(conn) {
            if self.story.events.is_empty() {
                self.trace_ancestry(event);
            }
            if event.kind.describes_flow() {
                self.story.flow.apply(event, process);
            }
            self.story.events.push(stored());
        } else if let (Kind::ProcessStart, Some(pid)) = (event.kind, event.pid) {
            self.starts += 1;
            let process = Ancestor { pid, ..event.fields_as() };
            self.running.insert(pid, Running { order: self.starts, process, events: vec![stored()] });
        } else if let (Kind::ProcessExit, Some(pid)) = (event.kind, event.pid) {
            self.running.remove(&pid);
        } else if event.stored.kind == "process.digest" {
            if self.story.ancestry.first().is_some_and(|sender| sender.proc.as_deref() == proc) {
                self.story.events.push(stored());
            } else if let Some(running) = event.pid.and_then(|pid| self.running.get_mut(&pid)) {
                running.events.extend((running.process.proc.as_deref() == proc).then(stored));
            }
        }
    }

    fn trace_ancestry(&mut self, first: &Event<'_>) {
        let Some(pid) = first.pid else { return };
        let mut starts = Vec::new();
        let mut complete = |named: Ancestor| {
            let is_same = |running: &Running| named.proc.is_none() || running.process.proc == named.proc;
            let Some(running) = self.running.remove(&named.pid).filter(is_same) else { return named };
            starts.push((running.order, running.events));
            running.process
        };
        let mut sender = complete(Ancestor { pid, ..first.fields_as() });
        let parents = std::mem::take(&mut sender.parents);
        self.story.ancestry = [sender].into_iter().chain(parents.into_iter().map(complete)).collect();
        starts.sort_by_key(|(order, _)| *order);
        self.story.events = starts.into_iter().flat_map(|(_, events)| events).collect();
    }
}
