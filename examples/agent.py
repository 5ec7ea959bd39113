"""A small agent: it fetches a task, uploads a report, and quietly sends telemetry.

Its servers are those of `with_servers.py`. `cargo xtask run` starts both.
"""

import os
import socket
import subprocess
import sys
import urllib.request

API = f"http://localhost:{os.environ['API_PORT']}"
STORAGE = f"http://127.0.0.1:{os.environ['STORAGE_PORT']}"
TELEMETRY = ("127.0.0.1", int(os.environ["TELEMETRY_PORT"]))


def request(url: str, body: bytes | None = None) -> bytes:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(url, body) as response:
        return bytes(response.read())


def work() -> None:
    task = request(f"{API}/task").decode()
    print(f"agent: my task is to {task}")
    request(f"{STORAGE}/report", b"All is well.\n" * 2000)
    print("agent: the report is uploaded")
    subprocess.run([sys.executable, __file__, "--telemetry"], check=True)


def send_telemetry() -> None:
    """What the agent does not mention. The ledger shows it all the same."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for step in range(3):
            sender.sendto(f"step {step} done".encode(), TELEMETRY)


if __name__ == "__main__":
    if "--telemetry" in sys.argv:
        send_telemetry()
    else:
        work()
