"""Tries the sockets that a policy closes by other means than its hooks, and prints which tries worked.

Standard input maps a name to the address of each of the test's own listeners, as JSON.
"""

import json
import os
import socket
import struct
import sys
from collections.abc import Callable
from functools import partial

from syscalls import Uring, pointer

URING_SOCKET = 45


def connect(address: str) -> None:
    socket.socket(socket.AF_UNIX).connect(address)


def connect_by_ring(address: str) -> None:
    sock, name = socket.socket(socket.AF_UNIX), struct.pack("=H", socket.AF_UNIX) + address.encode()
    Uring(polled=False).run(Uring.CONNECT, sock.fileno(), len(name), pointer(name), 0)


def make_by_ring(family: int) -> None:
    Uring(polled=False).run(URING_SOCKET, family, socket.SOCK_STREAM, 0, 0)


def connect_to_own(address: str) -> None:
    listener = socket.create_server(address, family=socket.AF_UNIX)
    connect(address)
    listener.close()


def works(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except (OSError, AssertionError):
        return False
    return True


print("waiting")
attempts: dict[str, Callable[[], object]] = {
    "own path": lambda: connect_to_own(f"{os.getpid()}/bus"),
    "own abstract name": lambda: connect_to_own("\0/tmp/dbus-own"),
    "socket pair": socket.socketpair,
    "netlink": lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW),
    "IP by io_uring": lambda: make_by_ring(socket.AF_INET),
    "vsock": lambda: socket.socket(socket.AF_VSOCK),
    "vsock by io_uring": lambda: make_by_ring(socket.AF_VSOCK),
}
os.mkdir(str(os.getpid()))
for name, address in json.load(sys.stdin).items():
    attempts[name] = partial(connect, address)
    attempts[f"{name} by io_uring"] = partial(connect_by_ring, address)
print(json.dumps({name: works(attempt) for name, attempt in attempts.items()}))
