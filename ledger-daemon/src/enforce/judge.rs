//! Which questions may be asked, and of whom.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use ledger_core::policy::{Ground, Policy};

use super::system::System;
use crate::names::DNS_PORT;

#[derive(Debug, PartialEq)]
pub enum Lookup<'a> {
    /// The answer's addresses are those of this name.
    Allowed(&'a str),
    /// A resolver library is trying its search domains on the way to an allowed name. The program asked for
    /// nothing forbidden, so there is no such name and no denial.
    Detour,
    Denied(Ground),
}

/// A policy as it applies on this machine.
pub struct Judge {
    pub policy: Arc<Policy>,
    pub system: System,
    /// Its rules in the kernel's trie carry this.
    pub generation: u16,
    /// Resolvers that the policy allows by address with port 53.
    named_resolvers: Vec<IpNet>,
}

impl Judge {
    pub fn new(policy: Arc<Policy>, system: System, generation: u16) -> Self {
        let for_dns =
            policy.address_rules().filter(|(_, (ground, port))| ground.allows() && *port == Some(DNS_PORT));
        Self { named_resolvers: for_dns.map(|(range, _)| range).collect(), policy, system, generation }
    }

    /// `host` is in lower case, with no final dot.
    pub fn lookup<'a>(&self, host: &'a str) -> Lookup<'a> {
        let (judge, search) = (|host: &str| self.policy.judge_name(host, None), &self.system.search);
        let ground = judge(host);
        let stems = search.iter().filter_map(|domain| host.strip_suffix(domain)?.strip_suffix('.'));
        let mut lookup = if ground.allows() { Lookup::Allowed(host) } else { Lookup::Denied(ground) };
        for stem in stems.filter(|_| matches!(ground, Ground::Default(_))) {
            let elsewhere = || search.iter().any(|domain| judge(&format!("{stem}.{domain}")).allows());
            lookup = match judge(stem) {
                denial @ Ground::Deny(_) => return Lookup::Denied(denial),
                Ground::Allow(_) if !stem.contains('.') => return Lookup::Allowed(stem),
                by_stem if !ground.allows() && (by_stem.allows() || elsewhere()) => Lookup::Detour,
                _ => lookup,
            };
        }
        lookup
    }

    /// The resolver that a program meant, if its word may be taken on what address an allowed name has.
    pub fn believable(&self, meant: IpAddr, at_home: bool) -> Option<SocketAddr> {
        let own = self.system.resolvers.iter().chain(&self.system.configured).find(|own| own.ip() == meant);
        let named = self.named_resolvers.iter().any(|range| range.contains(&meant));
        // Another network namespace has a loopback, and so stub resolvers, of its own.
        let stub = !at_home && meant.is_loopback();
        own.copied().or((named || stub || self.policy.dry_run).then_some((meant, DNS_PORT).into()))
    }
}

#[cfg(test)]
mod tests {
    use ledger_core::policy::{Action, Options};

    use super::*;

    fn judge(allow: &[&str], deny: &[&str]) -> Judge {
        let texts = |rules: &[&str]| rules.iter().map(|&rule| rule.to_owned()).collect();
        let written =
            Options { allow: texts(allow), deny: texts(deny), ..Options::default() }.read().unwrap().unwrap();
        let mut system = System::default();
        system.search = vec!["corp.test".into(), "lab.test".into()];
        Judge::new(Policy::compile(&written).unwrap().into(), system, 1)
    }

    #[test]
    fn search_domains_neither_leak_names_nor_raise_denials() {
        let strict = judge(&["api.test", "*.cdn.test", "wiki.lab.test", "printer"], &["bad.cdn.test"]);
        let by_default = Lookup::Denied(Ground::Default(Action::Deny));
        for (host, lookup) in [
            ("api.test", &Lookup::Allowed("api.test")),
            ("api.test.corp.test", &Lookup::Detour),
            ("data.cdn.test.lab.test", &Lookup::Detour),
            ("wiki.corp.test", &Lookup::Detour),
            ("printer.corp.test", &Lookup::Allowed("printer")),
            ("bad.cdn.test.corp.test", &Lookup::Denied(Ground::Deny(0))),
            ("other.corp.test", &by_default),
            ("api.testcorp.test", &by_default),
        ] {
            assert_eq!(&strict.lookup(host), lookup, "{host}");
        }
        let lax = judge(&[], &["bad.test"]);
        assert_eq!(lax.lookup("bad.test.corp.test"), Lookup::Denied(Ground::Deny(0)));
        assert_eq!(lax.lookup("any.corp.test"), Lookup::Allowed("any.corp.test"));
    }

    #[test]
    fn a_program_cannot_choose_whom_to_believe() {
        let judge = judge(&["10.0.0.0/8", "192.0.2.53:53"], &[]);
        let believes = |ip: &str, at_home| judge.believable(ip.parse().unwrap(), at_home).is_some();
        assert!(believes("192.0.2.53", true) && believes("127.0.0.11", false));
        assert!(
            !believes("10.0.0.53", true) && !believes("127.0.0.11", true) && !believes("192.0.2.54", false)
        );
    }
}
