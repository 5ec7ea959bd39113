"""Runs a command while the servers for `agent.py` listen on loopback.

Usage: python3 with_servers.py vpnw guard -- python3 agent.py
"""

import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(b"write the weekly report")

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(b"stored")

    def reply(self, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Stays quiet."""


def start_http_server() -> int:
    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def main(command: list[str]) -> int:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as telemetry:
        telemetry.bind(("127.0.0.1", 0))
        ports = {
            "API_PORT": str(start_http_server()),
            "STORAGE_PORT": str(start_http_server()),
            "TELEMETRY_PORT": str(telemetry.getsockname()[1]),
        }
        return subprocess.run(command, env=os.environ | ports, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
