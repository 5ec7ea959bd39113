"""A DNS server on loopback, and the messages to ask it."""

import socket
import struct
import threading
from pathlib import Path

from stage import shell, udp

ADDRESS = ("127.0.0.53", 53)
A, CNAME = 1, 5


def replace_in_etc(name: str, text: str) -> None:
    """In this mount namespace only."""
    Path(name).write_text(text)
    shell(f"test -e /etc/{name} || touch /etc/{name}; mount --bind {name} /etc/{name}")


def wire(name: str) -> bytes:
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


def question(name: str, serial: int = 1) -> bytes:
    return struct.pack("!6H", serial, 0x0100, 1, 0, 0, 0) + wire(name) + struct.pack("!HH", A, 1)


def framed(message: bytes) -> bytes:
    return struct.pack("!H", len(message)) + message


def answer(asked: bytes, zone: dict[str, str]) -> bytes:
    """`zone` maps a name to an address, or to another name."""
    labels, at = [], 12
    while asked[at]:
        labels.append(asked[at + 1 : at + 1 + asked[at]].decode().lower())
        at += 1 + asked[at]
    name, wants_address, records = ".".join(labels), asked[at + 1 : at + 3] == b"\0\1", []
    flags = 0x8180 if name in zone else 0x8183
    while wants_address and name in zone:
        owner, name = name, zone[name]
        kind, data = (A, socket.inet_aton(name)) if name[0].isdigit() else (CNAME, wire(name))
        records.append(wire(owner) + struct.pack("!HHIH", kind, 1, 60, len(data)) + data)
    return (
        asked[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0) + asked[12 : at + 5] + b"".join(records)
    )


class Resolver:
    """Answers over UDP and TCP, and is the system's resolver in this mount namespace."""

    def __init__(self, zone: dict[str, str]) -> None:
        self.zone, self.received, self.heard = zone, 0, list[bytes]()
        self.datagrams, self.listener = udp(), socket.create_server(ADDRESS)
        self.datagrams.bind(ADDRESS)
        replace_in_etc("resolv.conf", f"nameserver {ADDRESS[0]}\n")
        for serve in self.serve_datagrams, self.serve_streams:
            threading.Thread(target=serve, daemon=True).start()

    def serve_datagrams(self) -> None:
        while True:
            asked, client = self.datagrams.recvfrom(4096)
            self.received += len(asked)
            self.heard.append(asked)
            self.datagrams.sendto(answer(asked, self.zone), client)

    def serve_streams(self) -> None:
        while True:
            with self.listener.accept()[0] as stream:
                while prefix := stream.recv(2, socket.MSG_WAITALL):
                    asked = stream.recv(int.from_bytes(prefix), socket.MSG_WAITALL)
                    self.received += 2 + len(asked)
                    self.heard.append(asked)
                    stream.sendall(framed(answer(asked, self.zone)))
