"""Slowing down when a host's pages ask for it."""

from .._core.backoff import Backoff, Refusal, Setback
from .._runtime.clock import Clock
from .._stores.link import Link
from .._stores.pauses import PauseFeed
from .events import Listener
from .hosts import Hosts
from .owners import Host, Trip
from .room import WaitingRoom


class Pauses:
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

    def refused(self, trip: Trip, refusal: Refusal) -> Setback:
        host, now = trip.host, self._clock.now()
        backoff = _backoff_of(host)
        before = backoff.paused_until
        setback = backoff.refused(now, refusal, host.options)
        host.wake()
        if self._feed and backoff.paused_until > before:
            self._feed.announce(host.name, backoff.paused_until - now)
        self._listener.refused(trip, refusal, setback)
        return setback

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    def _heard(self, name: str, seconds: float) -> None:
        host = self._hosts.get(name)
        if host.options.backs_off:
            _backoff_of(host).told(self._clock.now(), seconds, host.options)
            host.wake()


def _backoff_of(host: Host) -> Backoff:
    host.pace.backoff = host.pace.backoff or Backoff()
    return host.pace.backoff
