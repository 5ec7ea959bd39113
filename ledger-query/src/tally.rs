//! Adds events up to destinations, in one pass. Only open flows and rows are held.

use std::collections::hash_map::Entry;
use std::mem;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::Value;

use crate::destination::{Destination, Place, Traffic};
use crate::event::{Event, Kind};
use crate::filter::Filter;
use crate::flow::{Bytes, Flow, NameSource, Peer};
use crate::lookups::{LookedUpDomain, Lookups};
use crate::process::{Process, Processes};
use crate::recent::Recent;
use crate::rows::{self, Rows};

#[derive(Clone, Debug)]
pub enum GroupBy {
    Program,
    Unit,
    /// Hours of this zone.
    Hour(TimeZone),
}

/// "Where did data go?", narrowed and arranged.
#[derive(Clone, Debug, Default)]
pub struct Question {
    pub filter: Filter,
    pub by: Option<GroupBy>,
    /// Only destinations and names that the ledger does not show before this time.
    pub new_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Findings {
    /// By bytes sent, within groups that are in order of time or of bytes sent.
    pub destinations: Vec<Destination>,
    pub lookups: Vec<LookedUpDomain>,
    pub departures: Vec<Departure>,
}

impl Findings {
    /// The sum of all rows.
    pub fn total(&self) -> Traffic {
        Traffic::sum(&self.destinations)
    }
}

/// A process left the guarded cgroup, so what it sent afterwards is not recorded.
#[derive(Clone, Debug, Serialize)]
pub struct Departure {
    pub time: Timestamp,
    pub pid: Option<u32>,
    pub exe: Option<Arc<str>>,
    pub to: Option<String>,
}

/// A flow's name may come late, so it joins a row only when it ends.
struct OpenFlow {
    flow: Flow,
    began: Timestamp,
    last_event: Timestamp,
    /// What falls in the time asked about; when grouping by hour, in its latest hour.
    share: Option<Share>,
    earlier_shares: Vec<Share>,
}

struct Share {
    hour: Option<Arc<str>>,
    traffic: Traffic,
}

/// Enough of an ended flow to tell a repeated event from news.
struct EndedFlow {
    row: Option<usize>,
    bytes: Bytes,
}

pub(crate) struct Tally<'q> {
    question: &'q Question,
    processes: Processes,
    open: HashMap<u64, OpenFlow>,
    ended: Recent<EndedFlow>,
    rows: Rows,
    /// The identities of destinations from before `new_since`.
    old: HashSet<Place>,
    lookups: Lookups,
    departures: Vec<Departure>,
    hours: Hours,
}

impl<'q> Tally<'q> {
    pub fn new(question: &'q Question) -> Self {
        Self {
            question,
            processes: Processes::default(),
            open: HashMap::default(),
            ended: Recent::default(),
            rows: Rows::default(),
            old: HashSet::default(),
            lookups: Lookups::default(),
            departures: Vec::new(),
            hours: Hours::default(),
        }
    }

    pub fn observe(&mut self, event: &Event<'_>) {
        match (event.kind, event.conn) {
            // These say nothing of their process, and are most of a ledger.
            (Kind::Open | Kind::Totals | Kind::Close, Some(conn)) if self.open.contains_key(&conn) => {
                self.flow_event(conn, event, None);
            }
            (kind, conn) => {
                let process = self.processes.observe(event);
                match (kind, conn) {
                    (Kind::DnsQuery, _) => self.lookup(event, process.as_deref()),
                    (Kind::ProcessLeave, _) => self.departure(event, process.as_deref()),
                    (_, Some(conn)) if kind.describes_flow() => self.flow_event(conn, event, process),
                    (Kind::Deny, None) => self.lone_denial(event, process),
                    _ => {}
                }
            }
        }
    }

    pub fn finish(mut self) -> Findings {
        for flow in mem::take(&mut self.open).into_values() {
            self.settle(flow);
        }
        let mut destinations = self.rows.into_vec();
        if !self.old.is_empty() {
            destinations.retain(|row| !self.old.contains(&identity(&row.place)));
        }
        rows::sort(&mut destinations, self.question.by.as_ref());
        Findings { destinations, lookups: self.lookups.finish(), departures: self.departures }
    }

