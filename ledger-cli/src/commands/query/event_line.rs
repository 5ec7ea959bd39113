//! One readable line for each event. Any field without a wording of its own is shown as `key=value`.

use std::fmt::Write;
use std::io;

use jiff::tz::TimeZone;
use ledger_query::{Flow, Process, Selected, StoredEvent};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::output::{ALARM, FAINT, Output, PLAIN, STRONG, WARNING};
use super::words;

/// The flow's peer and the process stand at the front of the line already.
const SHOWN_BY_FLOW: &[&str] = &["proto", "protocol", "ip", "port", "path", "netns", "proc", "exe"];
/// For `--conn` and `--json` to show.
const PROCESS_DETAIL: &[&str] = &["proc", "parents", "started", "args", "cmd", "netns"];
const RUN_DETAIL: &[&str] =
    &["hooks", "probes", "boot_id", "open", "book", "previous", "sealing", "sealed", "tree"];
const ROW_DETAIL: &[&str] = &["caller"];
const DECISION_DETAIL: &[&str] = &["caller", "plan", "inputs", "attestation", "timestamp", "prev_hash"];

pub fn print(out: &mut Output, selected: &Selected<'_>, zone: &TimeZone) -> io::Result<()> {
    match *selected {
        Selected::Event { event, flow, process } => print_event(out, event, flow, process, zone),
        Selected::Lost { position, count } => {
            out.line(ALARM, &format!("{position}: {} lost", words::counted(count, "event")))
        }
    }
}

pub fn print_event(
    out: &mut Output,
    event: &StoredEvent<'_>,
    flow: Option<&Flow>,
    process: Option<&Process>,
    zone: &TimeZone,
) -> io::Result<()> {
    out.text(FAINT, &format!("{:.3} ", zone.to_datetime(event.time)).replacen('T', " ", 1))?;
    let style = match &*event.kind {
        "gap" | "policy.deny" | "process.leave" | "overflow.refused" => ALARM,
        "connection.error" | "dns.malformed" | "clock.step" => WARNING,
        _ => STRONG,
    };
    out.text(style, &format!("{:18}", event.kind))?;
    out.line(PLAIN, &describe(event, flow, process))
}

fn describe(event: &StoredEvent<'_>, flow: Option<&Flow>, process: Option<&Process>) -> String {
    let mut parts = Vec::with_capacity(8);
    if let Some(pid) = event.pid.or(process.map(|process| process.pid)) {
        parts.push(format!("{}[{pid}]", process.and_then(Process::program).unwrap_or_default()));
    }
    parts.extend(event.conn.map(|conn| format!("conn {conn}")));
    // These two have a host and port of their own.
    let flow = flow.filter(|_| event.kind != "connection.name" && !event.kind.starts_with("dns."));
    let name = flow.and_then(Flow::name);
    parts.extend(flow.map(|flow| words::peer(&flow.peer)));
    parts.extend(name.map(words::name));

    let mut line = parts.iter().fold(String::new(), |line, part| line + " " + part);
    let fields = serde_json::Deserializer::from_str(&event.fields).deserialize_map(InOrder);
    let details = match &*event.kind {
        "member.row" => ROW_DETAIL,
        "member.decision" => DECISION_DETAIL,
        kind if kind.starts_with("process.") => PROCESS_DETAIL,
        kind if kind.starts_with("run.") => RUN_DETAIL,
        _ => &[],
    };
    for (key, raw) in fields.unwrap_or_default() {
        let (key, value) = (key.as_str(), unquoted(raw.get()));
        let is_the_name =
            name.is_some_and(|name| key == "host_source" || key == "host" && *name.host == *value);
        let is_detail = details.contains(&key) || ["null", "[]"].contains(&raw.get()) && !details.is_empty();
        if !(is_the_name || is_detail || flow.is_some() && SHOWN_BY_FLOW.contains(&key)) {
            write!(line, " {key}={value}").expect("a string takes any write");
        }
    }
    line
}

/// A string keeps its quotes if without them it could pass for several fields.
fn unquoted(json: &str) -> &str {
    let inside = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inside
        .filter(|text| !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c == '\\'))
        .unwrap_or(json)
}

/// Reads an object's members in their stored order, with numbers' digits untouched.
struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect()
    }
}
