"""The middleware in the built-in's place: no request passes without a verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.spiders import SitemapSpider

from .identity import JUDGED_AS
from .parser import RfcRobotParser
from .requests import origin_for
from .sitemap_start import SitemapStart
from .stacks import relays
from .wiring import wiring_of

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self


class RobotsTxtMiddleware:
    """Drops what robots.txt disallows. `Addon` installs it, with the part that keeps delays."""

    def __init__(self, crawler: Crawler) -> None:
        wiring = wiring_of(crawler)
        self._identity = wiring.identity
        self._questions = wiring.questions
        self._arrivals = wiring.arrivals
        self._trips = wiring.parts.trips
        self._admission = wiring.parts.admission
        self._sitemap_start = None
        if issubclass(crawler.spidercls, SitemapSpider):
            self._sitemap_start = SitemapStart(wiring.copies)
            wiring.parts.events.add(self._sitemap_start)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_request(self, request: Request) -> Request | Response | None:
        trip = self._trips.by_request.get(request)
        if trip is None:
            return await self._judge_apart(request)
        if trip.job:
            return None
        if trip.url != request.url:
            trip.url = relays.url_to_judge(trip)
        trip.tokens = self._identity.tokens(request)
        JUDGED_AS[request] = trip.tokens
        try:
            await self._admission.judge(trip)
        except Exception as error:
            return self._arrivals.turn_back(trip, error)
        return self._sitemap_start.response_for(trip, request) if self._sitemap_start else None

    async def robot_parser(
        self, request: Request, spider: Spider | None = None
    ) -> RfcRobotParser | None:
        """Return the rules for a request's origin, as the built-in middleware does."""
        return await self._questions.parser(request)

    async def _judge_apart(self, request: Request) -> Request | None:
        """Judge a request that is not in the downloader, such as a subclass's changed copy."""
        if (origin := origin_for(request)) is None:
            return None
        with self._questions.trip(request, origin) as trip:
            try:
                await self._admission.judge(trip)
            except Exception as error:
                return self._arrivals.turn_back(trip, error)
        return None
