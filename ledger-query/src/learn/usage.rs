//! What a run's flows and lookups needed of a policy.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use ledger_core::policy::{Rule, Subject, is_private};
use serde::Deserialize;

use super::draft::{DNS_PORT, Draft, Evidence, LeftOut, Shape};
use crate::event::{Event, Kind};
use crate::flow::{Flow, Name, NameSource, normal_host};
use crate::process::Processes;

/// Linux picks a port from here up for a program that asks for any.
const EPHEMERAL_PORT_MIN: u16 = 32768;

#[derive(Default)]
pub struct Usage {
    shape: Shape,
    processes: Processes,
    open: HashMap<u64, (Flow, Judgement)>,
    needed: BTreeMap<Rule, Evidence>,
    left_out: BTreeSet<(LeftOut, String)>,
    /// Whether each name that was looked up has a private address.
    resolved: HashMap<String, bool>,
    /// Whether each of the others exists, as one that is asked for its SRV or TXT records does.
    without_address: HashMap<String, bool>,
    /// The ports on which the run itself took flows.
    own_ports: HashSet<u16>,
}

/// What the run's own policy said.
#[derive(Clone, Copy, Default, PartialEq)]
enum Judgement {
    #[default]
    Passed,
    /// A dry run let it through although no rule allowed it, which is how a draft is tried out and extended.
    Tolerated,
    Denied,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    rule: String,
    dry_run: bool,
    ips: Vec<IpAddr>,
}

impl Judgement {
    fn of(denial: &Event<'_>) -> Self {
        let Details { rule, dry_run, .. } = denial.fields_as();
        if dry_run && !rule.starts_with("deny[") { Self::Tolerated } else { Self::Denied }
    }
}

impl Usage {
    pub fn new(shape: Shape) -> Self {
        Self { shape, ..Self::default() }
    }

    pub fn observe(&mut self, event: &Event<'_>) {
        let process = self.processes.observe(event);
        let is_question = event.conn.is_none() || event.fields.proto.as_deref() == Some("dns");
        match (event.kind, event.conn, event.fields.host.as_deref()) {
            (Kind::DnsResult, _, Some(host)) => self.lookup(host, event),
            (Kind::Deny, _, Some(host)) if is_question => self.refused_question(host, event),
            (kind, Some(conn), _) if kind.describes_flow() => {
                if kind == Kind::Attempt {
                    self.open.entry(conn).or_default();
                }
                // What follows a flow's end only repeats it.
                let Some((flow, judgement)) = self.open.get_mut(&conn) else { return };
                flow.apply(event, process);
                if kind == Kind::Deny {
                    *judgement = Judgement::of(event);
                }
                if flow.ended
                    && let Some((flow, judgement)) = self.open.remove(&conn)
                {
                    self.settle(&flow, judgement);
                }
            }
            _ => {}
        }
    }

    fn refused_question(&mut self, host: &str, denial: &Event<'_>) {
        if Judgement::of(denial) == Judgement::Denied {
            self.left_out.insert((LeftOut::Denied, normal_host(host).into_owned()));
        }
    }

    fn lookup(&mut self, host: &str, result: &Event<'_>) {
        let host = normal_host(host).into_owned();
        let Details { ips, .. } = result.fields_as();
        if ips.is_empty() {
            *self.without_address.entry(host).or_default() |= result.fields.error.is_none();
        } else {
            *self.resolved.entry(host).or_default() |= ips.into_iter().any(is_private);
        }
    }

    fn settle(&mut self, flow: &Flow, judgement: Judgement) {
        let peer = &flow.peer;
        // For a flow that came in, a policy judges the program's own port.
        let port = if peer.inbound { flow.local_port } else { peer.port };
        let port = port.and_then(|port| u16::try_from(port).ok()).filter(|&port| port != 0);
        self.own_ports.extend(port.filter(|_| peer.inbound));
        let was_answered = flow.bytes.up > 0 || peer.proto == "tcp";
        if (peer.inbound && !was_answered) || peer.port == Some(DNS_PORT.into()) {
            return;
        }
        let subjects = self.subjects(flow, judgement);
        for subject in subjects {
            if judgement == Judgement::Denied {
                self.left_out.insert((LeftOut::Denied, Rule { subject, port }.to_string()));
                continue;
            }
            let rule = Rule { subject, port: port.filter(|_| self.shape.ports) };
            self.needed.entry(rule).or_default().add(Evidence {
                flows: 1,
                bytes_up: flow.bytes.up,
                programs: flow.senders().filter_map(|sender| sender.program()).map(Box::from).collect(),
                private: peer.ip.is_some_and(is_private),
                inbound: peer.inbound,
                tolerated: judgement == Judgement::Tolerated,
                names: 0,
            });
        }
    }

