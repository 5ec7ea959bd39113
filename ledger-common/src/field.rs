//! The kernel fields that the probes read.
//!
//! rustc emits no CO-RE relocations, so the recorder looks each offset up in the running kernel's BTF and
//! hands the probes a [`Layout`].

/// The offset of each [`Field`], by its number.
pub type Layout = [u32; Field::ALL.len()];

/// The offset of an optional field that this kernel lacks.
pub const ABSENT: u32 = u32::MAX;

macro_rules! fields {
    ($($name:ident = $($path:literal)|+,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field { $($name),+ }

        impl Field {
            pub const ALL: &[Self] = &[$(Self::$name),+];

            /// `struct.member.member`, in each spelling that a supported kernel has.
            pub const fn paths(self) -> &'static [&'static str] {
                match self { $(Self::$name => &[$($path),+]),+ }
            }
        }
    };
}

fields! {
    TaskPid = "task_struct.pid",
    TaskTgid = "task_struct.tgid",
    TaskLeader = "task_struct.group_leader",
    TaskParent = "task_struct.real_parent",
    TaskStarted = "task_struct.start_boottime",
    TaskExecCount = "task_struct.self_exec_id",
    TaskExitCode = "task_struct.exit_code",
    TaskMemory = "task_struct.mm",
    TaskCred = "task_struct.real_cred",
    TaskNamespaces = "task_struct.nsproxy",
    TaskSignal = "task_struct.signal",
    TaskCgroups = "task_struct.cgroups",
    SignalLive = "signal_struct.live",
    CredUid = "cred.uid",
    NamespacesNet = "nsproxy.net_ns",
    NetInode = "net.ns.inum",
    MemoryExe = "mm_struct.exe_file",
    MemoryArgStart = "mm_struct.arg_start",
    MemoryArgEnd = "mm_struct.arg_end",
    BinaryArgCount = "linux_binprm.argc",

    CgroupsDefault = "css_set.dfl_cgrp",
    CgroupLevel = "cgroup.level",
    CgroupAncestors = "cgroup.ancestors",
    CgroupNode = "cgroup.kn",
    CgroupRoot = "cgroup.root",
    RootHierarchy = "cgroup_root.hierarchy_id",
    NodeId = "kernfs_node.id",
    NodeName = "kernfs_node.name",

    FileMount = "file.f_path.mnt",
    FileDentry = "file.f_path.dentry",
    FileInode = "file.f_inode",
    DentryParent = "dentry.d_parent",
    DentryName = "dentry.d_name.name",
    MountVfs = "mount.mnt",
    MountRoot = "mount.mnt.mnt_root",
    MountParent = "mount.mnt_parent",
    MountPoint = "mount.mnt_mountpoint",
    InodeNumber = "inode.i_ino",
    InodeSize = "inode.i_size",
    InodeChangedS = "inode.i_ctime_sec" | "inode.__i_ctime.tv_sec" | "inode.i_ctime.tv_sec",
    InodeChangedNs = "inode.i_ctime_nsec" | "inode.__i_ctime.tv_nsec" | "inode.i_ctime.tv_nsec",
    InodeSuper = "inode.i_sb",
    SuperDevice = "super_block.s_dev",

    SocketSock = "socket.sk",
    SockFamily = "sock_common.skc_family",
    SockState = "sock_common.skc_state",
    SockCookie = "sock_common.skc_cookie",
    SockFlags = "sock_common.skc_flags",
    SockNet = "sock_common.skc_net.net",
    SockPeerV4 = "sock_common.skc_daddr",
    SockLocalV4 = "sock_common.skc_rcv_saddr",
    SockPeerV6 = "sock_common.skc_v6_daddr",
    SockLocalV6 = "sock_common.skc_v6_rcv_saddr",
    SockPeerPort = "sock_common.skc_dport",
    SockLocalPort = "sock_common.skc_num",
    SockType = "sock.sk_type",
    SockProtocol = "sock.sk_protocol",
    SockError = "sock.sk_err",
    SockCgroup = "sock.sk_cgrp_data.cgroup",
    TcpSendNext = "tcp_sock.snd_nxt",
    TcpReceiveNext = "tcp_sock.rcv_nxt",
    TcpUpperLayer = "inet_connection_sock.icsk_ulp_data",
    SubflowParent = "mptcp_subflow_context.conn",
    UnixAddress = "unix_sock.addr",
    UnixPeer = "unix_sock.peer",
    UnixAddressLen = "unix_address.len",
    UnixAddressName = "unix_address.name",
    VsockPeer = "vsock_sock.remote_addr",

    SkbSock = "sk_buff.sk",
    SkbDevice = "sk_buff.dev",
    SkbLen = "sk_buff.len",
    SkbHead = "sk_buff.head",
    SkbData = "sk_buff.data",
    SkbNetworkHeader = "sk_buff.network_header",
    SkbTransportHeader = "sk_buff.transport_header",
    DeviceName = "net_device.name",
    DeviceType = "net_device.type",
    DeviceLinkOps = "net_device.rtnl_link_ops",
    LinkOpsKind = "rtnl_link_ops.kind",
}
