"""Telling of a changed robots.txt, and of the requests that the change costs."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from cachetools import LRUCache

from .._admission.events import Listener
from .._admission.forbidden import robots_changed
from .._admission.trips import RobotsCopy, Trip
from .._clock import Clock
from .._core.changes import Change
from .._core.decision import Decision
from .._fetch.records import Fetch
from .._rfc.internal import memory_size
from .._stores.protocol import KEEP_COPY, Key
from .stats import Stats
from .summary import CAUSES_KEPT, rows_of
from .tally import Cause, Tally
from .words import Say, moment, shown

if TYPE_CHECKING:
    from scrapy.signalmanager import SignalManager

_BYTES_KEPT = 64 * 1024 * 1024


class Changes(Listener):
    """The latest change of each origin, and the requests that were dropped because of it."""

    def __init__(self, signals: SignalManager, clock: Clock, say: Say, stats: Stats) -> None:
        self._signals = signals
        self._clock = clock
        self._say = say
        self._stats = stats
        self._by_key: LRUCache[Key, Change] = LRUCache(_BYTES_KEPT, _size_of)
        self._lost: Tally[Cause] = Tally(CAUSES_KEPT)

    def changed(self, fetch: Fetch, change: Change, new: RobotsCopy, old: bytes | None) -> None:
        origin = fetch.origin
        self._by_key[fetch.key] = change
        self._stats.count("changed")
        message = "%s has changed, as first seen at %s. It %s."
        self._say(logging.INFO, message, origin.robots_url, moment(change.seen), change.difference)
        self._signals.send_catch_log(
            robots_changed, origin=origin.name, old=change.old, new=new.file
        )

    def blocked(self, trip: Trip, decision: Decision) -> None:
        change = self._by_key.get(Key(trip.origin.name, trip.agent)) if self._by_key else None
        if change is None or decision.outcome != "forbidden" or not _is_by_robots_txt(decision):
            return
        now = self._clock.utc()
        if now - change.seen > KEEP_COPY or not change.allowed(trip.host.options, decision, now):
            return
        self._stats.count("newly_forbidden")
        self._lost.add(cause := Cause.of(trip, decision), sample=trip.url)
        if not change.has_warned:
            change.has_warned = True
            self._say(
                logging.WARNING,
                "%s now forbids what it allowed before: %s. Dropping requests such as <%s>. The"
                " change was first seen at %s.",
                *(trip.origin.robots_url, cause.text, shown(trip.url), moment(change.seen)),
            )

    def closed(self) -> None:
        if self._lost.total:
            message = "%d of the forbidden requests were allowed before robots.txt changed:%s"
            self._say(logging.INFO, message, self._lost.total, rows_of(self._lost))


def _is_by_robots_txt(decision: Decision) -> bool:
    if decision.grounds:
        return decision.grounds.line is not None
    return decision.reason in ("rule", "too_complex", "crawl_delay")


def _size_of(change: Change) -> int:
    lines = (*change.difference.added, *change.difference.removed)
    return min(1000 + memory_size(change.old) + sum(60 + len(one) for one in lines), _BYTES_KEPT)
