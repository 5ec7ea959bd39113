//! DNS questions, and the answers that match them.

use std::net::IpAddr;
use std::sync::Arc;

use domain::base::iana::Rcode;
use domain::base::wire::ParseError;
use domain::base::{Message, ParsedName, Question, Rtype};
use domain::rdata::{A, Aaaa, Cname};
use foldhash::HashMap;

use super::bindings::Bindings;
use super::bounded::Bounded;
use super::{Direction, DnsMalformed, DnsQuery, DnsResult, Fields, Finding, Payload};

const PENDING_BYTES_MAX: usize = 2 << 20;
const MALFORMED_FLOWS_MAX: usize = 1024;
const CNAMES_MAX: usize = 16;
/// Resolvers answer one question a message; this bounds the work on a message made to have thousands.
const ANSWERED_QUESTIONS_MAX: usize = 16;

type Name<'a> = ParsedName<&'a [u8]>;

/// What an answer must repeat to be believed.
#[derive(PartialEq, Eq, Hash)]
struct Asked {
    conn: u64,
    id: u16,
    qtype: Rtype,
    lower_case_host: String,
}

impl Asked {
    fn new(conn: u64, id: u16, qtype: Rtype, host: &str) -> Self {
        Self { conn, id, qtype, lower_case_host: host.to_ascii_lowercase() }
    }
}

struct Pending {
    host: String,
    time_ns: u64,
    /// A question that was sent again may be answered again.
    times: u32,
}

enum Record<'a> {
    Address(Name<'a>, IpAddr),
    Alias(Name<'a>, Name<'a>),
}

pub(super) struct Dns {
    pub bindings: Bindings,
    pending: Bounded<Asked, Pending>,
    malformed: HashMap<u64, u64>,
}

impl Default for Dns {
    fn default() -> Self {
        Self {
            bindings: Bindings::default(),
            pending: Bounded::new(PENDING_BYTES_MAX),
            malformed: HashMap::default(),
        }
    }
}

impl Dns {
    /// Reads one message of `flow`, or the front of one if `cut`.
    pub fn message(&mut self, flow: &Payload<'_>, bytes: &[u8], cut: bool, out: &mut Vec<Finding>) {
        let understood = Message::from_slice(bytes).ok().and_then(|message| match flow.direction {
            // Whatever its flags say, a message that is sent carries its names out.
            Direction::Sent => self.questions(flow, message, out),
            Direction::Received => self.answer(flow, message, cut, out),
        });
        if understood.is_none() {
            self.count_malformed(flow.conn, out);
        }
    }

    pub fn count_malformed(&mut self, conn: u64, out: &mut Vec<Finding>) {
        *self.malformed.entry(conn).or_default() += 1;
        if self.malformed.len() >= MALFORMED_FLOWS_MAX {
            self.report_all_malformed(out);
        }
    }

    pub fn report_malformed(&mut self, conn: u64, out: &mut Vec<Finding>) {
        if !self.malformed.is_empty() {
            out.extend(self.malformed.remove_entry(&conn).map(malformed));
        }
    }

    pub fn report_all_malformed(&mut self, out: &mut Vec<Finding>) {
        out.extend(self.malformed.drain().map(malformed));
    }

    fn questions(
        &mut self,
        flow: &Payload<'_>,
        message: &Message<[u8]>,
        out: &mut Vec<Finding>,
    ) -> Option<()> {
        for question in message.question() {
            let question = question.ok()?;
            let host = spell(question.qname());
            let asked = Asked::new(flow.conn, message.header().id(), question.qtype(), &host);
            let times = self.pending.get(&asked).map_or(1, |earlier| earlier.times.saturating_add(1));
            self.await_answer(asked, Pending { host: host.clone(), time_ns: flow.time_ns, times });
            let query = DnsQuery { host, qtype: question.qtype().to_string() };
            out.push(Finding { conn: flow.conn, fields: Fields::Query(query) });
        }
        (message.header_counts().qdcount() > 0).then_some(())
    }

    fn await_answer(&mut self, asked: Asked, pending: Pending) {
        let bytes = 2 * pending.host.len();
        self.pending.put(asked, pending, bytes);
        while self.pending.evict().is_some() {}
    }

