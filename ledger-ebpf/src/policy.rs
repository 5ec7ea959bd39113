//! Deciding by address. A name rule reaches the kernel as the addresses that DNS gave for it.

use aya_ebpf::maps::lpm_trie::Key;
use ledger_common::{Class, Flow, Kind, Mode, Peer, RuleKey, Ruling, RulingRecord, State};

use crate::{atomic::Counter, capture::DNS_PORT, flow::Verdict, kernel::now, maps::RULES, process, ring};

#[inline(always)]
pub fn mode(state: &State) -> Mode {
    Mode(state.policy.get())
}

/// `port` is the peer's, or for a flow that came in, the program's own.
#[inline(always)]
pub fn judge(state: &State, peer: &Peer, traits: u8, port: u32, netns: u32) -> Ruling {
    let mode = mode(state);
    let mut ruling = Ruling { generation: mode.generation(), ..Ruling::default() };
    if ruling.generation == 0 {
        return ruling;
    }
    ruling.class = mode.default_class();
    if traits & Flow::STEERED != 0 {
        ruling.class = Class::STEERED;
    } else if peer.port == DNS_PORT {
        ruling.class = Class::UNSTEERED;
    } else {
        search(peer, port, netns, &mut ruling);
    }
    ruling.refuses = (ruling.class.denies() && !mode.is_dry_run()).into();
    ruling
}

/// At most twelve lookups, however many rules there are.
#[inline(never)]
fn search(peer: &Peer, port: u32, netns: u32, ruling: &mut Ruling) {
    let (generation, is_ipv4) = (ruling.generation, peer.is_ipv4().into());
    let data = RuleKey { generation, class: Class::NONE, is_ipv4, port, netns, address: peer.address };
    let mut key = Key::new(RuleKey::FIXED_BITS + 128, data);
    let mut listed = |class, netns| {
        (key.data.class, key.data.netns, key.data.port) = (class, netns, port);
        let found = RULES.get(&key).or_else(|| {
            key.data.port = 0;
            RULES.get(&key)
        });
        found.map(|&rule| (ruling.class, ruling.rule) = (class, rule)).is_some()
    };
    let _ = listed(Class::DENY_NAME, 0)
        || listed(Class::DENY_ADDRESS, 0)
        || listed(Class::PRIVATE, 0)
        || listed(Class::ALLOW_NAME, 0)
        || listed(Class::ALLOW_NAME, netns)
        || listed(Class::ALLOW_ADDRESS, 0);
}

#[inline(always)]
pub fn apply(flow: &mut Flow, ruling: Ruling) {
    flow.policy = ruling.generation;
    flow.traits &= !(Flow::DENIED | Flow::REFUSED);
    flow.traits |= (u8::from(ruling.class.denies()) * Flow::DENIED) | (ruling.refuses * Flow::REFUSED);
}

/// Whether a flow in the table may send. It is judged again after a reload, and for as long as it is refused,
/// since its address may yet turn out to be that of an allowed name.
#[inline(always)]
pub fn enforce(state: &State, flow: &mut Flow, local_port: u32) -> Verdict {
    if flow.policy != mode(state).generation() || flow.is(Flow::REFUSED) {
        judge_again(state, flow, if flow.is(Flow::INBOUND) { local_port } else { flow.peer.port });
    }
    if flow.is(Flow::REFUSED) { Verdict::Refuse } else { Verdict::Allow }
}

#[inline(never)]
fn judge_again(state: &State, flow: &mut Flow, port: u32) {
    let (traits, judged_before) = (flow.traits, flow.policy != 0);
    let ruling = judge(state, &flow.peer, flow.traits, port, flow.netns);
    apply(flow, ruling);
    if ruling.class == Class::NONE || (judged_before && traits == flow.traits) {
        return;
    }
    let Some(mut record) = ring::reserve::<RulingRecord>(Kind::RULED, now()) else {
        return process::miss(state);
    };
    record.flow = *flow;
    record.ruling = ruling;
    record.submit();
}
