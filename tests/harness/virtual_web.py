"""The sites of a virtual web, and the download handler that plays them. No socket is opened.

A site is set up and read like a real one of `web.py`. A page may also be a coroutine function.
"""

import asyncio
import time
from dataclasses import dataclass
from email.message import Message
from inspect import isawaitable
from itertools import count
from math import inf
from urllib.parse import urlsplit

from scrapy import exceptions, signals
from scrapy.http import Headers
from scrapy.responsetypes import responsetypes
from twisted.python.failure import Failure

from tests.harness.web import Reply

HANDLERS = {"DOWNLOAD_HANDLERS": {"http": f"{__name__}.Handler", "https": f"{__name__}.Handler"}}
REFUSED = Reply(status=None)  # as a reply, this stands for a port on which nothing listens
TLS_ERROR = Reply(status=None)  # Scrapy raises the same error as for a server that hangs up

current = None  # the `VirtualWeb` that handlers download from


@dataclass(eq=False)
class Hit:
    """One request as its site saw it. `time` is when it arrived."""

    time: float
    path: str
    headers: object
    request: object
    crawler: object
    sent: float
    reply: Reply | None = None
    read: float = inf  # when the crawler had the whole reply
    ended: float = inf  # when the crawler had the headers or an error, or gave up

    @property
    def url(self):
        return self.request.url


class VirtualSite:
    """`latency` is the time that a request takes to the site, and that its reply takes back."""

    def __init__(self, scheme, host, port, pages, latency):
        self.scheme, self.host, self.port, self.pages = scheme, host, port, pages
        self.latency, self.hits, self.stopped = latency, [], False

    def url(self, path=""):
        return f"{self.scheme}://{self.host}{f':{self.port}' if self.port else ''}{path}"

    def urls(self, number, prefix="/p"):
        return [self.url(f"{prefix}{n}") for n in range(number)]

    def stop(self):
        self.stopped = True

    @property
    def paths(self):
        return [hit.path for hit in self.hits]

    @property
    def fetched(self):
        return [path for path in self.paths if path != "/robots.txt"]

    def one_way(self):
        return self.latency() if callable(self.latency) else self.latency

    async def answer(self, hit):
        await asyncio.sleep(self.one_way())
        hit.time = time.monotonic()
        self.hits.append(hit)
        path = urlsplit(hit.path).path if "://" in hit.path else hit.path
        reply = self.pages.get(path, self.pages.get("*", "ok"))
        reply = reply(hit) if callable(reply) else reply
        reply = await reply if isawaitable(reply) else reply
        hit.reply = reply if isinstance(reply, Reply) else Reply(reply)
        await asyncio.sleep(hit.reply.after + self.one_way())
        return hit.reply


class VirtualWeb:
    """Make one inside `virtual_time`. It is the web of every crawl until it is closed.

    Names resolve at once, unless `network` is set to a `Network`. `downloads` has a hit for each
    request that left a crawler, including those that reached no site.
    """

    def __init__(self):
        global current
        self._sites, self._numbers, self._answers = {}, count(2), set()
        self.network = None
        self.downloads = []
        current = self

    def new_host(self):
        number = next(self._numbers)
        return f"127.0.{number // 250}.{number % 250 + 1}"

    def site(self, robots="", pages=None, host=None, port=0, latency=0.001, scheme="http"):
        """Add a site. A second one on a host gets a port of its own."""
        host = host or self.new_host()
        while (scheme, host, port) in self._sites:
            port = max(port + 1, 8000)
        pages = {"/robots.txt": robots, **(pages or {})}
        site = self._sites[scheme, host, port] = VirtualSite(scheme, host, port, pages, latency)
        return site

    def sites(self, number, robots="", pages=None, **options):
        return [self.site(robots, pages, **options) for _ in range(number)]

    def chain(self, length, latency=0.03):
        """Return a host whose pages link /0 to /1, and so on up to /`length`."""
        links = {f"/{n}": Reply(f'<a href="/{n + 1}">.</a>', after=latency) for n in range(length)}
        return self.site("", links)

    def dead_url(self, path="/"):
        return f"http://{self.new_host()}:81{path}"

    @property
    def all_sites(self):
        return list(self._sites.values())

    def close(self):
        global current
        current = None
        for answer in self._answers:
            answer.cancel()
        if self.network:
            self.network.close()

    async def exchange(self, request, crawler):
        """Return a request's hit once its reply has come, or raise as a handler would."""
        proxy, url = request.meta.get("proxy"), urlsplit(request.url)
        headers = Message()
        for name, values in request.headers.items():
            for value in values:
                headers[name.decode()] = value.decode("latin-1")
        path = request.url if proxy else url._replace(scheme="", netloc="", fragment="").geturl()
        hit = Hit(inf, path or "/", headers, request, crawler, time.monotonic())
        self.downloads.append(hit)
        try:
            await self._deliver(hit, urlsplit(proxy) if proxy else url)
        finally:
            hit.ended = time.monotonic()
        return hit

    async def _deliver(self, hit, address):
        timeout = hit.request.meta.get("download_timeout") or 180
        site = self._sites.get((address.scheme, address.hostname, address.port or 0))
        if self.network:
            await self.network.connect(address.hostname, site is not None, timeout)
        if site is None or site.stopped:
            await asyncio.sleep(0.001)
            if address.hostname.startswith("127.") or site:
                raise exceptions.DownloadConnectionRefusedError("Connection refused")
            raise exceptions.CannotResolveHostError(f"no results for {address.hostname}")
        # A server finishes the work that its client has given up on.
        answer = asyncio.ensure_future(site.answer(hit))
        self._answers.add(answer)
        answer.add_done_callback(self._answers.discard)
        if not (await asyncio.wait([answer], timeout=hit.sent + timeout - time.monotonic()))[0]:
            raise exceptions.DownloadTimeoutError(f"took longer than {timeout} seconds")
        if answer.result() is REFUSED:
            raise exceptions.DownloadConnectionRefusedError("Connection refused")
        if hit.reply.status is None:
            raise exceptions.DownloadFailedError("the server hung up")


class Handler:
    """Sends the signals and sets the meta that Scrapy's HTTP handlers do."""

    lazy = False

    def __init__(self, crawler):
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    async def download_request(self, request):
        hit = await current.exchange(request, self._crawler)
        request.meta["download_latency"] = time.monotonic() - hit.sent
        reply, body, flags = hit.reply, b"", []
        headers = Headers({"Content-Type": "text/html", **reply.headers})
        self._is_stopped_by(signals.headers_received, request, headers=headers, body_length=-1)
        await asyncio.sleep(reply.body_after)
        given = reply.body.encode() if isinstance(reply.body, str) else reply.body
        for data in [given] if isinstance(given, bytes) else given:
            body += data
            if data and self._is_stopped_by(signals.bytes_received, request, data=data):
                flags = ["download_stopped"]
                break
        if not flags and int(headers.get("Content-Length", 0)) > len(body):
            raise exceptions.ResponseDataLossError("the body was cut short")
        hit.read = time.monotonic()
        kind = responsetypes.from_args(headers=headers, url=request.url, body=body)
        return kind(request.url, status=reply.status, headers=headers, body=body, flags=flags)

    async def close(self):
        pass

    def _is_stopped_by(self, signal, request, **arguments):
        crawler = self._crawler
        results = crawler.signals.send_catch_log(
            signal, request=request, spider=crawler.spider, **arguments
        )
        failures = (result for _, result in results if isinstance(result, Failure))
        return any(failure.check(exceptions.StopDownload) for failure in failures)
