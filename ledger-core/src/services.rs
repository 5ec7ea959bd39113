//! Services that do work for their clients outside the clients' cgroup, known by the names of their Unix sockets.
//!
//! The ledger flags a flow to one, and under a policy they are out of reach.

/// How the names of one kind of service's sockets end, or start. The same service has other folders for each
/// user and container, so whole paths would not do.
pub struct Service {
    pub kind: &'static str,
    /// Each starts with a slash.
    pub ends: &'static [&'static str],
    /// `@` stands for the NUL of an abstract name.
    pub starts: &'static [&'static str],
}

pub const SERVICES: &[Service] = &[
    Service {
        kind: "container engine",
        ends: &[
            "/docker.sock",
            "/docker.raw.sock",
            "/podman.sock",
            "/containerd.sock",
            "/containerd.sock.ttrpc",
            "/cri-dockerd.sock",
            "/crio.sock",
            "/buildkitd.sock",
            "/lxd/unix.socket",
            "/incus/unix.socket",
            "/libvirt-sock",
            "/virtqemud-sock",
        ],
        starts: &[],
    },
    Service {
        kind: "service manager",
        ends: &[
            "/system_bus_socket",
            "/bus",
            "/systemd/private",
            "/io.systemd.Manager",
            "/io.systemd.Import",
            "/io.systemd.Network",
            "/machine/io.systemd.Machine",
            "/snapd.socket",
        ],
        starts: &["/tmp/dbus-", "@/tmp/dbus-"],
    },
    Service {
        kind: "resolver",
        ends: &["/io.systemd.Resolve", "/io.systemd.Resolve.Monitor", "/nscd/socket", "/avahi-daemon/socket"],
        starts: &[],
    },
    Service { kind: "ssh", ends: &["/ssh-unix-local/socket"], starts: &[] },
];

/// The kind of service behind the socket with this path, or `@name`, if it is one of these.
pub fn delegates(path: &str) -> Option<&'static str> {
    let is_behind = |service: &&Service| {
        service.ends.iter().any(|end| path.ends_with(end) || path == &end[1..])
            || service.starts.iter().any(|start| path.starts_with(start))
    };
    SERVICES.iter().find(is_behind).map(|service| service.kind)
}

/// The socket families that a program keeps under a policy: Unix, IPv4, IPv6, netlink and the kernel's ciphers.
/// The policy judges IP, and the rest of these stay on the machine.
pub const FAMILIES_KEPT: [u16; 5] = [1, 2, 10, 16, 38];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn services_are_known_in_any_folder() {
        assert_eq!(delegates("/run/user/1000/docker.sock"), Some("container engine"));
        assert_eq!(delegates("docker.sock"), Some("container engine"));
        assert_eq!(delegates("/run/dbus/system_bus_socket"), Some("service manager"));
        assert_eq!(delegates("@/tmp/dbus-Xy12"), Some("service manager"));
        assert_eq!(delegates("/run/my-docker.sock"), None);
        assert_eq!(delegates("/run/systemd/journal/stdout"), None);
    }
}