    fn answer(
        &mut self,
        flow: &Payload<'_>,
        message: &Message<[u8]>,
        cut: bool,
        out: &mut Vec<Finding>,
    ) -> Option<()> {
        let header = message.header();
        let mut records = Vec::new();
        if !header.qr() || read_records(message, &mut records).is_err() && !cut && !header.tc() {
            return None;
        }
        let found_before = out.len();
        for question in message.question().map_while(Result::ok).take(ANSWERED_QUESTIONS_MAX) {
            let Some((host, asked_ns)) = self.take_pending(flow.conn, header.id(), &question) else {
                continue;
            };
            let result = match header.rcode() {
                Rcode::NOERROR if header.tc() && records.is_empty() => {
                    DnsResult::Failed { host, error: "truncated".into() }
                }
                Rcode::NOERROR => {
                    let (cnames, ips) = follow(*question.qname(), &records);
                    let shared = Arc::from(host.as_str());
                    ips.iter().for_each(|&ip| self.bindings.bind(flow.scope(), ip, &shared));
                    DnsResult::Answered {
                        host,
                        ips,
                        cnames,
                        ms: flow.time_ns.saturating_sub(asked_ns) / 1_000_000,
                    }
                }
                Rcode::NXDOMAIN => DnsResult::Failed { host, error: "no such host".into() },
                Rcode::SERVFAIL => DnsResult::Failed { host, error: "server failure".into() },
                other => DnsResult::Failed { host, error: other.to_string().to_ascii_lowercase() },
            };
            out.push(Finding { conn: flow.conn, fields: Fields::Result(result) });
        }
        (out.len() > found_before).then_some(())
    }

    /// The name as it was asked, and when.
    fn take_pending(&mut self, conn: u64, id: u16, question: &Question<Name<'_>>) -> Option<(String, u64)> {
        let asked = Asked::new(conn, id, question.qtype(), &spell(question.qname()));
        let Pending { host, time_ns, times } = self.pending.take(&asked)?;
        if times > 1 {
            self.await_answer(asked, Pending { host: host.clone(), time_ns, times: times - 1 });
        }
        Some((host, time_ns))
    }
}

fn malformed((conn, count): (u64, u64)) -> Finding {
    Finding { conn, fields: Fields::Malformed(DnsMalformed { count }) }
}

fn spell(name: &Name<'_>) -> String {
    if name.is_root() { ".".to_owned() } else { name.to_string() }
}

/// Collects addresses and aliases up to the first record that cannot be read.
fn read_records<'a>(message: &'a Message<[u8]>, records: &mut Vec<Record<'a>>) -> Result<(), ParseError> {
    for record in message.answer()? {
        let record = record?;
        records.extend(match record.rtype() {
            Rtype::A => {
                record.into_record::<A>()?.map(|a| Record::Address(*a.owner(), a.data().addr().into()))
            }
            Rtype::AAAA => record
                .into_record::<Aaaa>()?
                .map(|aaaa| Record::Address(*aaaa.owner(), aaaa.data().addr().to_canonical())),
            Rtype::CNAME => record
                .into_record::<Cname<_>>()?
                .map(|alias| Record::Alias(*alias.owner(), *alias.data().cname())),
            _ => None,
        });
    }
    Ok(())
}

/// The chain of aliases from `asked`, and the addresses on it. Records about other names count for nothing.
fn follow<'a>(asked: Name<'a>, records: &[Record<'a>]) -> (Vec<String>, Vec<IpAddr>) {
    let mut chain = vec![asked];
    while chain.len() <= CNAMES_MAX
        && let Some(next) = records.iter().find_map(|record| match record {
            Record::Alias(from, to) if Some(from) == chain.last() && !chain.contains(to) => Some(*to),
            _ => None,
        })
    {
        chain.push(next);
    }
    let ips = records.iter().filter_map(|record| match record {
        Record::Address(owner, ip) if chain.contains(owner) => Some(*ip),
        _ => None,
    });
    (chain[1..].iter().map(spell).collect(), ips.collect())
}
