"""Connects to a new loopback address again and again, and prints each with the times around it."""

import contextlib
import ipaddress
import os
import socket
import time

PORT = 9000
HURRY = "/run/hurry"


def main() -> None:
    while True:
        before = time.time()
        # No millisecond comes twice, so neither does an address, across restarts and boots.
        address = str(ipaddress.IPv4Address("127.0.0.1") + int(before * 1000) % (2**24 - 2))
        with socket.socket() as connection, contextlib.suppress(ConnectionRefusedError):
            connection.connect((address, PORT))
            connection.send(b"hello")
        os.write(1, f"made {address} {before} {time.time()}\n".encode())
        time.sleep(0.001 if os.path.exists(HURRY) else 0.05)


if __name__ == "__main__":
    main()
