"""Asking a site for robots.txt, through the crawl's own downloader (RFC 9309 2.3)."""

from __future__ import annotations

import gzip
import io
import math
import time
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
from scrapy.utils.defer import deferred_from_coro
from twisted.internet import error as twisted_error

from .._rfc import answers
from .._rfc.answers import Answer
from .._rfc.display import describe
from .._rfc.lines import SIZE_LIMIT
from .._rfc.origins import origin_of
from .handback import Abandoned
from .internals import proxy_meta
from .lobby import Lobby
from .waits import Closing, Wait

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

TIMEOUT = 30.0

HOP = "_robotstxt_rfc_hop"  # the meta key that marks our own requests

_WIRE_LIMIT = SIZE_LIMIT + SIZE_LIMIT // 4  # gzip can make a body longer
_ABSENT = (
    CannotResolveHostError,
    DownloadConnectionRefusedError,
    twisted_error.ConnectionRefusedError,  # the FTP handler does not translate these two
    twisted_error.DNSLookupError,
)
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
class _Hop:
    elsewhere: bool  # on another origin than the one whose rules we want
    cache_only: bool
    received: int = 0


class Fetcher:
    def __init__(self, crawler: Crawler, lobby: Lobby) -> None:
        self._crawler = crawler
        self._lobby = lobby
        defaults = map(str.lower, crawler.settings.getdict("DEFAULT_REQUEST_HEADERS"))
        private = {"authorization", *defaults} - _HARMLESS_HEADERS
        self._private_headers = private - {"proxy-authorization"}
        crawler.signals.connect(self._count_bytes, signals.bytes_received)

    async def fetch(
        self, url: str, cause: Request, timeout: float = math.inf, cache_only: bool = False
    ) -> Answer:
        """Make one attempt, as the request `cause` would. `cache_only` asks HTTPCACHE alone."""
        home = origin_of(url)
        source = "httpcache" if cache_only else "site"
        request = cause
        try:
            for hops_left in range(answers.MAX_REDIRECTS, -1, -1):
                hop = _Hop(origin_of(url) != home, cache_only)
                request = _request(url, cause, hop, timeout)
                response = await self._download(request)
                target = answers.next_hop(url, response.status, response.headers.get("Location"))
                if not target or not hops_left:
                    break
                url = target
            return _answer(url, response, source)
        except (Abandoned, Closing):
            raise Closing from None
        except Exception as error:
            proxied = bool(request.meta.get("proxy"))
            return Answer(
                url,
                problem=describe(error) + (", through a proxy" if proxied else ""),
                error=_bare(error),
                absent=isinstance(error, _ABSENT),
                proxied=proxied,
            )

    async def _download(self, request: Request) -> Response:
        assert self._crawler.engine
        done = Wait()
        with self._lobby.fetching():
            download = deferred_from_coro(self._crawler.engine.download_async(request))
            download.addCallbacks(done.end, lambda failure: done.end(failure.value))
            try:
                response: Response = await self._lobby.pause(done)
            except Closing:
                download.cancel()  # or the engine would wait out a hanging server
                raise
        return response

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
            body, encoding = gzip.GzipFile(fileobj=io.BytesIO(body)).read(SIZE_LIMIT + 1), b""
        if encoding in (b"", b"identity"):
            headers.pop("Content-Encoding", None)
        else:  # not asked for, but Scrapy may be able to decode it within our limit
            request.meta["download_maxsize"] = SIZE_LIMIT
        # HTTPCACHE was bypassed on the way out, but should keep a good answer for replays.
        request.meta["dont_cache"] = answers.is_unreachable(response.status)
        body = body[: SIZE_LIMIT + 1]
        return response if body == response.body else response.replace(body=body)


def _request(url: str, cause: Request, hop: _Hop, timeout: float) -> Request:
    meta = {**_META, **proxy_meta(cause), HOP: hop}
    meta.update(download_timeout=min(timeout, TIMEOUT), dont_cache=not hop.cache_only)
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
        retry_after = answers.retry_after_in(header("Retry-After"), time.time())
        return Answer(url, status, problem=f"HTTP {status}", retry_after=retry_after)
    body = None
    if answers.has_rules(status):
        if encoding := header("Content-Encoding"):
            raise BadBody(f"cannot decode Content-Encoding {encoding}")
        body = response.body[: SIZE_LIMIT + 1]
    max_age = answers.max_age_in(header("Cache-Control"))
    return Answer(url, status, body, max_age=max_age, source=source)


def _bare(error: BaseException) -> BaseException:
    """Drop what would keep frames, and the bodies in them, alive while the error is cached."""
    error.__traceback__ = error.__context__ = error.__cause__ = None
    return error
