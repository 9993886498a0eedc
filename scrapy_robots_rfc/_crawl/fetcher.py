"""Asking a site for robots.txt, through the crawl's own downloader (RFC 9309 2.3)."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from scrapy import Request, signals
from scrapy.exceptions import DownloadTimeoutError, IgnoreRequest, StopDownload
from scrapy.http import Response

from .._admission.errors import Interruption
from .._admission.owners import Job
from .._core import answers
from .._core.answers import Answer
from .._core.bodies import BadBody
from .._core.refresh import OriginRefresh
from .._rfc.origins import origin_of
from .._scrapy.engine import ROBOTS_PARSED, Engine
from . import bodies, failures
from .cookies import ChainCookies
from .hops import HOP, Hop
from .parser import RfcRobotParser
from .shortages import Shortages
from .travel import Travel

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

MayFollow = Callable[[Job, str], Awaitable[bool]]  # asked before each redirect


class NotCached(IgnoreRequest, ConnectionError):
    """As a connection error, this makes HTTPCACHE offer a copy that it holds to be stale."""


class Fetcher:
    """Makes each attempt: follows its redirects, and turns how they end into an answer."""

    def __init__(self, crawler: Crawler, engine: Engine, travel: Travel) -> None:
        settings = crawler.settings
        self._crawler = crawler
        self._engine = engine
        self._travel = travel
        self._has_cache = settings.getbool("HTTPCACHE_ENABLED")
        self.replaying = self._has_cache and settings.getbool("HTTPCACHE_IGNORE_MISSING")
        self._attempts = 0
        self._shortages = Shortages(crawler)

    async def fetch(
        self, job: Job, timeout: float, url: str | None = None, may_follow: MayFollow | None = None
    ) -> Answer:
        """Make one attempt, in the way that the job's cause would travel."""
        url = url or job.origin.robots_url
        self._attempts += 1
        if self._attempts == 1:  # a signal costs every page time, so it is heard only meanwhile
            self._crawler.signals.connect(self._count_bytes, signals.bytes_received)
        try:
            answer, last = await self._follow(Hop(job, url, timeout), may_follow)
            if last.passed_renderer and _may_be_for_plain_clients(answer):
                again = Hop(job, url, timeout, rendered=True)
                rendered, last = await self._follow(again, may_follow)
                if rendered.problem or not last.status_is_lost:
                    return rendered
            return answer
        finally:
            self._attempts -= 1
            if not self._attempts:
                self._crawler.signals.disconnect(self._count_bytes, signals.bytes_received)

    async def cached(self, job: Job, url: str | None = None) -> Answer | None:
        if not self._has_cache:
            return None
        hop = Hop(job, url or job.origin.robots_url, job.options.timeout, cache_only=True)
        answer, _ = await self._follow(hop)
        return None if answer.problem else answer

    async def announce(self, job: Job, known: OriginRefresh) -> None:
        if ROBOTS_PARSED and known.robots and self._engine.has_receivers(ROBOTS_PARSED):
            await self._crawler.signals.send_catch_log_async(
                ROBOTS_PARSED, robotparser=RfcRobotParser(known.robots), request=job.cause.request
            )

    def last_touch(self, request: Request) -> None:
        """Have the last word on our request, after the other middlewares."""
        hop = request.meta[HOP]
        if hop.cache_only:
            raise NotCached("robots.txt is not in the HTTP cache")
        self._travel.last_touch(request, hop)

    def first_touch(self, request: Request, response: Response) -> Response:
        """Bound the body before another middleware inflates or stores it."""
        response = bodies.bounded(response, request.meta[HOP])
        # HTTPCACHE was bypassed on the way out, but should keep a good answer for replays.
        request.meta["dont_cache"] = answers.is_unreachable(response.status)
        return response

    async def _follow(self, hop: Hop, may_follow: MayFollow | None = None) -> tuple[Answer, Hop]:
        assert self._crawler.engine
        job, cookies, redirects, waits = hop.job, ChainCookies(), 0, 0
        source = "httpcache" if hop.cache_only else "site"
        while True:
            if job.stopped:
                raise job.stopped
            request = self._travel.request_for(hop)
            try:
                response = await self._crawler.engine.download_async(request)
            except Interruption:
                raise
            except Exception as error:  # the network's, or another middleware's
                if hop.cache_only or not (shortage := failures.shortage_behind(error)):
                    return failures.answer_for(error, request, hop), hop
                await self._shortages.wait(job, shortage, waits)
                waits += 1
                continue
            url = answers.next_hop(hop.url, response.status, response.headers.get("Location"))
            if (
                url is None
                or redirects == answers.MAX_REDIRECTS
                or (may_follow and not await may_follow(job, url))
            ):
                try:
                    return bodies.answer_in(response, hop, source), hop
                except BadBody as error:  # any other error here is ours, and no outage
                    return failures.answer_for(error, request, hop), hop
            cookies.keep(hop.url, response)
            elsewhere, cookie = origin_of(url) != job.origin, cookies.header_for(url)
            hop = Hop(job, url, hop.timeout, elsewhere, hop.cache_only, hop.rendered, cookie)
            redirects += 1

    def _count_bytes(self, data: bytes, request: Request) -> None:
        if (hop := request.meta.get(HOP)) and hop.count(data):
            raise StopDownload(fail=False)


def _may_be_for_plain_clients(answer: Answer) -> bool:
    """Whether this is how sites turn away what is no browser."""
    if answer.status is None:
        return not (answer.absent or isinstance(answer.error, DownloadTimeoutError))
    return answer.status in (401, 403, 406, 503) and not answer.retry_after
