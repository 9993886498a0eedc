"""The log lines that tell a polite crawl from a hung one, and say how long a stop takes."""

import logging
from collections import Counter
from math import inf

from .._admission.engine_pause import EnginePause
from .._admission.failures import Failures
from .._admission.lanes import QueueControl
from .._admission.media import MediaBacklog
from .._admission.trips import State
from .._admission.under_way import Trips
from .._clock import Cancel
from .._fetch.records import Fetch
from .._pacing.hosts import Host, Hosts
from .._pacing.limits import Places
from .words import Say, about

_FIRST_LINE_AFTER = 5.0
_LOOK_AGAIN = 0.5
_BETWEEN_DOWNLOADS = 0.15  # a busy crawl may have nothing in flight for this long
_HOSTS_SHOWN = 3


class Progress:
    """Says what the crawl waits for, whenever waiting is all that it does."""

    def __init__(
        self,
        say: Say,
        hosts: Hosts,
        fetches: dict[str, Fetch],
        queue_control: QueueControl,
        trips: Trips,
        places: Places,
        media: MediaBacklog,
        pause: EnginePause,
        failures: Failures,
    ) -> None:
        self._say = say
        self._queue_control = queue_control
        self._trips = trips.by_request
        self._places = places
        self._media = media
        self._pause = pause
        self._failures = failures
        self._hosts = hosts
        self._clock = hosts.clock
        self._fetches = fetches
        self._cancel: Cancel | None = None
        self._said_to_end = -inf  # when the log last said that the stop would be over

    def start(self, interval: float) -> None:
        self._interval = interval
        self._cancel = self._clock.call_later(min(_FIRST_LINE_AFTER, interval), self._look)

    def stop(self) -> None:
        if self._cancel:
            self._cancel()

    def closing(self) -> None:
        self.stop()
        self._cancel = self._clock.call_later(_LOOK_AGAIN, self._look_at_stop)

    def _look_at_stop(self) -> None:
        """Say how long the stop takes, and again if more files or a pause make it much longer."""
        self._cancel = self._clock.call_later(_LOOK_AGAIN, self._look_at_stop)
        counts = {host: len(trips) for host, trips in self._media.by_host.items()}
        if not counts:
            return
        now = self._clock.now()
        host = max(counts, key=lambda host: self._time_for(host, counts[host]))
        left = self._time_for(host, counts[host])
        if now + left > self._said_to_end + max(left / 4, _FIRST_LINE_AFTER):
            self._said_to_end = now + left
            self._say(
                logging.INFO,
                "Finishing %d download(s) before the crawl stops, since no later run could send"
                " them. %s The slowest host is %s (%d, %s).",
                sum(counts.values()),
                f"That takes about {about(left)}." if left else "How long that takes is not known.",
                *(host.name, counts[host], self._reason_to_wait(host, counts[host])),
            )

    def _time_for(self, host: Host, count: int) -> float:
        """Estimate how long a host takes to let that many requests leave."""
        now = self._clock.now()
        first = host.delay_left()
        if backoff := host.backoff:
            first = max(first, backoff.pauses.until - now)
        trip = next(iter(self._media.by_host[host]))
        if (fetch := self._fetches.get(trip.origin.name)) and fetch.hold_ends is not None:
            first = max(first, fetch.hold_ends - now)
        first = max(first, trip.not_before - self._clock.utc())
        return first + (count - 1) * max(host.delay, self._hosts.slot_delay(host.name))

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
        queues = self._queue_control
        if self._places.occupants or self._pause.is_on:
            return Counter()
        if self._clock.now() - self._failures.last_landing < _BETWEEN_DOWNLOADS:
            return Counter()
        counts = Counter(trip.host.name for trip in self._trips.values() if trip.is_asleep)
        counts.update({name: queues.backlog(name) for name in {*counts, *queues.resting}})
        return counts

    def _reason_to_wait(self, host: Host, count: int) -> str:
        now = self._clock.now()
        fetches = [fetch for fetch in self._fetches.values() if fetch.cause.host is host]
        if ends := [fetch.hold_ends for fetch in fetches if fetch.hold_ends is not None]:
            return f"robots.txt unreachable, held up to {about(max(ends) - now)} more"
        backoff = host.backoff
        if backoff and now < backoff.pauses.until:
            return f"paused by back-off for {about(backoff.pauses.until - now)} more"
        trips = [trip for trip in self._trips.values() if trip.host is host]
        opens = max((trip.not_before for trip in trips), default=0)
        if opens > self._clock.utc():
            return f"outside its visiting hours for {about(opens - self._clock.utc())} more"
        if host.delay:
            left = host.delay_left() + (count - 1) * host.delay
            return f"Crawl-delay {host.delay:g} s, about {about(left)} left"
        if not fetches and host.is_paced():
            return "going slowly after a back-off pause"
        if any(trip.state is State.WAITING_TO_REDIRECT for trip in trips):
            return "redirects that came with Retry-After"
        file = "a file with opt-outs" if host.options.purpose and not fetches else "robots.txt"
        return f"{file} has not answered yet"
