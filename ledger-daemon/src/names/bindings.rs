//! Which names DNS gave each address for.
//!
//! A binding outlives its record's TTL, since programs keep addresses for longer too.

use std::net::IpAddr;
use std::sync::Arc;

use super::bounded::Bounded;

pub(super) const NAMES_PER_ADDRESS_MAX: usize = 16;
const BYTES_MAX: usize = 4 << 20;

/// Who was given an answer. It says nothing about anyone else's flows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Scope {
    pub netns: u64,
    pub cgroup_id: u64,
}

pub(super) struct Bindings(Bounded<(Scope, IpAddr), Vec<Arc<str>>>);

impl Default for Bindings {
    fn default() -> Self {
        Self(Bounded::new(BYTES_MAX))
    }
}

impl Bindings {
    pub fn get(&self, scope: Scope, ip: IpAddr) -> &[Arc<str>] {
        self.0.get(&(scope, ip.to_canonical())).map_or(&[], Vec::as_slice)
    }

    pub fn bind(&mut self, scope: Scope, ip: IpAddr, host: &Arc<str>) {
        let key = (scope, ip.to_canonical());
        let mut hosts = self.0.take(&key).unwrap_or_default();
        hosts.retain(|known| !known.eq_ignore_ascii_case(host));
        hosts.truncate(NAMES_PER_ADDRESS_MAX - 1);
        hosts.insert(0, Arc::clone(host));
        let names_bytes: usize = hosts.iter().map(|host| host.len() + 2 * size_of::<usize>()).sum();
        let bytes = names_bytes + hosts.capacity() * size_of::<Arc<str>>();
        self.0.put(key, hosts, bytes);
        while self.0.evict().is_some() {}
    }
}
