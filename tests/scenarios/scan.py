"""`scan.py COUNT PER_MS`: one byte to each of COUNT loopback addresses, or fewer if standard input ends.

With PER_MS at 0 it goes flat out. It prints how many were sent and how many refused.
"""

import json
import select
import socket
import sys

count, per_ms = map(int, sys.argv[1:])
sock, sent, refused = socket.socket(type=socket.SOCK_DGRAM), 0, 0
for index in range(count):
    try:
        sent += sock.sendto(b"x", (socket.inet_ntoa((0x7F000001 + index).to_bytes(4)), 9))
    except PermissionError:
        refused += 1
    if per_ms and index % per_ms == 0 and select.select([sys.stdin], [], [], 0.001)[0]:
        break
print(json.dumps({"sent": sent, "refused": refused}))
