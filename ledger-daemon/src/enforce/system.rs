//! How this machine resolves names: its resolvers, search domains and hosts file, and those of `ip netns`.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::path::PathBuf;
use std::time::SystemTime;

use nix::net::if_::if_nametoindex;
use resolv_conf::ScopedIp;

use crate::names::DNS_PORT;

#[derive(Default)]
pub struct System {
    /// The recorder's own, in order.
    pub resolvers: Vec<SocketAddr>,
    /// Those that root has named for any network namespace.
    pub configured: Vec<SocketAddr>,
    /// In lower case.
    pub search: Vec<String>,
    pub hosts: Vec<(IpAddr, String)>,
    changed: Vec<Option<SystemTime>>,
}

impl System {
    pub fn read() -> Self {
        let mut system = Self { changed: change_times(), ..Self::default() };
        for (index, path) in files("resolv.conf").enumerate() {
            let (config, _unknown_lines) =
                resolv_conf::Config::parse_with_errors(&fs::read(path).unwrap_or_default());
            let resolvers = config.nameservers.iter().map(address);
            if index == 0 {
                system.resolvers.extend(resolvers.clone());
            }
            system.configured.extend(resolvers);
            system
                .search
                .extend(config.get_last_search_or_domain().cloned().chain(config.get_system_domain()));
        }
        // What the C library does with a file that names none.
        if system.resolvers.is_empty() {
            system.resolvers.push((Ipv4Addr::LOCALHOST, DNS_PORT).into());
        }
        system
            .search
            .iter_mut()
            .for_each(|domain| *domain = domain.trim_end_matches('.').to_ascii_lowercase());
        for path in files("hosts") {
            system.hosts.extend(hosts(&String::from_utf8_lossy(&fs::read(path).unwrap_or_default())));
        }
        system
    }

    pub fn is_stale(&self) -> bool {
        self.changed != change_times()
    }
}

fn files(name: &str) -> impl Iterator<Item = PathBuf> {
    let namespaces = fs::read_dir("/etc/netns").into_iter().flatten().flatten().map(|folder| folder.path());
    [PathBuf::from("/etc")].into_iter().chain(namespaces).map(move |folder| folder.join(name))
}

fn change_times() -> Vec<Option<SystemTime>> {
    files("resolv.conf").chain(files("hosts")).map(|path| fs::metadata(path).ok()?.modified().ok()).collect()
}

fn address(resolver: &ScopedIp) -> SocketAddr {
    match resolver {
        ScopedIp::V6(ip, Some(interface)) => {
            let scope = interface.parse().ok().or_else(|| if_nametoindex(interface.as_str()).ok());
            SocketAddrV6::new(*ip, DNS_PORT, 0, scope.unwrap_or(0)).into()
        }
        _ => (IpAddr::from(resolver), DNS_PORT).into(),
    }
}

fn hosts(text: &str) -> impl Iterator<Item = (IpAddr, String)> {
    text.lines().flat_map(|line| {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let address = words.next().and_then(|word| word.parse::<IpAddr>().ok());
        words.filter_map(move |name| Some((address?.to_canonical(), name.to_ascii_lowercase())))
    })
}
