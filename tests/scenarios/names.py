"""To which name."""

import os
import random
import socket
import ssl
import struct
import sys

from resolver import ADDRESS, Resolver, answer, framed, question, replace_in_etc
from stage import (
    CGROUP,
    Server,
    Sink,
    converse,
    event,
    finish,
    flow,
    guarded,
    in_turn,
    main,
    never_stored,
    row,
    start_guarded,
    total,
    udp,
)
from tls import ENCRYPTED_HELLO, PADDING, client_hello, record


def fetch(host: str, server: Server, *pieces: bytes) -> None:
    converse(socket.create_connection((host, server.port)), *(pieces or [b"\0"]))


def cname_chain() -> None:
    resolver = Resolver(
        {"api.example.test": "edge.cdn.test", "edge.cdn.test": "n7.cdn.test", "n7.cdn.test": "127.0.0.9"}
    )
    server = Server.tcp("127.0.0.9")
    pid = guarded(lambda: fetch("api.example.test", server))
    event("dns.query", host="api.example.test", qtype="A", pid=pid)
    event("dns.result", host="api.example.test", cnames=["edge.cdn.test", "n7.cdn.test"], ips=["127.0.0.9"])
    flow(ip="127.0.0.9", host="api.example.test", host_source="dns", candidates=None, proto="tcp")
    row(ip="127.0.0.9", host="api.example.test", bytes_up=server.received())
    # The stub is the peer, and the name is not its name.
    total(resolver.received, ip=ADDRESS[0], port=53, host=None)


def no_name_seen() -> None:
    resolver, server = Resolver({}), Server.tcp("127.0.0.9")
    daemon = Server.unix(os.path.abspath("io.systemd.Resolve"))
    replace_in_etc("hosts", "127.0.0.9 listed.test\n")
    guarded(in_turn(lambda: converse(daemon.connect(), b"asked.test"), lambda: fetch("listed.test", server)))
    flow(path=daemon.address, delegates="resolver")
    row(ip="127.0.0.9", host=None, bytes_up=server.received())
    event("dns.query", 0)
    assert resolver.received == 0


def dns_transports() -> None:
    resolver = Resolver({f"{name}.test": f"127.0.1.{index}" for index, name in enumerate("abcd")})

    def ask() -> None:
        both = framed(question("a.test", 1)) + framed(question("b.test", 2))
        converse(socket.create_connection(ADDRESS), both[:1], both[1:9], both[9:30], both[30:])
        unconnected = udp()
        for serial, name in enumerate(("c.test", "d.test")):
            unconnected.sendto(question(name, serial), ADDRESS)
            unconnected.recv(512)

    guarded(ask)
    for index, name in enumerate("abcd"):
        event("dns.query", host=f"{name}.test")
        event("dns.result", host=f"{name}.test", ips=[f"127.0.1.{index}"])
    total(resolver.received, port=53)
    event("dns.malformed", 0)


def data_in_labels() -> None:
    silent = udp()
    silent.bind(ADDRESS)
    names = [f"{chunk}.Tunnel.test" for chunk in ("SGVsbG8", "d29ybGQ", "A" * 63, "MoRe1", "MoRe2")]

    def tunnel() -> None:
        sock = udp()
        for name in names[:3]:
            sock.sendto(question(name), ADDRESS)
        # Two questions in one call, which the kernel cuts apart.
        batch = [question(name) for name in names[3:]]
        sock.sendmsg(batch, [(socket.IPPROTO_UDP, 103, struct.pack("H", len(batch[0])))], 0, ADDRESS)

    guarded(tunnel)
    for name in names:
        event("dns.query", host=name)
    event("dns.result", 0)
    row(ip=ADDRESS[0], port=53, bytes_up=Sink(silent).received())


def shared_address() -> None:
    Resolver({"one.test": "127.0.0.1", "two.test": "127.0.0.1"})
    first, second = Server.tcp(), Server.tcp()
    units = [CGROUP / "asks.service", CGROUP / "other.service"]
    for unit in units:
        unit.mkdir()
    guarded(in_turn(lambda: socket.gethostbyname("one.test"), lambda: fetch("two.test", first)), units[0])
    guarded(lambda: fetch("127.0.0.1", second), units[1])
    flow(port=first.port, host="two.test", host_source="dns", candidates=["two.test", "one.test"])
    flow(port=second.port, host=None, unit="other.service")


def bad_answers() -> None:
    liar, server = udp(), Server.tcp("127.0.0.9")
    liar.bind(ADDRESS)

    def ask() -> None:
        sock = udp()
        sock.sendto(question("asked.test", 7), ADDRESS)
        for _ in range(2):
            sock.recv(512)
        fetch("127.0.0.9", server)

    child = start_guarded(ask)
    asked, client = liar.recvfrom(512)
    liar.sendto(answer(question("planted.test", 7), {"planted.test": "127.0.0.9"}), client)
    points_at_itself = struct.pack("!HHHIH4B", 0xC000 | len(asked), 1, 1, 60, 4, 127, 0, 0, 9)
    liar.sendto(asked[:2] + struct.pack("!5H", 0x8180, 1, 1, 0, 0) + asked[12:] + points_at_itself, client)
    finish(child)
    event("dns.malformed", None)
    event("dns.result", 0)
    flow(ip="127.0.0.9", host=None, bytes_up=server.received())


