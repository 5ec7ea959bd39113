"""Real clients against local servers."""

import contextlib
import functools
import http.server
import os
import shutil
import socket
import ssl
import threading
from collections.abc import Callable

from resolver import ADDRESS, Resolver
from stage import PYTHON, Sink, event, flow, main, never_stored, row, run, shell, total

HOST, IP = "service.example.test", "127.0.0.9"


class Site:
    """A web server behind a relay that counts the bytes on the wire, TLS and all."""

    def __init__(self, tls: bool) -> None:
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="site")
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        os.makedirs("site", exist_ok=True)
        shell("head -c 300000 /dev/zero >site/s3cr3t.txt; echo hello >site/index.html")
        if tls:
            names = f"-subj /CN={HOST} -addext subjectAltName=DNS:{HOST}"
            shell(
                f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes {names} -keyout key -out cert"
            )
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain("cert", "key")
            self.server.socket = context.wrap_socket(self.server.socket, True, do_handshake_on_connect=False)
        self.front, self.received = socket.create_server((IP, 0)), list[int]()
        self.port: int = self.front.getsockname()[1]
        self.url, self.source = f"http{'s' * tls}://{HOST}:{self.port}", "tls" if tls else "http"
        self.uploads: list[threading.Thread] = []
        self.background(self.server.serve_forever)
        self.background(self.relay)

    def background(self, work: Callable[..., object], *arguments: object) -> threading.Thread:
        thread = threading.Thread(target=work, args=arguments, daemon=True)
        thread.start()
        return thread

    def relay(self) -> None:
        while True:
            client, server = (
                self.front.accept()[0],
                socket.create_connection(self.server.socket.getsockname()),
            )
            self.uploads.append(self.background(self.copy, client, server, self.received))
            self.background(self.copy, server, client, [])

    def copy(self, source: socket.socket, to: socket.socket, sizes: list[int]) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sizes.append(len(data))
                with contextlib.suppress(OSError):
                    to.sendall(data)
            to.shutdown(socket.SHUT_WR)

    def was_visited_by(self, exe: str) -> None:
        for upload in self.uploads:
            upload.join()
        assert self.received
        total(sum(self.received), port=self.port, exe=os.path.realpath(exe), host=HOST)
        row(proto="tcp", ip=IP, port=self.port, host=HOST, bytes_up=sum(self.received))
        event("connection.name", None, source=self.source, host=HOST)
        never_stored("s3cr3t")


def visit(tls: bool, exe: str, *arguments: str) -> None:
    """`URL` in an argument stands for the site."""
    Resolver({HOST: IP})
    site = Site(tls)
    pid = run(exe, *(argument.replace("URL", site.url) for argument in arguments))
    site.was_visited_by(shutil.which(exe) or exe)
    total(sum(site.received), ip=IP, port=site.port, pid=pid)


def curl() -> None:
    visit(
        True, "curl", "-sSf", "--cacert", "cert", "-H", "X-Key: s3cr3t", "-o", "/dev/null", "URL/s3cr3t.txt"
    )


def static_binary() -> None:
    Resolver({HOST: IP})
    site = Site(tls=False)
    pid = run("/bin/busybox", "wget", "-qO/dev/null", f"http://{IP}:{site.port}/")
    flow(ip=IP, port=site.port, pid=pid, exe=os.path.realpath("/bin/busybox"), bytes_up=sum(site.received))


def git() -> None:
    Resolver({HOST: IP})
    site = Site(tls=False)
    shell("git init -q work; git -C work -c user.name=t -c user.email=t@t commit -q --allow-empty -m first")
    shell("git clone -q --bare work site/repo.git; git -C site/repo.git update-server-info")
    run("git", "clone", "-q", f"{site.url}/repo.git", "copy")
    site.was_visited_by("/usr/lib/git-core/git-remote-http")


def python_requests() -> None:
    visit(
        True,
        PYTHON,
        "-c",
        "import requests; requests.get('URL/s3cr3t.txt', verify='cert').raise_for_status()",
    )


def python_asyncio() -> None:
    source = """
import asyncio, ssl, urllib.parse
async def get(url):
    context = ssl.create_default_context(cafile='cert')
    reader, writer = await asyncio.open_connection(url.hostname, url.port, ssl=context)
    writer.write(b'GET /s3cr3t.txt HTTP/1.0\\r\\n\\r\\n')
    await reader.readexactly(300000)
async def all_at_once():
    await asyncio.gather(*(get(urllib.parse.urlsplit('URL')) for _ in range(5)))
asyncio.run(all_at_once())
"""
    visit(True, PYTHON, "-c", source)


def node_fetch() -> None:
    os.environ["NODE_EXTRA_CA_CERTS"] = "cert"
    visit(True, "node", "-e", "fetch('URL/s3cr3t.txt').then(reply => reply.arrayBuffer())")


def dig() -> None:
    resolver = Resolver({HOST: IP})
    for transport in "+notcp", "+tcp":
        run("dig", "+short", transport, f"@{ADDRESS[0]}", HOST)
    event("dns.query", 2, host=HOST)
    event("dns.result", 2, host=HOST, ips=[IP])
    total(resolver.received, port=53, cmd="dig")


def ping() -> None:
    Resolver({HOST: IP})
    echoes = Sink(socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP))
    pid = run("ping", "-n", "-c3", "-i0.05", "-s100", HOST)
    requests = [len(packet) - 20 for packet in echoes.datagrams() if packet[20] == 8]
    flow(proto="icmp", ip=IP, host=HOST, bytes_up=sum(requests), pid=pid, cmd="ping")


def browse(*arguments: str) -> None:
    quiet = [
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    run(
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--user-data-dir=profile",
        *quiet,
        *arguments,
    )


def chromium() -> None:
    Resolver({HOST: IP})
    site = Site(tls=True)
    browse("--disable-quic", "--ignore-certificate-errors", "--dump-dom", f"{site.url}/?s3cr3t")
    site.was_visited_by("/usr/lib/chromium/chromium")


def chromium_quic() -> None:
    """Its post-quantum key share spreads the hello over two Initial packets, in shuffled frames."""
    Resolver({HOST: IP})
    sink = Sink.udp(IP)
    origin = f"{HOST}:{sink.port}"
    browse(f"--origin-to-force-quic-on={origin}", "--timeout=2000", "--dump-dom", f"https://{origin}/")
    total(sink.received(), proto="udp", port=sink.port)
    event("connection.name", None, source="quic", host=HOST)


main(globals())
