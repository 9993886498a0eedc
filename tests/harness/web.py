"""Real servers on loopback that record what they see."""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, count, pairwise, repeat
from urllib.parse import urlsplit


@dataclass
class Hit:
    time: float
    path: str
    headers: object


@dataclass
class Reply:
    """`body` is text, bytes, or an iterable of chunks. A `status` of None hangs up."""

    body: object = "ok"
    status: int | None = 200
    headers: dict = field(default_factory=dict)
    after: float = 0
    body_after: float = 0  # from the headers to the body


HANG = Reply(after=120)


def redirect(location, status=302):
    return Reply("", status, {"Location": location})


def in_turn(*replies):
    """Answer with each reply once, and then with the last for good."""
    left = chain(replies, repeat(replies[-1]))  # `next` is one step, so threads can share it
    return lambda hit: next(left)


def rules(*lines):
    return "\n".join(["User-agent: *", *lines]) + "\n"


def gaps(hits):
    return [b - a for a, b in pairwise(sorted(hit.time for hit in hits))]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def reserve_port():
    """Return a socket that keeps a port from other test workers, on every address.

    It never listens, so the port refuses connections wherever no server has bound it by its
    number, which takes SO_REUSEADDR.
    """
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("", 0))
    return reserved


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        site = self.server
        hit = Hit(time.monotonic(), self.path, self.headers)
        # Chromium asks for this icon by itself. Playwright hides that request from Scrapy and
        # aborts it, but now and then it gets through as a page moves on, even without the add-on.
        if not self.path.endswith("/favicon.ico"):
            site.hits.append(hit)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = urlsplit(self.path).path if "://" in self.path else self.path
        reply = site.pages.get(path, site.pages.get("*", "ok"))
        reply = reply(hit) if callable(reply) else reply
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        if site.closed.wait(reply.after) or reply.status is None:
            self.close_connection = True
            return
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        length = {"Content-Length": len(body)} if isinstance(body, bytes) else {}
        self.send_response_only(reply.status)
        for name, value in {"Content-Type": "text/html", **length, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        site.closed.wait(reply.body_after)
        self.close_connection = not length or "Content-Length" in reply.headers
        for chunk in [body] if length else body:
            self.wfile.write(chunk)

    do_POST = do_GET

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, host, port, pages):
        super().__init__((host, port), _Handler)
        self.host, self.pages, self.hits = host, pages, []
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(None,), daemon=True).start()

    def server_bind(self):  # without the name lookup
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.port = self.socket.getsockname()[1]

    def stop(self):
        self.closed.set()
        end_the_poll = threading.Timer(0.001, self.socket.shutdown, [socket.SHUT_RDWR])
        end_the_poll.start()
        self.shutdown()
        end_the_poll.join()
        self.server_close()

    def url(self, path=""):
        return f"http://{self.host}:{self.port}{path}"

    def urls(self, number, prefix="/p"):
        return [self.url(f"{prefix}{n}") for n in range(number)]

    @property
    def paths(self):
        return [hit.path for hit in self.hits]

    @property
    def fetched(self):
        return [path for path in self.paths if path != "/robots.txt"]


class Web:
    def __init__(self):
        self._sites, self._reserved = [], []
        self._numbers = count(2)

    def new_host(self):
        number = next(self._numbers)
        return f"127.0.{number // 250}.{number % 250 + 1}"

    def new_port(self):
        """Return a port that is this test's own on every address, until the test ends."""
        self._reserved.append(reserve_port())
        return self._reserved[-1].getsockname()[1]

    def site(self, robots="", pages=None, host=None, port=0):
        pages = {"/robots.txt": robots, **(pages or {})}
        site = Site(host or self.new_host(), port or self.new_port(), pages)
        self._sites.append(site)
        return site

    def dead_url(self, path="/"):
        """Return a URL whose port refuses connections."""
        return f"http://{self.new_host()}:{self.new_port()}{path}"

    def close(self):
        for site in self._sites:
            if not site.closed.is_set():
                site.stop()
        for reserved in self._reserved:
            reserved.close()
