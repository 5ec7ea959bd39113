"""TLS hellos, made by hand."""

import struct

from resolver import framed

SERVER_NAME, ENCRYPTED_HELLO, PADDING = 0, 0xFE0D, 21


def client_hello(host: str, *before: tuple[int, bytes]) -> bytes:
    """A handshake message whose last extension is the server name."""
    name = (SERVER_NAME, framed(b"\0" + framed(host.encode())))
    extensions = b"".join(struct.pack("!H", kind) + framed(data) for kind, data in (*before, name))
    body = b"\3\3" + bytes(32) + b"\0" + framed(b"\x13\x01") + b"\1\0" + framed(extensions)
    return b"\1" + len(body).to_bytes(3) + body


def record(fragment: bytes) -> bytes:
    return b"\x16\3\1" + framed(fragment)
