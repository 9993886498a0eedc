"""What we can tell of the user's scheduler."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakSet

from scrapy import Request, signals
from scrapy.core.scheduler import Scheduler
from scrapy.utils.misc import load_object

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


class SchedulerWatch:
    """Tells a scheduler in memory from one that keeps its requests in a server or a database."""

    def __init__(self, crawler: Crawler) -> None:
        scheduler = load_object(crawler.settings["SCHEDULER"])
        # Scrapy's own does not outlive a kill, since even JOBDIR is whole only after a clean stop.
        self._is_stock = getattr(scheduler, "next_request", None) is Scheduler.next_request
        self._given: WeakSet[Request] = WeakSet()
        if not self._is_stock:
            crawler.signals.connect(self._scheduled, signals.request_scheduled)

    def _scheduled(self, request: Request) -> None:
        self._given.add(request)

    def outlives_a_kill(self, request: Request) -> bool:
        """Judge by a request that it gave out. One in memory gives out the object that it got."""
        return not (self._is_stock or request in self._given)
