"""The last middleware before the network: no request passes before its time.

It comes after HTTPCACHE, so cache hits never wait, and after every middleware that could
still turn the request back, so a turn that is taken is always used or returned.
"""

from __future__ import annotations

import math
from itertools import count
from typing import TYPE_CHECKING

from scrapy import Request, signals
from scrapy.http import Response

from .._rfc.origins import Origin
from . import handback
from .addon import guard_of
from .fetcher import HOP, NotCached
from .forbidden import RobotsForbidden
from .guard import origin_for
from .waits import Closing, Recalled, Wait

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self


class Gate:
    def __init__(self, crawler: Crawler) -> None:
        self._guard = guard_of(crawler)
        self._arrivals = count()
        self._pacing = False
        crawler.signals.connect(self._left, signals.request_left_downloader)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_request(self, request: Request) -> Request | None:
        if (origin := origin_for(request)) is None:
            return None
        try:
            await self._admit(request, origin)
        except BaseException as error:
            if returned := self._turn_back(request, origin, error):
                return returned
            raise
        return None

    def process_exception(self, request: Request, exception: Exception) -> Request | None:
        if not isinstance(exception, Recalled):  # from its slot, by a delay learnt late
            return None
        origin = origin_for(request)
        return self._turn_back(request, origin, exception) if origin else handback.mark(request)

    def _turn_back(self, request: Request, origin: Origin, error: BaseException) -> Request | None:
        """Undo what a request took on its way here. Return it if the scheduler is to have it."""
        guard = self._guard
        guard.pacer.release(request, used=False)
        guard.seats.free(request)
        if isinstance(error, (Closing, NotCached, Recalled, RobotsForbidden)):
            guard.engine.uncount(request)
            if HOP not in request.meta:
                guard.report.count("exempt" if guard.exemption(request, origin) else "allowed", -1)
        if isinstance(error, Recalled):
            return handback.mark(request)
        return guard.hand_back(request) if isinstance(error, Closing) else None

    def process_response(self, request: Request, response: Response) -> Response:
        if HOP in request.meta:
            return self._guard.fetcher.first_touch(request, response)
        return response

    async def _admit(self, request: Request, origin: Origin) -> None:
        guard = self._guard
        for_robots = HOP in request.meta
        if for_robots:
            guard.fetcher.last_touch(request)
        else:
            guard.identity.note_header(request)
            if guard.rules.replaying and not guard.exemption(request, origin):
                await self._judge_again(request, origin)  # this one bypasses the replayed cache

        # A redirect keeps its source's slot, where it would sit out another host's delay.
        slot = request.meta.get("download_slot")
        if slot is not None and slot != origin.host and guard.pacer.delay(slot):
            del request.meta["download_slot"]

        if guard.pacer.needs_turn(origin.host, for_robots):
            await self._take_turn(request, origin, for_robots)
        if not guard.lobby.is_direct(request) and not guard.seats.take(request):
            wait = Wait()
            guard.seats.queue(request, wait)
            await guard.lobby.stay(request, origin.host, wait, seat="keep")

    async def _take_turn(self, request: Request, origin: Origin, for_robots: bool) -> None:
        guard, pacer = self._guard, self._guard.pacer
        if not self._pacing:  # signals cost every request time, so only from the first delay
            self._pacing = True
            guard.crawler.signals.connect(self._reached, signals.request_reached_downloader)
            guard.crawler.signals.connect(self._answered, signals.headers_received)
        place = (-math.inf if for_robots else -request.priority, next(self._arrivals))
        while True:
            await pacer.turn(request, origin.host, place, "keep" if for_robots else "lend")
            # The line may have outlasted the copy that allowed this request.
            if request not in guard.judged_by:
                return
            fetched, until = guard.judged_by[request]
            latest = guard.copies.peek(origin.name)
            if (latest.until if latest else until) > guard.clock() or pacer.just_refreshed(
                origin.host
            ):
                break
            pacer.release(request, used=False)
            await self._judge_again(request, origin)
        if latest and latest.robots and latest.fetched != fetched:
            guard.enforce(request, origin, latest, again=True)
        pacer.set_refreshed(origin.host, False)

    async def _judge_again(self, request: Request, origin: Origin) -> None:
        rules = self._guard.rules
        entry = rules.current(origin, live=True) or await rules.wait_for(origin, request, live=True)
        self._guard.enforce(request, origin, entry, again=True)

    def _reached(self, request: Request) -> None:
        self._guard.pacer.feed_slot(request.meta["download_slot"])

    def _answered(self, request: Request) -> None:
        # Only now is it certain that the request has arrived, so the delay runs from here.
        self._guard.pacer.release(request, used=True)

    def _left(self, request: Request) -> None:
        self._guard.seats.free(request)
        if self._pacing:
            self._answered(request)
            self._reached(request)
