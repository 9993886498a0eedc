"""Letting pages go on by an old copy, or without an optional file, while its refresh hangs."""

from dataclasses import replace
from typing import Any

from .._clock import Clock
from .._core.copies import DAY, Cache, Copy
from .._core.errors import Closing
from .._pacing.hosts import Waiter
from .records import Fetch

LONGEST_WAIT = 5.0
_LOOK_EVERY = 1.0


class Refresh:
    """Watches one fetch. If it is slow, a stand-in for the old copy serves until it ends."""

    def __init__(self, clock: Clock, cache: Cache[Any], fetch: Fetch, old: Copy[Any]) -> None:
        self._clock = clock
        self._cache = cache
        self._fetch = fetch
        self._old = old
        self._began = clock.now()
        self._sent_at_last_look = -1
        self.cancel = clock.call_later(_LOOK_EVERY, self._look)

    def _look(self) -> None:
        fetch = self._fetch
        host = fetch.cause.host
        now = self._clock.now()
        download = fetch.waits_in if isinstance(fetch.waits_in, Waiter) else None
        if download and download.sent is None and download.host is host and not fetch.stand_in:
            self._began = now  # it is only waiting for its turn, as the pages would
        # RFC 9309 2.4 allows a copy for a day, and for longer while the file is unreachable.
        may_serve = self._old.outage is not None or now < self._old.fetched + DAY
        # Without a download of our own, we wait for another worker's, which needs a turn too.
        left = self._began + LONGEST_WAIT + (0 if download else 2 * host.delay) - now
        fetch.stand_in = None
        if may_serve and left < 0.01:
            fetch.stand_in = replace(self._old, until=now + 2 * _LOOK_EVERY)
            self._cache.keep(fetch.address, fetch.agent, fetch.stand_in)
            if download and download.turn and download.turn.is_used:
                download.host.give_back(download.turn)
            for waiter in fetch.waiters:
                waiter.wake()
        # A fetch that nobody needs any more would keep the crawl from ending.
        is_needed = fetch.waiters or host.users > 1 or host.sent != self._sent_at_last_look
        self._sent_at_last_look = host.sent
        if is_needed:
            self.cancel = self._clock.call_later(_LOOK_EVERY, self._look)
        else:
            fetch.stop(Closing())