    fn flow_event(&mut self, conn: u64, event: &Event<'_>, process: Option<Arc<Process>>) {
        let window = self.question.filter.window;
        let mut entry = match self.open.entry(conn) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => match self.ended.get_mut(conn) {
                // A recorder that takes over from a crashed one may end a flow again, with higher totals.
                Some(ended) => {
                    let more = ended.bytes.advance(event.fields);
                    if let Some(row) = ended.row.filter(|_| window.contains(event.ts)) {
                        self.rows.at(row).traffic.bytes.add(more);
                    }
                    return;
                }
                None => entry.insert_entry(OpenFlow::new(event.ts)),
            },
        };
        entry.get_mut().apply(event, process, self.question, &mut self.hours);
        if entry.get().flow.ended {
            let flow = entry.remove();
            let bytes = flow.flow.bytes;
            let row = self.settle(flow);
            self.ended.insert(conn, EndedFlow { row, bytes });
        }
    }

    /// A refusal before there was any flow.
    fn lone_denial(&mut self, event: &Event<'_>, process: Option<Arc<Process>>) {
        let mut flow = OpenFlow::new(event.ts);
        flow.apply(event, process, self.question, &mut self.hours);
        self.settle(flow);
    }

    /// Adds a flow to its rows, and returns the last of them.
    fn settle(&mut self, open: OpenFlow) -> Option<usize> {
        let OpenFlow { flow, began, share, earlier_shares, .. } = open;
        let place = Place::of(&flow);
        // Other names that DNS gave for the address were not contacted for all we know.
        let claimed = flow.names.iter().filter(|name| name.source != NameSource::Dns).map(|name| &name.host);
        claimed.chain(&place.host).for_each(|host| self.lookups.exclude(host));
        if self.question.new_since.is_some_and(|since| began < since) {
            self.old.extend([identity(&place), identity(&Place { host: None, ..place.clone() })]);
        }
        let last_share = share.filter(|_| self.question.filter.admits_flow(&flow))?;
        let process = flow.process.as_deref();
        let group = match self.question.by {
            Some(GroupBy::Program) => process.and_then(|process| process.exe.clone()),
            Some(GroupBy::Unit) => {
                process.and_then(|process| process.unit.clone().or_else(|| process.container.clone()))
            }
            _ => None,
        };
        // A flow that spans hours is counted in the first, and only its bytes in the others.
        let (mut connections, mut failed, mut denied) = (1, flow.failed.into(), flow.denied.into());
        let mut add = |Share { hour, traffic }: Share, place: Place| {
            let index = self.rows.index_of(Place { group: hour.or_else(|| group.clone()), ..place });
            let row = self.rows.at(index);
            row.traffic.add(&Traffic { connections, failed, denied, ..traffic });
            row.details.add(&flow);
            (connections, failed, denied) = (0, 0, 0);
            index
        };
        for share in earlier_shares {
            add(share, place.clone());
        }
        Some(add(last_share, place))
    }

    fn lookup(&mut self, event: &Event<'_>, asker: Option<&Process>) {
        let Some(host) = event.fields.host.as_deref() else { return };
        let to_resolver = event.conn.and_then(|conn| self.open.get(&conn)).map(|open| &open.flow);
        let filter = &self.question.filter;
        if self.question.new_since.is_some_and(|since| event.ts < since) {
            self.lookups.exclude(host);
        } else if filter.window.contains(event.ts) && filter.admits_lookup(host, to_resolver, asker) {
            let asker = asker.filter(|asker| asker.exe.is_some());
            self.lookups.count(
                host,
                event.ts,
                asker.or(to_resolver.and_then(|flow| flow.process.as_deref())),
            );
        }
    }

    /// Whatever is asked, a process that left before its end may have sent there unseen.
    fn departure(&mut self, event: &Event<'_>, process: Option<&Process>) {
        if event.ts <= self.question.filter.window.until {
            let to = event.fields_as::<Value>()["to"].as_str().map(str::to_owned);
            let exe = process.and_then(|process| process.exe.clone());
            self.departures.push(Departure { time: event.ts, pid: event.pid, exe, to });
        }
    }
}

impl OpenFlow {
    fn new(began: Timestamp) -> Self {
        Self { flow: Flow::default(), began, last_event: began, share: None, earlier_shares: Vec::new() }
    }

    fn apply(
        &mut self,
        event: &Event<'_>,
        process: Option<Arc<Process>>,
        question: &Question,
        hours: &mut Hours,
    ) {
        let bytes = self.flow.apply(event, process);
        // The bytes moved at some time since the flow's previous count.
        let from = if bytes == Bytes::default() { event.ts } else { self.last_event };
        if matches!(event.kind, Kind::Totals | Kind::Close) {
            self.last_event = event.ts;
        }
        if !question.filter.window.overlaps(from, event.ts) {
            return;
        }
        let hour = match &question.by {
            Some(GroupBy::Hour(zone)) => Some(hours.label(event.ts, zone)),
            _ => None,
        };
        self.earlier_shares.extend(self.share.take_if(|share| share.hour != hour));
        let share = self.share.get_or_insert(Share { hour, traffic: Traffic::NONE });
        share.traffic.add(&Traffic { bytes, first: event.ts, last: event.ts, ..Traffic::NONE });
    }
}

/// Names hours, and remembers the last, since events come in order.
#[derive(Default)]
struct Hours(Option<(i64, Arc<str>)>);

impl Hours {
    fn label(&mut self, time: Timestamp, zone: &TimeZone) -> Arc<str> {
        let minute = time.as_second().div_euclid(60);
        self.0.take_if(|(known, _)| *known != minute);
        let label = || time.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%dT%H:00%:z").to_string().into();
        Arc::clone(&self.0.get_or_insert_with(|| (minute, label())).1)
    }
}

/// What makes a destination the same as an earlier one: a name keeps its identity when its address changes.
fn identity(place: &Place) -> Place {
    let peer = match place.host {
        Some(_) => Peer { port: place.peer.port, ..Peer::default() },
        None => place.peer.clone(),
    };
    Place { group: None, peer, ..place.clone() }
}
