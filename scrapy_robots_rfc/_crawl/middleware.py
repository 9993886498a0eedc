"""The middleware that takes the built-in's place: no request passes it without a verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy import Request, Spider
from scrapy.http import Response

from .._admission.requests import origin_for
from .._fetch.parser import RfcRobotParser
from .._fetch.records import HOP
from .._rfc.robots import RobotsTxt
from .parts import parts_of

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self

# Callers of `robot_parser` take None for "allowed", so for an unreachable file they get this.
_NOTHING_ALLOWED = "User-agent: *\nDisallow: /"


class RobotsTxtMiddleware:
    """Drops what robots.txt disallows. `Addon` installs it, with the part that keeps delays."""

    def __init__(self, crawler: Crawler) -> None:
        parts = parts_of(crawler)
        self._options = parts.options
        self._identity = parts.identity
        self._trips = parts.trips
        self._admission = parts.admission
        self._own_fetching = parts.own_fetching
        self._lookups = parts.lookups
        self._sitemap_start = parts.sitemap_start

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_request(self, request: Request) -> Request | Response | None:
        if (trip := self._trips.by_request.get(request)) is None:
            return await self._judge_outside_downloader(request)
        handed_back = await self._admission.judge(trip, self._identity.tokens(request))
        if handed_back is not None:
            return handed_back
        if self._sitemap_start and (response := self._sitemap_start.response_for(trip, request)):
            return response
        if self._own_fetching.is_seen:
            return await self._admission.take_early_turn(trip)
        return None

    async def robot_parser(
        self, request: Request, spider: Spider | None = None
    ) -> RfcRobotParser | None:
        """Return the rules for a request's origin, as the built-in middleware does."""
        if (origin := origin_for(request)) is None:
            return None
        options = self._options.of(origin.host)
        robots = (await self._lookups.copy(request, origin)).file
        passes = options.allows_unreachable or options.exempt or not options.enforces
        if robots is None and (passes or self._lookups.is_in_the_way(request, origin)):
            return None
        return RfcRobotParser(robots or RobotsTxt.parse(_NOTHING_ALLOWED))

    async def _judge_outside_downloader(self, request: Request) -> Request | None:
        """Judge a request that is not in the downloader, such as a subclass's changed copy."""
        if HOP in request.meta or (origin := origin_for(request)) is None:
            return None
        with self._trips.lookup(request, origin) as trip:
            return await self._admission.judge(trip)
