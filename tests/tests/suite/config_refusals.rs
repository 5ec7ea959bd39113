//! A daemon that cannot start says why and what to do in one line, and leaves nothing behind.

use std::fs;
use std::path::Path;
use std::process::Command;

use ledger_tests::{CommandExt, Sandbox, program, sandbox};

const NOBODY: [&str; 3] = ["--reuid=65534", "--regid=65534", "--clear-groups"];

/// Runs `daemon` on `cgroup` and the sandbox's book.
#[track_caller]
fn refused(sandbox: &Sandbox, mut daemon: Command, cgroup: impl AsRef<Path>, cause: &str, remedy: &str) {
    let book_existed = sandbox.book().exists();
    daemon.arg("--cgroup").arg(cgroup.as_ref()).arg("--book").arg(sandbox.book());
    daemon.run().code(1).one_line_error(cause).stderr_has(remedy);

    let is_empty = |folder| fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none());
    assert_eq!(sandbox.book().exists(), book_existed);
    // The machine key may have been made. It is whole, and the next start uses it.
    for folder in [sandbox.book(), sandbox.path("state/books"), sandbox.path("run/bpf/vpnw")] {
        assert!(is_empty(folder.clone()), "something is left in {}", folder.display());
    }
}

/// The daemon, in a mount namespace of its own that `script` has changed.
fn after_mounting(sandbox: &Sandbox, script: &str) -> Command {
    let mut command = sandbox.command("unshare");
    command
        .args(["--mount", "sh", "-ec", &format!("{script}; exec \"$@\""), "sh"])
        .arg(program("vpnw-ledgerd"));
    command
}

fn with_privileges(sandbox: &Sandbox, options: &[&str]) -> Command {
    // The build folder may be closed to other users.
    let copy = sandbox.path("vpnw-ledgerd");
    sandbox.command("cp").arg(program("vpnw-ledgerd")).arg(&copy).run().success();
    let mut command = sandbox.command("setpriv");
    command.args(options).arg(copy);
    command
}

#[test]
fn not_root() {
    let sandbox = sandbox!();
    refused(&sandbox, with_privileges(&sandbox, &NOBODY), sandbox.cgroup(), "needs root", "sudo");
}

#[test]
fn root_without_capabilities() {
    let sandbox = sandbox!();
    let daemon = with_privileges(&sandbox, &["--bounding-set=-all", "--inh-caps=-all"]);
    refused(&sandbox, daemon, sandbox.cgroup(), "lacks CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN", "grant");
}

#[test]
fn no_such_cgroup() {
    let sandbox = sandbox!();
    let misspelt = sandbox.parent_cgroup().join("agnet/worker");
    refused(&sandbox, sandbox.ledgerd(), misspelt, "there is no cgroup", "systemd-cgls");
}

/// Were the refusal to fail, probes would go on the root cgroup.
#[test]
#[ignore = "VM only"]
fn the_root_cgroup_and_a_misspelt_name_just_below_it() {
    let sandbox = sandbox!();
    for root in ["/", "/sys/fs/cgroup", ""] {
        refused(&sandbox, sandbox.ledgerd(), root, "the root cgroup", "name a cgroup below it");
    }
    refused(&sandbox, sandbox.ledgerd(), "agent.slise", "there is no cgroup", "systemd-cgls");
}

#[test]
fn its_own_cgroup() {
    let sandbox = sandbox!();
    refused(
        &sandbox,
        sandbox.ledgerd(),
        sandbox.outside_cgroup(),
        "holds the recorder itself",
        "from outside",
    );
}

#[test]
fn no_cgroup_v2() {
    let sandbox = sandbox!();
    let daemon = after_mounting(&sandbox, "mount -t tmpfs none /sys/fs/cgroup");
    refused(&sandbox, daemon, sandbox.cgroup(), "cgroup v2 is not mounted", "unified_cgroup_hierarchy=1");
}

#[test]
fn no_btf() {
    let sandbox = sandbox!();
    let daemon = after_mounting(
        &sandbox,
        "mkdir run/bpf; mount -t bpf bpf run/bpf; mount -t tmpfs none /sys/kernel/btf",
    );
    refused(&sandbox, daemon, sandbox.cgroup(), "/sys/kernel/btf/vmlinux", "CONFIG_DEBUG_INFO_BTF");
}

#[test]
fn a_book_that_is_a_file() {
    let sandbox = sandbox!();
    let file = sandbox.write("book", "precious");
    refused(&sandbox, sandbox.ledgerd(), sandbox.cgroup(), "ot a directory", "check the path");
    assert_eq!(fs::read_to_string(file).unwrap(), "precious");
}

#[test]
fn a_folder_that_cannot_be_written() {
    let sandbox = sandbox!();
    fs::create_dir(sandbox.book()).unwrap();
    sandbox.command("mount").args(["--bind", "-o", "ro", "book", "book"]).run().success();
    refused(
        &sandbox,
        sandbox.ledgerd(),
        sandbox.cgroup(),
        "Read-only",
        "choose a folder that can be written",
    );
}

#[test]
fn a_start_that_fails_leaves_no_new_folder() {
    let sandbox = sandbox!();
    fs::create_dir(sandbox.path("old")).unwrap();
    for book in ["new/book", "old"] {
        let mut daemon = sandbox.ledgerd();
        daemon.arg("--cgroup").arg(sandbox.cgroup()).args(["--book", book, "--trace", "no/such/dir/t"]);
        daemon.run().code(1).stderr_has("no/such/dir/t");
    }
    assert!(!sandbox.path("new").exists() && sandbox.path("old").exists());
}
