"""The middleware that takes the built-in's place: no request passes it without a verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cachetools import LRUCache
from scrapy import Request, Spider
from scrapy.http import Response, TextResponse
from scrapy.spiders import SitemapSpider

from .._admission.requests import origin_for
from .._admission.trips import Listener, RobotsCopy, Trip
from .._core.answers import Answer
from .._core.copies import Cache
from .._fetch.records import HOP, Fetch
from .._fetch.stacks.relays import carries
from .._rfc.robots import RobotsTxt
from .parser import RfcRobotParser
from .parts import parts_of

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self

# Callers of `robot_parser` take None for "allowed", so for an unreachable file they get this.
_NOTHING_ALLOWED = "User-agent: *\nDisallow: /"

_ANSWER_BYTES_KEPT = 16 * 1024 * 1024
_ENTRY_BYTES = 500
_SAME_FOR_EVERYONE = (200, 404, 410)  # any other status may differ with the spider's cookies


class RobotsTxtMiddleware:
    """Drops what robots.txt disallows. `Addon` installs it, with the part that keeps delays."""

    def __init__(self, crawler: Crawler) -> None:
        self._parts = parts = parts_of(crawler)
        self._admission = parts.admission
        self._sitemap_start = None
        if issubclass(crawler.spidercls, SitemapSpider):
            self._sitemap_start = _SitemapStart(parts.robots.cache)
            parts.events.add(self._sitemap_start)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_request(self, request: Request) -> Request | Response | None:
        if (trip := self._admission.trips.get(request)) is None:
            return await self._judge_outside_downloader(request)
        if trip.url != request.url and not carries(request, trip.url):
            trip.url = request.url  # an earlier middleware has changed it in place
        trip.tokens = self._parts.identity.tokens(request)
        handed_back = await self._admission.judge(trip)
        if handed_back is not None:
            return handed_back
        if self._sitemap_start and (response := self._sitemap_start.response_for(trip, request)):
            return response
        if self._admission.own_fetching.is_seen:
            return await self._admission.take_early_turn(trip)
        return None

    async def robot_parser(
        self, request: Request, spider: Spider | None = None
    ) -> RfcRobotParser | None:
        """Return the rules for a request's origin, as the built-in middleware does."""
        if (origin := origin_for(request)) is None:
            return None
        lookups, options = self._parts.lookups, self._parts.config.options.of(origin.host)
        robots = (await lookups.copy(request, origin)).file
        passes = options.allows_unreachable or options.exempt or not options.enforces
        if robots is None and (passes or lookups.is_in_the_way(request, origin)):
            return None
        return RfcRobotParser(robots or RobotsTxt.parse(_NOTHING_ALLOWED))

    async def _judge_outside_downloader(self, request: Request) -> Request | None:
        """Judge a request that is not in the downloader, such as a subclass's changed copy."""
        if HOP in request.meta or (origin := origin_for(request)) is None:
            return None
        with self._admission.lookup(request, origin) as trip:
            return await self._admission.judge(trip)


class _SitemapStart(Listener):
    """Spares a site the second fetch of robots.txt that a `SitemapSpider` would make.

    It keeps the latest answers as they came, since a parsed copy has lost their bytes.
    """

    def __init__(self, cache: Cache[RobotsTxt]) -> None:
        self._cache = cache
        self._answers: LRUCache[str, tuple[Answer, str | None]] = LRUCache(
            _ANSWER_BYTES_KEPT, lambda kept: len(kept[0].body or b"") + _ENTRY_BYTES
        )

    def answered(self, fetch: Fetch, answer: Answer, copy: RobotsCopy) -> None:
        self._answers.pop(fetch.origin.name, None)
        if answer.status in _SAME_FOR_EVERYONE and copy.file and not copy.file.truncated:
            self._answers[fetch.origin.name] = answer, copy.digest

    def response_for(self, trip: Trip, request: Request) -> Response | None:
        """Answer the first plain request for a robots.txt. One that comes again wants it anew."""
        if request.url != trip.origin.robots_url or request.method != "GET" or trip.exemption:
            return None
        if request.cookies or "Cookie" in request.headers or "Authorization" in request.headers:
            return None
        answer, digest = self._answers.pop(trip.origin.name, (None, None))
        copy = self._cache.current(trip.origin, trip.agent)
        if not (answer and answer.status and copy and copy.digest == digest):
            return None
        # Relative sitemaps go by where a redirect led, but the spider knows the file by its name.
        url = answer.url if answer.url.endswith("/robots.txt") else request.url
        body, headers = answer.body or b"", {"Content-Type": "text/plain"}
        # With the flag "cached", HTTPCACHE does not store this made-up response over the real one.
        return TextResponse(url, answer.status, headers, body, flags=["cached"], request=request)
