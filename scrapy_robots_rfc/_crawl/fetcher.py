"""Asking a site for robots.txt, through the crawl's own downloader (RFC 9309 2.3)."""

from __future__ import annotations

import gzip
import io
import time
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from scrapy import Request, signals
from scrapy.exceptions import (
    CannotResolveHostError,
    DownloadConnectionRefusedError,
    IgnoreRequest,
    StopDownload,
)
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from twisted.internet import error as twisted_error

from .._admission.errors import Interruption
from .._admission.owners import Job
from .._core.refresh import OriginRefresh
from .._rfc import answers
from .._rfc.answers import Answer
from .._rfc.display import describe
from .._rfc.lines import SIZE_LIMIT
from .._rfc.origins import origin_of
from .._scrapy.engine import ROBOTS_PARSED, Engine, proxy_meta
from .parser import RfcRobotParser

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

HOP = "_robotstxt_rfc_hop"  # the meta key that marks our own requests

MayFollow = Callable[[Job, str], Awaitable[bool]]  # asked before each redirect

_WIRE_LIMIT = SIZE_LIMIT + SIZE_LIMIT // 4  # gzip can make a body longer
# The FTP handler does not translate Twisted's errors.
_REFUSED = (DownloadConnectionRefusedError, twisted_error.ConnectionRefusedError)
_ABSENT = (*_REFUSED, CannotResolveHostError, twisted_error.DNSLookupError)
_HARMLESS_HEADERS = {"accept", "accept-encoding", "accept-language", "from", "user-agent"}
_META = {
    "allow_offsite": True,
    "autothrottle_dont_adjust_delay": True,
    "dont_merge_cookies": True,
    "dont_obey_robotstxt": True,
    "dont_redirect": True,  # hops are followed here, whatever the spider's settings
    "dont_retry": True,
    "download_fail_on_dataloss": True,
    "download_maxsize": 0,
    "download_warnsize": 0,
}


class NotCached(IgnoreRequest, ConnectionError):
    """As a connection error, this makes HTTPCACHE offer a copy that it holds to be stale."""


class BadBody(Exception):
    """A body that is not the whole file as plain text."""


@dataclass(slots=True)
class Hop:
    """One request of an attempt: the first, or one that follows a redirect."""

    job: Job
    timeout: float
    elsewhere: bool  # on another origin than the one whose rules we want
    cache_only: bool
    received: int = 0