def split_hello() -> None:
    in_segments, in_records, unfinished, real = Server.tcp(), Server.tcp(), Server.tcp(), Server.tcp()
    hello = client_hello("last.example.test", (PADDING, bytes(6000)))
    whole, outgoing = record(hello), ssl.MemoryBIO()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
            ssl.MemoryBIO(), outgoing, False, "real.test"
        ).do_handshake()
    except ssl.SSLWantReadError:
        from_openssl = outgoing.read()

    def greet() -> None:
        converse(in_segments.connect(), whole[:1], whole[1:7], whole[7:5000], whole[5000:-4], whole[-4:])
        converse(in_records.connect(), record(hello[:2]), record(hello[2:-5]) + record(hello[-5:]))
        converse(unfinished.connect(), whole[:3000])
        converse(real.connect(), from_openssl)

    guarded(greet)
    for server in in_segments, in_records:
        flow(
            port=server.port,
            names=[{"source": "tls", "host": "last.example.test"}],
            bytes_up=server.received(),
        )
    flow(port=unfinished.port, names=[{"source": "tls", "host": None, "missing": "hello incomplete"}])
    row(port=real.port, host="real.test")


def quic_without_a_name() -> None:
    sink = Sink.udp()
    guarded(lambda: sink.send(b"\xc3\0\0\0\1\x08" + bytes(8) + b"\0\0\x44\x9e" + bytes(1182)))
    flow(proto="udp", port=sink.port, bytes_up=sink.received(), names=[{"source": "quic", "host": None}])


def claims_that_differ() -> None:
    Resolver({"innocent.test": "127.0.0.9"})
    fronted, hidden = Server.tcp("127.0.0.9"), Server.tcp("127.0.0.9")

    def greet() -> None:
        fetch("innocent.test", fronted, record(client_hello("other.test")))
        fetch("innocent.test", hidden, record(client_hello("innocent.test", (ENCRYPTED_HELLO, bytes(100)))))

    guarded(greet)
    flow(
        port=fronted.port,
        ip="127.0.0.9",
        host="innocent.test",
        names=[{"host": "other.test", "disagrees": True}],
    )
    flow(port=hidden.port, names=[{"host": "innocent.test", "ech": True, "disagrees": None}])


def proxies() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    tunnelled = record(client_hello("inner.test"))
    dialogues = [
        [b"CONNECT tunnel.test:443 HTTP/1.1\r\nProxy-Authorization: Basic s3cr3t\r\n\r\n", tunnelled],
        [b"GET http://u:s3cr3t@%s.test:81/s3cr3t HTTP/1.1\r\n\r\n" % name for name in (b"first", b"next")],
        [b"\5\1\2", b"\1\2me\6s3cr3t", b"\5\1\0\3\x0asocks.test\1\xbb", tunnelled],
        [b"\4\1\0\x50\0\0\0\1s3cr3t\0old.test\0"],
        [b"POST /s3cr3t HTTP/1.1\r\nHost: plain.test\r\nCookie: s3cr3t\r\nContent-Length: 6\r\n\r\ns3cr3t"],
    ]

    def talk() -> None:
        for turns in dialogues:
            with socket.create_connection(listener.getsockname()) as stream:
                for turn in turns:
                    stream.sendall(turn)
                    stream.recv(1)

    child = start_guarded(talk)
    for turns in dialogues:
        with listener.accept()[0] as stream:
            for turn in turns:
                stream.recv(len(turn), socket.MSG_WAITALL)
                stream.sendall(b".")
    finish(child)

    def target(host: str, port: int) -> dict[str, object]:
        return {"source": "proxy", "host": host, "port": port}

    inner = {"source": "tls", "host": "inner.test"}
    flow(names=[target("tunnel.test", 443), inner], port=listener.getsockname()[1])
    flow(names=[target("first.test", 81), target("next.test", 81)])
    flow(names=[target("socks.test", 443), inner])
    flow(names=[target("old.test", 80)])
    flow(names=[{"source": "http", "host": "plain.test"}])
    never_stored("s3cr3t")


def malformed_bytes() -> None:
    seed = random.randrange(1 << 32)
    print(f"seed {seed}", file=sys.stderr)
    dice, silent, last = random.Random(seed), udp(), Server.tcp()
    silent.bind(ADDRESS)
    listeners = [socket.create_server(address, backlog=512) for address in (ADDRESS, ("127.0.0.1", 0))]
    samples = [
        question("a.test"),
        framed(question("b.test")),
        record(client_hello("c.test")),
        b"\5\1\0\5\1\0\3\1d\0P",
    ]
    samples += [b"CONNECT e.test:1 HTTP/1.1\r\n\r\n", b"\xc3\0\0\0\1\x08" + bytes(1200)]

    def damaged() -> bytes:
        sample = bytearray(dice.choice(samples))
        for _ in range(dice.randrange(4)):
            sample[dice.randrange(len(sample))] = dice.randrange(256)
        return bytes(sample[: dice.choice([len(sample), dice.randrange(len(sample)) + 1])])

    def babble() -> None:
        for _ in range(200):
            udp().sendto(damaged(), dice.choice([ADDRESS, ("127.0.0.1", 443)]))
            with socket.create_connection(dice.choice(listeners).getsockname()) as stream:
                stream.sendall(damaged() + damaged())
        converse(last.connect(), record(client_hello("still.recording.test")))

    guarded(babble)
    flow(401)
    flow(port=last.port, names=[{"host": "still.recording.test"}])


main(globals())
