"""Keeping in JOBDIR the requests that were dropped for an outage or a long pause.

The duplicate filter has seen them, so without this the job could never fetch them again.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from scrapy import Request

from .._admission.requests import mark_handed_back
from .._admission.trips import Listener, RobotsCopy, Sender, Trip
from .._core.decision import Decision
from .._reporting.reasons import TEMPORARY_REASONS
from .._reporting.stats import Stats

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

# The meta key that marks a request as kept once. Its value is the request's URL, since redirects
# and spiders copy meta to other requests.
_KEPT = "_robotstxt_rfc_kept_v1"


class NextRun(Listener):
    """Keeps each such request once, so that a job with a dead host still comes to an end."""

    def __init__(self, crawler: Crawler, stats: Stats) -> None:
        self._crawler = crawler
        self._stats = stats
        self._in_memory: list[Request] = []
        # Our queue sets this to write to disk at once. Any other queue would give the request out
        # again in this run, so it gets them only when the crawl closes.
        self.store: Callable[[Request], None] = self._in_memory.append

    def blocked(self, trip: Trip, decision: Decision, copy: RobotsCopy | None) -> None:
        request: Request = (trip.outer or trip).request
        if decision.outcome != "forbidden" or decision.reason not in TEMPORARY_REASONS:
            return
        if trip.sender not in (Sender.OUR_QUEUE, Sender.SCHEDULER) or trip.sent is not None:
            return
        if request.meta.get(_KEPT) == request.url:
            return
        if copy and copy.outage and copy.outage.is_unknown_name:
            return
        with suppress(ValueError):  # it cannot be serialized, so JOBDIR never held it
            request.to_dict(spider=self._crawler.spider)
            self.store(mark_handed_back(request.replace(meta={**request.meta, _KEPT: request.url})))
            self._stats.count("kept")

    def closing(self) -> None:
        assert self._crawler.engine
        while self._in_memory:
            self._crawler.engine.crawl(self._in_memory.pop())