class Fetcher:
    """Makes the requests for robots.txt, and reads their responses into answers."""

    def __init__(self, crawler: Crawler, engine: Engine) -> None:
        settings = crawler.settings
        self._crawler = crawler
        self._engine = engine
        self._has_cache = settings.getbool("HTTPCACHE_ENABLED")
        self.replaying = self._has_cache and settings.getbool("HTTPCACHE_IGNORE_MISSING")
        defaults = map(str.lower, settings.getdict("DEFAULT_REQUEST_HEADERS"))
        private = {"authorization", *defaults} - _HARMLESS_HEADERS
        self._private_headers = private - {"proxy-authorization"}
        self._attempts = 0

    async def fetch(
        self, job: Job, timeout: float, url: str | None = None, may_follow: MayFollow | None = None
    ) -> Answer:
        """Make one attempt, in the way that the job's cause would travel."""
        self._attempts += 1
        if self._attempts == 1:  # a signal costs every page time, so it is heard only meanwhile
            self._crawler.signals.connect(self._count_bytes, signals.bytes_received)
        try:
            return await self._follow(
                job, url or job.origin.robots_url, timeout, "site", may_follow
            )
        finally:
            self._attempts -= 1
            if not self._attempts:
                self._crawler.signals.disconnect(self._count_bytes, signals.bytes_received)

    async def cached(self, job: Job, url: str | None = None) -> Answer | None:
        if not self._has_cache:
            return None
        url = url or job.origin.robots_url
        answer = await self._follow(job, url, job.options.timeout, "httpcache")
        return None if answer.problem else answer

    async def announce(self, job: Job, known: OriginRefresh) -> None:
        if ROBOTS_PARSED and known.robots and self._engine.has_receivers(ROBOTS_PARSED):
            await self._crawler.signals.send_catch_log_async(
                ROBOTS_PARSED, robotparser=RfcRobotParser(known.robots), request=job.cause.request
            )

    async def _follow(
        self, job: Job, url: str, timeout: float, source: str, may_follow: MayFollow | None = None
    ) -> Answer:
        assert self._crawler.engine
        elsewhere = False
        for _ in range(answers.MAX_REDIRECTS + 1):
            if job.stopped:
                raise job.stopped
            request = _request(url, Hop(job, timeout, elsewhere, source == "httpcache"))
            try:
                response = await self._crawler.engine.download_async(request)
            except Interruption:
                raise
            except Exception as error:  # the network's, or another middleware's
                return _failure(url, request, error)
            answered = url
            url = answers.next_hop(url, response.status, response.headers.get("Location")) or ""
            if not url or (may_follow and not await may_follow(job, url)):
                break
            elsewhere = origin_of(url) != job.origin
        return _answer(answered, response, source)

    def _count_bytes(self, data: bytes, request: Request) -> None:
        if hop := request.meta.get(HOP):
            hop.received += len(data)
            if hop.received > _WIRE_LIMIT:
                raise StopDownload(fail=False)

    def last_touch(self, request: Request) -> None:
        """Remove what other middlewares added that must not leave with our request."""
        hop = request.meta[HOP]
        if hop.cache_only:
            raise NotCached("robots.txt is not in the HTTP cache")
        for name in ["cookie", *(self._private_headers if hop.elsewhere else ())]:
            request.headers.pop(name, None)

    def first_touch(self, request: Request, response: Response) -> Response:
        """Bound the body before another middleware inflates or stores it."""
        headers = response.headers
        encoding = b",".join(headers.getlist("Content-Encoding")).strip().lower()
        body = response.body
        if not answers.has_rules(response.status):
            body = encoding = b""
        elif "download_stopped" in response.flags and request.meta[HOP].received <= _WIRE_LIMIT:
            raise BadBody("a signal handler stopped the download")
        elif encoding in (b"gzip", b"x-gzip"):
            try:
                body, encoding = gzip.GzipFile(fileobj=io.BytesIO(body)).read(SIZE_LIMIT + 1), b""
            except (EOFError, OSError, zlib.error) as error:
                raise BadBody(describe(error)) from None
        if encoding in (b"", b"identity"):
            headers.pop("Content-Encoding", None)
        else:  # not asked for, but Scrapy may be able to decode it within our limit
            request.meta["download_maxsize"] = SIZE_LIMIT
        # HTTPCACHE was bypassed on the way out, but should keep a good answer for replays.
        request.meta["dont_cache"] = answers.is_unreachable(response.status)
        body = body[: SIZE_LIMIT + 1]
        return response if body == response.body else response.replace(body=body)


def _request(url: str, hop: Hop) -> Request:
    cause: Request = hop.job.cause.request
    meta = {**_META, **proxy_meta(cause), HOP: hop}
    meta.update(download_timeout=hop.timeout, dont_cache=not hop.cache_only)
    if not hop.elsewhere:
        logins = ("ftp_user", "ftp_password", "ftp_passive")
        meta.update({key: cause.meta[key] for key in logins if key in cause.meta})
    headers: dict[Any, Any] = {"Accept-Encoding": "gzip"}
    for name in ("User-Agent", "Proxy-Authorization"):
        if name in cause.headers:
            headers[name] = cause.headers.getlist(name)
    return Request(url, NO_CALLBACK, headers=headers, meta=meta, priority=1000)


def _answer(url: str, response: Response, source: str) -> Answer:
    def header(name: str) -> str:
        return b",".join(response.headers.getlist(name)).decode("latin-1")

    status = response.status
    if answers.is_unreachable(status):
        retry_after = answers.retry_after_in(header("Retry-After"), time.time(), header("Date"))
        return Answer(url, status, problem=f"HTTP {status}", retry_after=retry_after)
    body = None
    if answers.has_rules(status):
        if encoding := header("Content-Encoding"):
            error = BadBody(f"cannot decode Content-Encoding {encoding}")
            return Answer(url, problem=describe(error), error=error)
        body = response.body[: SIZE_LIMIT + 1]
    max_age = answers.max_age_in(header("Cache-Control"))
    return Answer(url, status, body, max_age=max_age, source=source)


def _failure(url: str, request: Request, error: Exception) -> Answer:
    proxied = bool(request.meta.get("proxy"))
    # Frames, and the bodies in them, must not stay alive while the error is cached.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    return Answer(
        url,
        problem=describe(error) + (", through a proxy" if proxied else ""),
        error=error,
        absent=isinstance(error, _ABSENT),
        refused=isinstance(error, _REFUSED),
        proxied=proxied,
    )