    /// The names by which the flow found its address, or else the address; and the server name that it claimed.
    fn subjects(&mut self, flow: &Flow, judgement: Judgement) -> BTreeSet<Subject> {
        let names = flow.names.iter().filter(|_| !flow.peer.inbound);
        // A target that was asked of a proxy has a port of its own. VPN Works records the destination without one.
        let was_looked_up = |name: &&Name| {
            name.source == NameSource::Dns || (name.source == NameSource::Proxy && name.port.is_none())
        };
        let looked_up: BTreeSet<&str> = names.clone().filter(was_looked_up).map(|name| &*name.host).collect();
        let claimed = names.filter(|name| matches!(name.source, NameSource::Tls | NameSource::Quic));
        let claimed: BTreeSet<&str> = claimed.map(|name| &*name.host).collect();

        // Of several names with this address, the one that was claimed is the one that was meant.
        let meant = if claimed.is_disjoint(&looked_up) { looked_up } else { &looked_up & &claimed };
        let mut subjects: BTreeSet<_> = meant.into_iter().filter_map(|host| self.host(host)).collect();
        if subjects.is_empty() {
            subjects.extend(flow.peer.ip.map(|ip| Subject::Range(ip.into())));
        }
        if judgement != Judgement::Denied && !subjects.is_empty() {
            subjects.extend(claimed.into_iter().filter_map(|host| self.host(host)));
        }
        subjects
    }

    /// The program chose the name, and could have chosen one that reads as a wildcard, a range or a port.
    fn host(&mut self, name: &str) -> Option<Subject> {
        let subject = Subject::Host(name.to_owned());
        if name.parse::<Rule>().is_ok_and(|rule| rule.subject == subject) {
            return Some(subject);
        }
        self.left_out.insert((LeftOut::NoHostName, name.to_owned()));
        None
    }

    pub fn finish(mut self) -> Draft {
        for (flow, judgement) in std::mem::take(&mut self.open).into_values() {
            self.settle(&flow, judgement);
        }
        self.free_ports_picked_at_random();
        self.sort_out_names_without_address();
        for (name, private) in std::mem::take(&mut self.resolved) {
            let denied = self.left_out.contains(&(LeftOut::Denied, name.clone()));
            if !denied && let Some(subject) = self.host(&name) {
                self.need_lookup(subject, private);
            }
        }
        Draft::new(self.needed, self.left_out, self.shape)
    }

    /// A name that was only looked up needs a rule too, or the question would be refused.
    fn need_lookup(&mut self, subject: Subject, private: bool) {
        let any_port = Rule { subject, port: None };
        let first = self.needed.range(&any_port..).next();
        if first.is_some_and(|(rule, _)| rule.subject == any_port.subject) {
            return;
        }
        let rule = Rule { port: self.shape.ports.then_some(DNS_PORT), ..any_port };
        self.needed.insert(rule, Evidence { private, ..Evidence::default() });
    }

    /// The run's own server on a port that the kernel picked will have another one next time.
    fn free_ports_picked_at_random(&mut self) {
        let is_random = |port| port >= EPHEMERAL_PORT_MIN && self.own_ports.contains(&port);
        let on_loopback =
            |rule: &Rule| matches!(rule.subject, Subject::Range(range) if range.addr().is_loopback());
        let random =
            self.needed.extract_if(.., |rule, _| on_loopback(rule) && rule.port.is_some_and(is_random));
        for (rule, evidence) in random.collect::<Vec<_>>() {
            self.needed.entry(Rule { port: None, ..rule }).or_default().add(evidence);
        }
    }

    /// A resolver tries a name with each search domain and alone. Those misses need no rule, and no mention.
    fn sort_out_names_without_address(&mut self) {
        let mut names = std::mem::take(&mut self.without_address);
        let resolved_stems: HashSet<&str> = self.resolved.keys().flat_map(|name| stems(name)).collect();
        names.retain(|name, _| {
            !resolved_stems.contains(name.as_str())
                && !stems(name).any(|stem| self.resolved.contains_key(stem))
        });
        for (name, exists) in names {
            if exists {
                self.resolved.insert(name, false);
            } else {
                self.left_out.insert((LeftOut::Unresolved, name));
            }
        }
    }
}

/// `a`, `a.b` and `a.b.c`, of `a.b.c`.
fn stems(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(dot, _)| &name[..dot]).chain([name])
}
