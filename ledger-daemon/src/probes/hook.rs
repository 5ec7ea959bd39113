//! Which programs go where on this kernel, and what they then cannot see.

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result, bail};
use aya::programs::links::FdLink;
use aya::programs::{CgroupAttachMode::Single, CgroupSkbAttachType, Program};
use aya::{Btf, Ebpf};

use super::btf::Types;

#[derive(Clone, Copy, Debug)]
pub struct Hook {
    program: &'static str,
    /// The kernel's own name for the place.
    pub place: &'static str,
    /// For a program on a cgroup, its `enum bpf_attach_type`.
    pub cgroup_type: Option<u32>,
}

const INGRESS: u32 = 0;
const ON_CGROUP: [(&str, u32); 9] = [
    ("ingress", INGRESS),
    ("egress", 1),
    ("sock_create", 2),
    ("tcp_state", 3),
    ("connect4", 10),
    ("connect6", 11),
    ("sendmsg4", 14),
    ("sendmsg6", 15),
    ("sock_release", 34),
];
const TRACEPOINTS: [&str; 7] = [
    "sched_process_exec",
    "sched_process_fork",
    "sched_process_exit",
    "cgroup_attach_task",
    "cgroup_mkdir",
    "net_dev_queue",
    "netif_receive_skb_entry",
];
/// Linux 6.3 and later.
const CALL_TRACEPOINTS: [&str; 3] = ["sock_send_length", "sock_recv_length", "sk_data_ready"];
/// What stands in for those: program, then function.
const CALL_FUNCTIONS: [(&str, &str); 13] = [
    ("protocol_send", "inet_sendmsg"),
    ("protocol_send", "inet6_sendmsg"),
    ("protocol_send", "inet_sendpage"),
    ("protocol_send", "unix_stream_sendmsg"),
    ("protocol_send", "unix_stream_sendpage"),
    ("protocol_send", "unix_dgram_sendmsg"),
    ("protocol_send", "packet_sendmsg"),
    ("protocol_receive", "inet_recvmsg"),
    ("protocol_receive", "inet6_recvmsg"),
    ("protocol_receive", "unix_stream_recvmsg"),
    ("protocol_receive", "unix_dgram_recvmsg"),
    ("security_socket_sendmsg", "security_socket_sendmsg"),
    ("security_unix_may_send", "security_unix_may_send"),
];

/// The hooks that suit a kernel, and a sentence for each thing that they miss there and not elsewhere.
pub struct Plan {
    pub hooks: Vec<Hook>,
    pub unseen: Vec<String>,
}

impl Plan {
    pub fn for_kernel(types: &Types) -> Self {
        let named = |name| Hook { program: name, place: name, cgroup_type: None };
        let on_cgroup =
            ON_CGROUP.map(|(name, attach_type)| Hook { cgroup_type: Some(attach_type), ..named(name) });
        let mut hooks: Vec<_> = on_cgroup.into_iter().chain(TRACEPOINTS.map(named)).collect();
        let mut unseen = Vec::new();
        if types.has_tracepoint(CALL_TRACEPOINTS[0]) {
            hooks.extend(CALL_TRACEPOINTS.map(named));
            return Self { hooks, unseen };
        }
        unseen.push(
            "on a vsock socket, bytes received are not counted, and bytes sent are those offered".to_owned(),
        );
        for (program, place) in CALL_FUNCTIONS {
            if types.has_function(place) {
                hooks.push(Hook { program, ..named(place) });
            } else {
                unseen
                    .push(format!("calls through {place} are not seen, as it is not built into this kernel"));
            }
        }
        Self { hooks, unseen }
    }

    pub fn places(&self) -> Vec<&'static str> {
        self.hooks.iter().map(|hook| hook.place).collect()
    }
}

impl Hook {
    /// With no cgroup, a program that needs one is only loaded.
    pub fn attach(&self, ebpf: &mut Ebpf, btf: &Btf, cgroup: Option<BorrowedFd>) -> Result<Option<FdLink>> {
        // The link keeps the program. Unloading lets the same code be loaded again for another place.
        macro_rules! link {
            ($program:ident, load($($load:expr),*), attach($($cgroup:ident, $($attach:expr),*)?)) => {{
                $program.load($($load),*)?;
                $(let Some($cgroup) = $cgroup else { return Ok(None) };)?
                let id = $program.attach($($cgroup, $($attach),*)?)?;
                let link = FdLink::try_from($program.take_link(id)?)?;
                $program.unload()?;
                Some(link)
            }};
        }
        let direction = if self.cgroup_type == Some(INGRESS) {
            CgroupSkbAttachType::Ingress
        } else {
            CgroupSkbAttachType::Egress
        };
        Ok(match ebpf.program_mut(self.program).context("it is not in the object")? {
            Program::CgroupSkb(program) => link!(program, load(), attach(cgroup, direction, Single)),
            Program::CgroupSock(program) => link!(program, load(), attach(cgroup, Single)),
            Program::CgroupSockAddr(program) => link!(program, load(), attach(cgroup, Single)),
            Program::SockOps(program) => link!(program, load(), attach(cgroup, Single)),
            Program::BtfTracePoint(program) => link!(program, load(self.place, btf), attach()),
            Program::FEntry(program) => link!(program, load(self.place, btf), attach()),
            Program::FExit(program) => link!(program, load(self.place, btf), attach()),
            _ => bail!("it is not a kind of program that attaches"),
        })
    }
}
