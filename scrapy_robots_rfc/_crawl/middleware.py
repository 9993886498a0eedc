"""The middleware in the built-in's place: no request passes without a verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy import Request

from . import handback
from .addon import guard_of
from .fetcher import HOP
from .guard import origin_for
from .waits import Closing

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self


class RobotsTxtMiddleware:
    """Drops what robots.txt disallows. `Addon` installs it, with the part that keeps delays."""

    def __init__(self, crawler: Crawler) -> None:
        self._guard = guard_of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_request(self, request: Request) -> Request | None:
        guard = self._guard
        handback.unmark(request)
        origin = origin_for(request)
        if origin is None:
            return None
        if exemption := guard.exemption(request, origin):
            if HOP not in request.meta:
                guard.record_exempt(request, exemption)
            return None
        entry = guard.rules.current(origin)
        if entry is None:
            guard.tokens(request)  # a bad agent fails this request, not all that share its fetch
            try:
                entry = await guard.rules.wait_for(origin, request)
            except Closing:
                return guard.hand_back(request)
        guard.enforce(request, origin, entry)
        return None
