"""Explaining a pause that came from the store, whose cause is in no log of this crawl."""

import logging

from cachetools import LRUCache

from .._admission.events import Listener
from .._admission.trips import Trip
from .._clock import Clock
from .._core.decision import Decision
from .._core.once import Once
from .._fetch.records import Fetch
from .._pacing.hosts import Host
from .words import Say, moment

_HOSTS_REMEMBERED = 100_000


class StoredPauses(Listener):
    """The pauses that the store has told of. Each is logged once the crawl needs its host."""

    def __init__(self, say: Say, clock: Clock, store_name: str) -> None:
        self._say = say
        self._clock = clock
        self._store_name = store_name
        self._first = Once().is_first
        self._ends: LRUCache[str, float] = LRUCache(_HOSTS_REMEMBERED)  # Unix times, by host

    def heard_of_pause(self, host: Host, seconds: float) -> None:
        if host.options.backs_off:
            self._ends[host.name] = self._clock.utc() + min(
                seconds, host.options.longest_stored_pause
            )
            if host.users or host.sent:
                self._log_once(host)

    def settled(self, fetch: Fetch) -> None:
        self._log_once(fetch.cause.host)

    def blocked(self, trip: Trip, decision: Decision) -> None:
        self._log_once(trip.host)

    def explain(self, host: str) -> str | None:
        """Say until when a host's stored pause lasts and how to end it, if it has one."""
        if (end := self._ends.get(host, 0.0)) <= self._clock.utc():
            return None
        return (
            f"{host} is paused until {moment(end)}. An earlier run or another worker got that"
            f" pause, and left it in {self._store_name}. To clear it for the next run:"
            f" scrapy robots state --clear {host}"
        )

    def _log_once(self, host: Host) -> None:
        is_dropped = host.is_given_up()
        if (explanation := self.explain(host.name)) and self._first(host.name, is_dropped):
            if is_dropped:
                self._say(logging.WARNING, "Dropping requests, because %s", explanation)
            else:
                self._say(logging.INFO, "Requests wait, because %s", explanation)
