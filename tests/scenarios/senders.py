"""Who sent it."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import syscalls
from stage import (
    CGROUP,
    IN_VM,
    OUTSIDE,
    PYTHON,
    Server,
    Sink,
    converse,
    event,
    finish,
    flow,
    guarded,
    in_turn,
    join,
    main,
    never_stored,
    row,
    run,
    shell,
    spawn,
    total,
    udp,
    wait_for_ledger,
)

BASH = os.path.realpath("/bin/bash")


def digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def send_once(sink: Sink, text: str = "x") -> str:
    """A line of bash."""
    return f"printf {text} >/dev/udp/127.0.0.1/{sink.port}"


def script(name: str, text: str) -> str:
    Path(name).write_text(text)
    return f"./{name}"


def thousand_children() -> None:
    sink, children = Sink.udp(), 100 if IN_VM else 1000
    child = script("child", send_once(sink))
    run(BASH, script("parent", f"for _ in {{1..{children}}}; do {BASH} {child} & done; wait"))
    flow(children, port=sink.port, exe=BASH, argv=[BASH, child], exe_sha256=digest(BASH))
    total(sink.received(), port=sink.port)
    event("process.exit", children + 1, code=0)


def pid_reuse() -> None:
    first, second = Sink.udp(), Sink.udp()
    pid = guarded(lambda: first.send(b"x"))
    if syscalls.clone(pid=pid) == 0:
        join(CGROUP)
        os.execv(BASH, [BASH, script("second", send_once(second))])
    finish(pid)
    flow(port=first.port, pid=pid, exe=PYTHON)
    flow(port=second.port, pid=pid, exe=BASH, argv=[BASH, "./second"], parents=[])
    event("process.start", 2, pid=pid)


def exec_between_sends() -> None:
    before, after, again = Sink.udp(), Sink.udp(), Sink.udp()
    sends = "import socket, sys; socket.socket(fileno=9).sendto(b'x', ('127.0.0.1', {}))"

    def twice() -> None:
        sock = udp()
        os.dup2(sock.fileno(), 9)
        sock.sendto(b"x", before.address)
        os.execv(PYTHON, [PYTHON, script("after.py", sends.format(after.port))])

    pid = guarded(twice)
    run(BASH, script("one", send_once(again)), "--first")
    run(BASH, script("one", send_once(again)), "--second")
    flow(port=before.port, pid=pid, args=2, creator=None)
    flow(port=after.port, pid=pid, argv=[PYTHON, "./after.py"], creator={"pid": pid})
    flow(port=again.port, argv=[BASH, "./one", "--first"])
    flow(port=again.port, argv=[BASH, "./one", "--second"])


def double_fork() -> None:
    sink = Sink.udp()
    client = script("client", f"while kill -0 $(<middle) 2>/dev/null; do sleep 0.05; done; {send_once(sink)}")
    main_pid = run(BASH, script("main", f"( echo $BASHPID >middle; {BASH} {client} & ); true"))
    total(sink.received(), port=sink.port)
    middle = int(Path("middle").read_text())
    flow(port=sink.port, parents=[{"pid": middle, "exe": BASH}, {"pid": main_pid, "exe": BASH}])


def child_writes() -> None:
    server = Server.tcp()

    def share() -> None:
        sock = server.connect()
        Path("writer").write_text(str(finish(spawn(lambda: sock.sendall(bytes(50))))))
        converse(sock, b"own")

    creator = guarded(share)
    writer = int(Path("writer").read_text())
    flow(port=server.port, pid=creator, bytes_up=server.received(), writers=[{"pid": writer, "exe": PYTHON}])
    event("process.start", pid=writer, via="fork", parents=[{"pid": creator}])


def disguised_programs() -> None:
    renamed, deleted, in_memory, replaced = Sink.udp(), Sink.udp(), Sink.udp(), Sink.udp()
    guarded(lambda: os.execv(BASH, ["sshd", "-c", f"echo init >/proc/$$/comm; {send_once(renamed)}"]))
    flow(port=renamed.port, exe=BASH, cmd="bash", exe_sha256=digest(BASH))

    def from_copy(path: str, mark: bytes, sink: Sink, first: str = ":") -> str:
        Path(path).write_bytes(Path(BASH).read_bytes() + mark)
        os.chmod(path, 0o755)
        sha256 = digest(path)
        # It stays until its file has been read.
        run(
            path,
            "-c",
            f"{first}; {send_once(sink)}; until grep -qs {sha256} book/*.ledger; do sleep 0.05; done",
        )
        return sha256

    gone = os.path.abspath("gone")
    flow(port=deleted.port, exe=gone, exe_sha256=from_copy(gone, b"1", deleted, f"rm {gone}"))
    memory = os.memfd_create("hidden", 0)
    flow(
        port=in_memory.port,
        exe="/memfd:hidden",
        exe_sha256=from_copy(f"/proc/self/fd/{memory}", b"2", in_memory),
    )
    # The same inode with other bytes must not get the digest from before.
    for mark in b"3", b"4":
        flow(port=replaced.port, exe_sha256=from_copy(os.path.abspath("reused"), mark, replaced))


def hostile_text() -> None:
    sink = Sink.udp()
    odd = os.getcwdb() + b"/a\xff\n\x1b[31m\\b"
    shutil.copy(BASH, os.fsdecode(odd))
    pid = run(odd, script("send", send_once(sink)), b"/x\xfe", *[b"/" + b"p" * 131_000] * 8)
    stored = os.getcwd() + "/a\\xff\n\x1b[31m\\\\b"
    flow(port=sink.port, exe=stored, args=10, argv_cut=True)
    event("process.start", pid=pid, via="exec")

    deep = Path.cwd().joinpath(*["d" * 200] * 8)
    deep.mkdir(parents=True)
    run(str(shutil.copy(BASH, deep)), script("send", send_once(sink)))
    flow(port=sink.port, exe="/".join(["…", *["d" * 200] * 4, "bash"]))


def secrets_in_arguments() -> None:
    sink = Sink.udp()
    secrets = [f"s3cr3t{index}Zq" for index in range(8)]
    arguments = [
        "--token",
        secrets[0],
        f"-p{secrets[1]}",
        f"KEY={secrets[2]}",
        "-H",
        f"Authorization: {secrets[3]}",
    ]
    arguments += [f"https://me:{secrets[4]}@example.test/{secrets[5]}?k={secrets[6]}", secrets[7]]
    os.environ["API_KEY"] = "s3cr3tInEnvironment"
    run(
        BASH, script("send", send_once(sink, "s3cr3tInPayload")), *arguments, "Plan the takeover of Ruritania"
    )
    flow(port=sink.port, args=len(arguments) + 2)
    never_stored("s3cr3t", "Ruritania")
    wait_for_ledger('"--token","[redacted:')


def container() -> None:
    container_id = "c0ffee00" * 8
    cgroup = CGROUP / "runner.service" / f"docker-{container_id}.scope"
    cgroup.mkdir(parents=True)

    def send() -> None:
        udp().sendto(b"x", ("127.0.0.1", 4000))

    def contained() -> None:
        syscalls.unshare(syscalls.CLONE_NEWPID | syscalls.CLONE_NEWNET)
        host_pid = finish(spawn(in_turn(lambda: shell("ip link set lo up"), send)))
        Path("facts").write_text(f"{host_pid} {os.stat('/proc/self/ns/net').st_ino}")

    guarded(contained, cgroup)
    guarded(send)
    pid, netns = map(int, Path("facts").read_text().split())
    path = "/" + "/".join(cgroup.parts[-4:])
    flow(port=4000, pid=pid, netns=netns, cgroup=path, unit=cgroup.name, container=container_id)
    flow(port=4000, netns=os.stat("/proc/self/ns/net").st_ino, container=None)
    row(2, ip="127.0.0.1", port=4000)


def changed_user() -> None:
    sink = Sink.udp()

    def drop_root() -> None:
        udp().close()
        os.setuid(65534)
        sink.send(b"x")

    guarded(drop_root)
    flow(port=sink.port, uid=65534)


def leaving() -> None:
    sink, to = Sink.udp(), "/" + "/".join(OUTSIDE.parts[-2:])

    def leave() -> None:
        if (child := syscalls.clone(cgroup=os.open(OUTSIDE, os.O_RDONLY))) == 0:
            os._exit(0)
        Path("child").write_text(str(finish(child)))
        join(OUTSIDE)
        sink.send(b"unguarded")

    event("process.leave", pid=guarded(leave), to=to, exe=PYTHON)
    event("process.leave", pid=int(Path("child").read_text()), to=to)
    flow(0)


def unguarded_neighbour() -> None:
    sink, server = Sink.udp(), Server.tcp()
    sink.send(bytes(1000))
    subprocess.run([BASH, "-c", send_once(sink, "yy")], check=True)
    converse(server.connect(), b"unguarded")
    pid = guarded(lambda: sink.send(bytes(5)))
    flow(port=sink.port, bytes_up=sink.received() - 1002, pid=pid)
    flow(1)
    event("process.start", 1)


main(globals())
