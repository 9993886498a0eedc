"""The log line that tells a polite crawl from a hung one."""

import logging
from collections import Counter

from .._admission.admission import Admission
from .._clock import Cancel
from .._fetch.records import Fetch
from .._pacing.hosts import Host, Hosts
from .words import Say, about

_FIRST_LINE_AFTER = 5.0
_LOOK_AGAIN = 0.5
_BETWEEN_DOWNLOADS = 0.15  # a busy crawl may have nothing in flight for this long
_HOSTS_SHOWN = 3


class Progress:
    """Says what the crawl waits for, whenever waiting is all that it does."""

    def __init__(
        self, say: Say, admission: Admission, hosts: Hosts, fetches: dict[str, Fetch]
    ) -> None:
        self._say = say
        self._admission = admission
        self._hosts = hosts
        self._clock = hosts.clock
        self._fetches = fetches
        self._cancel: Cancel | None = None

    def start(self, interval: float) -> None:
        self._interval = interval
        self._cancel = self._clock.call_later(min(_FIRST_LINE_AFTER, interval), self._look)

    def stop(self) -> None:
        if self._cancel:
            self._cancel()

    def _look(self) -> None:
        counts = self._waiting()
        seconds = self._interval if counts else min(_LOOK_AGAIN, self._interval)
        self._cancel = self._clock.call_later(seconds, self._look)
        if not counts:
            return
        rows = [
            f"{name} ({count}, {self._reason_to_wait(self._hosts.get(name), count)})"
            for name, count in counts.most_common(_HOSTS_SHOWN)
        ]
        if len(counts) > _HOSTS_SHOWN:
            rows.append(f"{len(counts) - _HOSTS_SHOWN} more hosts")
        message = "Only waiting, with %d request(s): %s"
        self._say(logging.INFO, message, counts.total(), "; ".join(rows))

    def _waiting(self) -> Counter[str]:
        """Count the waiting requests of each host, unless the crawl is downloading."""
        admission, queues = self._admission, self._admission.queue_control
        if admission.places.holders:
            return Counter()
        if self._clock.now() - admission.last_landing < _BETWEEN_DOWNLOADS:
            return Counter()
        counts = Counter(trip.host.name for trip in admission.trips.values() if trip.is_asleep)
        counts.update({name: queues.backlog(name) for name in {*counts, *queues.resting}})
        return counts

    def _reason_to_wait(self, host: Host, count: int) -> str:
        now = self._clock.now()
        fetches = [fetch for fetch in self._fetches.values() if fetch.cause.host is host]
        if ends := [fetch.hold_ends for fetch in fetches if fetch.hold_ends is not None]:
            return f"robots.txt unreachable, held up to {about(max(ends) - now)} more"
        backoff = host.backoff
        if backoff and now < backoff.paused_until:
            return f"paused by back-off for {about(backoff.paused_until - now)} more"
        trips = [trip for trip in self._admission.trips.values() if trip.host is host]
        opens = max((trip.not_before for trip in trips), default=0)
        if opens > self._clock.utc():
            return f"outside its visiting hours for {about(opens - self._clock.utc())} more"
        if host.delay:
            left = host.delay_left() + (count - 1) * host.delay
            return f"Crawl-delay {host.delay:g} s, about {about(left)} left"
        if not fetches and host.is_paced():
            return "going slowly after a back-off pause"
        if any(trip.redirect_after for trip in trips):
            return "redirects that came with Retry-After"
        file = "tdmrep.json" if host.options.purpose and not fetches else "robots.txt"
        return f"{file} has not answered yet"
