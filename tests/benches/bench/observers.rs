//! The programs that watch a load, and what that costs them.

use std::fs;

use ledger_tests::{CommandExt, Process, Sandbox, wait_until};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::Signal;
use nix::sys::time::TimeValLike;

use crate::load;

/// One line for each call that names a peer in the guarded cgroup.
const BPFTRACE: &str = r#"
struct address { unsigned short family; unsigned char port[2]; unsigned int ip; }
tracepoint:syscalls:sys_enter_connect /cgroup == cgroupid(CGROUP)/ {
    $to = uptr((struct address *)args->uservaddr);
    printf("%d %s connect %s:%d\n", pid, comm, ntop($to->ip), $to->port[0] * 256 + $to->port[1]);
}
tracepoint:syscalls:sys_enter_sendto /cgroup == cgroupid(CGROUP)/ {
    $to = uptr((struct address *)args->addr);
    printf("%d %s sendto %s:%d\n", pid, comm, ntop($to->ip), $to->port[0] * 256 + $to->port[1]);
}"#;

pub struct Observer {
    process: Process,
    cpu_us_at_start: f64,
}

impl Observer {
    pub fn recorder(sandbox: &Sandbox) -> Self {
        Self::recorder_with(sandbox, &[])
    }

    pub fn recorder_with(sandbox: &Sandbox, options: &[&str]) -> Self {
        let _ = fs::remove_dir_all(sandbox.book());
        nix::unistd::sync();
        Self::started(sandbox.daemon(options))
    }

    pub fn bpftrace(sandbox: &Sandbox) -> Self {
        let mount = "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing";
        sandbox.command("sh").args(["-c", mount]).run().success();
        let script = BPFTRACE.replace("CGROUP", &format!("{:?}", sandbox.cgroup()));
        let process = sandbox.command("bpftrace").args(["-q", "-e", &script]).start();
        wait_until("bpftrace's first event", || {
            load::measure(|program| sandbox.guarded(program), "dgram", 100);
            process.stdout().contains("sendto")
        });
        Self::started(process)
    }

    fn started(process: Process) -> Self {
        let mut observer = Self { process, cpu_us_at_start: 0.0 };
        observer.cpu_us_at_start = observer.cpu_us();
        observer
    }

    /// Of its living threads, since it was ready.
    pub fn cpu_us(&self) -> f64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.pid())).unwrap().flatten();
        let ns = |stat: String| stat.split(' ').next().unwrap().parse::<f64>().unwrap();
        let total: f64 = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok())
            .map(ns)
            .sum();
        total / 1e3 - self.cpu_us_at_start
    }

    /// Its own memory, without the kernel's ring that it maps.
    pub fn heap_mib(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.pid())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB"));
        kib.unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// What the kernel holds for its tables and ring.
    pub fn kernel_mib(&self) -> f64 {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", self.process.pid())).unwrap().flatten();
        let table = |info: String| {
            let number =
                |name| info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
            number("map_id:").zip(number("memlock:"))
        };
        let tables: std::collections::HashMap<_, _> =
            descriptors.filter_map(|descriptor| table(fs::read_to_string(descriptor.path()).ok()?)).collect();
        tables.values().sum::<u64>() as f64 / f64::from(1 << 20)
    }

    /// Stops it, and gives all the CPU time that it used since it was ready, in microseconds.
    pub fn stop(self) -> f64 {
        let of_children = || {
            let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
            (usage.user_time() + usage.system_time()).num_microseconds() as f64
        };
        let before = of_children();
        self.process.signal(Signal::SIGINT);
        self.process.wait().success();
        of_children() - before - self.cpu_us_at_start
    }
}
