"""One server that answers as thousands of hosts in 127.0.0.0/8. It needs Linux."""

import asyncio
import resource
import socket
import sys
import threading
import time
from contextlib import suppress
from ipaddress import IPv4Address
from itertools import count
from math import inf

import pytest

from tests.harness.web import Hit, Reply


class Member:
    """One host of a crowd, which is set up and read like a `Site`."""

    def __init__(self, host, port, pages):
        self.host, self.port, self.pages, self.hits = host, port, pages, []

    def url(self, path=""):
        return f"http://{self.host}:{self.port}{path}"

    def urls(self, number, prefix="/p"):
        return [self.url(f"{prefix}{n}") for n in range(number)]

    @property
    def fetched(self):
        return [hit.path for hit in self.hits if hit.path != "/robots.txt"]


class Crowd:
    """Owns the socket. It closes each connection, or Scrapy's pool would keep one for each host."""

    def __init__(self):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # for requests that hang
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        self._socket.bind(("", 0))  # every address, but of the loopback device alone
        self._socket.listen(4096)
        self._port = self._socket.getsockname()[1]
        self._members = {}
        self._numbers = count(int(IPv4Address("127.1.0.1")))
        self._closed = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        self._thread.start()
        self.last_hit = inf  # a crawl that is slow to start has not gone quiet

    def site(self, robots="", pages=None):
        host = str(IPv4Address(next(self._numbers)))
        self._members[host] = Member(host, self._port, {"/robots.txt": robots, **(pages or {})})
        return self._members[host]

    def sites(self, number, robots="", pages=None):
        return [self.site(robots, pages) for _ in range(number)]

    def chain(self, length, latency=0.03):
        """Return a host whose pages link /0 to /1, and so on up to /`length`."""
        links = {f"/{n}": Reply(f'<a href="/{n + 1}">.</a>', after=latency) for n in range(length)}
        return self.site("", links)

    def quiet_for(self, seconds):
        return time.monotonic() - self.last_hit > seconds

    def close(self):
        self._closed.set()
        self._thread.join()

    async def _serve(self):
        server = await asyncio.start_server(self._answer, sock=self._socket, backlog=4096)
        while not self._closed.is_set():
            await asyncio.sleep(0.05)
        server.close()

    async def _answer(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            head = await reader.readuntil(b"\r\n\r\n")
            member = self._members[writer.get_extra_info("sockname")[0]]
            hit = Hit(time.monotonic(), head.split()[1].decode(), {})
            member.hits.append(hit)
            self.last_hit = hit.time
            reply = member.pages.get(hit.path, member.pages.get("*", "ok"))
            reply = reply(hit) if callable(reply) else reply
            reply = reply if isinstance(reply, Reply) else Reply(reply)
            await asyncio.sleep(reply.after)
            body = reply.body.encode()
            headers = {"Content-Type": "text/html", "Content-Length": len(body), **reply.headers}
            lines = [f"HTTP/1.1 {reply.status} -", "Connection: close"]
            lines += [f"{name}: {value}" for name, value in headers.items()]
            writer.write("\r\n".join([*lines, "", ""]).encode() + body)
        writer.close()


def urls_of(sites, pages=1):
    return [url for site in sites for url in site.urls(pages)]


def fetched_from(sites):
    return sorted(site.url(path) for site in sites for path in site.fetched)


@pytest.fixture
def crowd(request, virtual_clock):
    if virtual_clock:
        yield request.getfixturevalue("web")
        return
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    server = Crowd()
    yield server
    server.close()
