"""Keeping in JOBDIR the requests that were dropped for an outage or a long pause.

The duplicate filter has seen them, so without this the job could never fetch them again.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from scrapy import Request

from .._core.copies import Outage
from .._core.decision import TEMPORARY_REASONS
from .events import Listener
from .lanes import QueueControl
from .requests import KEPT, mark_handed_back
from .trips import SCHEDULED, Trip

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


class NextRun:
    """Keeps each such request once, so that a job with a dead host still comes to an end."""

    def __init__(self, crawler: Crawler, queue_control: QueueControl, events: Listener) -> None:
        self._crawler = crawler
        self._queue_control = queue_control
        self._events = events
        self._in_memory: list[Request] = []

    def dropped(self, trip: Trip, reason: str, outage: Outage | None) -> None:
        request: Request = (trip.outer or trip).request
        if reason not in TEMPORARY_REASONS or (outage and outage.is_unknown_name):
            return
        if trip.sender not in SCHEDULED or trip.sent is not None:
            return
        if request.meta.get(KEPT) == request.url:
            return
        # Our queue writes it to disk at once. Any other queue would give the request out again in
        # this run, so it gets them only when the crawl closes.
        on_disk = self._queue_control.on_disk
        keep = on_disk.keep_for_next_run if on_disk is not None else self._in_memory.append
        with suppress(ValueError):  # it cannot be serialized, so JOBDIR never had it
            request.to_dict(spider=self._crawler.spider)
            keep(mark_handed_back(request.replace(meta={**request.meta, KEPT: request.url})))
            self._events.kept(trip)

    def closing(self) -> None:
        assert self._crawler.engine
        while self._in_memory:
            self._crawler.engine.crawl(self._in_memory.pop())
