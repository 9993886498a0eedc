"""Slowing down when a host's pages ask for it."""

from math import inf

from .._core.backoff import Backoff, Refusal, Setback
from .._runtime.clock import Clock
from .._stores.older_names import Link, PauseFeed
from .._stores.protocol import Store
from .events import Listener
from .hosts import Hosts
from .owners import Host, Trip
from .room import WaitingRoom


class Pauses(Listener):
    """Feeds each host's `Backoff` with our responses, and with the pauses of other workers."""

    def __init__(
        self, clock: Clock, hosts: Hosts, room: WaitingRoom, link: Link | None, listener: Listener
    ) -> None:
        self._clock = clock
        self._hosts = hosts
        self._listener = listener
        downloading = room.capacity.downloading
        self._feed = PauseFeed(link, clock, self._heard, downloading.__len__) if link else None

    def are_known(self, host: Host) -> bool:
        """Whether we have heard from the store lately enough to send to a host."""
        return self._feed is None or not host.options.backs_off or self._feed.is_current()

    async def catch_up(self, trip: Trip) -> None:
        if self._feed:
            await self._feed.catch_up(trip)

    def warned(self, trip: Trip, seconds: float) -> None:
        """Hold a host from a response's Retry-After until its body has come, and its status."""
        host = trip.host
        if host.options.backs_off:
            until = self._clock.now() + min(seconds, host.options.max_crawl_delay)
            _backoff_of(host).warnings[trip] = until

    def landed(self, trip: Trip, sent: float, answered: bool) -> None:
        """Note the end of a download that was not refused."""
        host = trip.host
        if backoff := host.backoff:
            (backoff.answered if answered else backoff.failed)(sent)
            if until := backoff.warnings.pop(trip, None):
                host.wake()
                if not answered and until > backoff.paused_until:  # its body was cut off
                    backoff.paused_until = until
                    self._announce(host)

    def note_refusal(self, trip: Trip, refusal: Refusal) -> Setback:
        host, now = trip.host, self._clock.now()
        backoff = _backoff_of(host)
        before = backoff.paused_until
        backoff.warnings.pop(trip, None)
        setback = backoff.refused(now, refusal, host.options)
        host.wake()
        if backoff.paused_until > before:
            self._announce(host)
        self._listener.refused(trip, refusal, setback)
        return setback

    def store_is_back(self, store: Store) -> None:
        for host in self._hosts.by_name.values():
            self._announce(host)

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    def _announce(self, host: Host) -> None:
        now, backoff = self._clock.now(), host.backoff
        if self._feed and backoff and now < backoff.paused_until:
            # A worker drops a host for a pause above the maximum, which a mere step must not cause.
            longest = inf if host.is_given_up(now) else host.options.max_crawl_delay
            self._feed.announce(host.name, min(backoff.paused_until - now, longest))

    def _heard(self, name: str, seconds: float) -> None:
        host = self._hosts.get(name)
        if host.options.backs_off:
            _backoff_of(host).told(self._clock.now(), seconds, host.options)
            host.wake()


def _backoff_of(host: Host) -> Backoff:
    host.pace.backoff = host.pace.backoff or Backoff()
    return host.pace.backoff
