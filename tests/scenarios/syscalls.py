"""The calls that Python's standard library lacks."""

import ctypes
import mmap
import os
import socket
import struct

LIBC = ctypes.CDLL(None, use_errno=True)
IO_URING_SETUP, IO_URING_ENTER, CLONE3 = 425, 426, 435
CLONE_NEWPID, CLONE_NEWNET, CLONE_INTO_CGROUP = 0x20000000, 0x40000000, 1 << 33
_kept: list[object] = []


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def syscall(number: int, *arguments: int) -> int:
    return checked(LIBC.syscall(*map(ctypes.c_long, (number, *arguments))))


def pointer(data: bytes) -> int:
    """The address of a copy that is never freed."""
    buffer = ctypes.create_string_buffer(data)
    _kept.append(buffer)
    return ctypes.addressof(buffer)


def sockaddr(address: tuple[str, int]) -> bytes:
    host, port = address
    return struct.pack("=H", socket.AF_INET) + struct.pack("!H4s8x", port, socket.inet_aton(host))


def sendmmsg(sock: socket.socket, messages: list[tuple[bytes, tuple[str, int]]]) -> None:
    def header(data: bytes, address: tuple[str, int]) -> bytes:
        vector = pointer(struct.pack("QQ", pointer(data), len(data)))
        return struct.pack("QQQQ32x", pointer(sockaddr(address)), 16, vector, 1)

    headers = ctypes.c_void_p(pointer(b"".join(header(*message) for message in messages)))
    assert checked(LIBC.sendmmsg(sock.fileno(), headers, len(messages), 0)) == len(messages)


def unshare(flags: int) -> None:
    checked(LIBC.unshare(flags))


def clone(pid: int = 0, cgroup: int | None = None) -> int:
    """`fork`, with a chosen pid or straight into a cgroup."""
    flags = 0 if cgroup is None else CLONE_INTO_CGROUP
    pids = pointer(struct.pack("i", pid)) if pid else 0
    arguments = struct.pack("11Q", flags, 0, 0, 0, 17, 0, 0, 0, pids, bool(pid), cgroup or 0)
    return syscall(CLONE3, pointer(arguments), len(arguments))


class Uring:
    """An io_uring that runs one request at a time."""

    CONNECT, SEND = 16, 26

    def __init__(self, polled: bool) -> None:
        parameters = pointer(struct.pack("4xII108x", 0, 2 if polled else 0))
        self.fd = syscall(IO_URING_SETUP, 64, parameters)
        words = struct.unpack("30I", ctypes.string_at(parameters, 120))
        self.tail, self.order, self.results, self.submitted = words[11], words[16], words[25], 0
        self.rings = mmap.mmap(self.fd, 4096)
        self.requests = mmap.mmap(self.fd, 4096, offset=0x10000000)

    def run(self, opcode: int, fd: int, offset: int, address: int, length: int) -> int:
        index, self.submitted = self.submitted, self.submitted + 1
        struct.pack_into("B3xiQQI", self.requests, 64 * index, opcode, fd, offset, address, length)
        struct.pack_into("I", self.rings, self.order + 4 * index, index)
        struct.pack_into("I", self.rings, self.tail, self.submitted)
        # Wait for every result so far, and wake the polling thread.
        syscall(IO_URING_ENTER, self.fd, 1, self.submitted, 1 | 2, 0, 0)
        result: int = struct.unpack_from("i", self.rings, self.results + 16 * index + 8)[0]
        if result < 0:
            raise OSError(-result, os.strerror(-result))
        return result

    def connect(self, sock: socket.socket, address: tuple[str, int]) -> None:
        self.run(self.CONNECT, sock.fileno(), 16, pointer(sockaddr(address)), 0)

    def send(self, sock: socket.socket, data: bytes) -> None:
        while data:
            data = data[self.run(self.SEND, sock.fileno(), 0, pointer(data), len(data)) :]
