"""What the rest of the crawl does while a request waits in the downloader."""

from math import inf
from typing import Any

from .._core.copies import Address
from .._core.errors import HandBack
from .._fetch.downloads import give_way_to
from .._fetch.files import Files
from .._pacing.limits import WAITING_ROOM, WaitingRoom, room_for
from .._scrapy.engine import Engine
from .._scrapy.scheduler import SchedulerWatch
from .engine_pause import EnginePause
from .lanes import QueueControl
from .media import MediaBacklog
from .trips import SCHEDULED, Sender, Trip

_WORTH_HANDING_BACK = 1.0  # the shortest wait for which a request goes back to our queue


class WaitingTrips:
    """Owns the waiting room. A request in it does not count against CONCURRENT_REQUESTS."""

    def __init__(
        self,
        engine: Engine,
        scheduler: SchedulerWatch,
        queue_control: QueueControl,
        media: MediaBacklog,
        pause: EnginePause,
    ) -> None:
        self._engine = engine
        self._scheduler = scheduler
        self._queue_control = queue_control
        self._media = media
        self.pause = pause
        self._room = WaitingRoom()
        self.inside = self._room.inside

    def before_sleep(self, trip: Trip, seconds: float) -> None:
        """Let the engine start another request while this one waits, or raise `HandBack`.

        This comes before each sleep for a copy or a turn, so it may come several times in one trip.
        """
        if trip.sender is Sender.OUR_QUEUE:
            is_long = _WORTH_HANDING_BACK < seconds < inf
            if is_long and self._room.is_full and not trip.was_handed_back:
                self._queue_control.rest(trip.host.name, seconds)
                raise HandBack
            self._queue_control.waits(trip)
        elif trip.sender is Sender.DIRECT:
            self._media.add(trip)
        if trip.sender is not Sender.LOOKUP and trip not in self.inside:
            self.enter(trip)
            self._engine.wake()

    def enter(self, trip: Trip, most: float = inf) -> None:
        """Have a request replaced while it waits, unless too many wait already.

        Our queue gives out only about one request for each waiting host. Another scheduler would
        go on until its whole backlog waits in memory.
        """
        if trip.sender is Sender.SCHEDULER:
            outlives_a_kill = self._scheduler.outlives_a_kill(trip.request)
            most = min(most, room_for(self._engine.concurrency(), outlives_a_kill))
        self._room.enter(trip, most)

    def enter_with_response(self, trip: Trip) -> None:
        """No lane sleeps behind a request that has been sent, so only the room bounds these."""
        self.enter(trip, WAITING_ROOM)
        self._engine.wake()

    def leave(self, trip: Trip) -> None:
        self._room.leave(trip)
        self._media.discard(trip)

    async def for_copy(
        self, files: Files[Any], trip: Trip, live: bool, address: Address | None = None
    ) -> Any:
        """Wait for the copy of a file that a verdict needs. Raise `GivenUp` for a dropped host."""
        self.before_sleep(trip, 0)
        was_paused = self.pause.is_on
        if trip.sender is Sender.DIRECT:
            give_way_to(trip)
        copy = await files.wait_for(trip, live, address)
        if self.is_stopped_by_pause(trip, was_paused):
            await self.pause.wait_out(trip)
        return copy

    async def for_linked_copy(
        self, files: Files[Any], trip: Trip, live: bool, address: Address
    ) -> Any:
        """Wait for the copy of a file that a response links to, and let other requests go on."""
        self.enter_with_response(trip)
        try:
            return await files.wait_for(trip, live, address)
        finally:
            self.leave(trip)

    def is_stopped_by_pause(self, trip: Trip, was_paused: bool) -> bool:
        """Whether `engine.pause()` came while a request from the scheduler waited for us.

        If the pause came before that wait, the request goes on as in Scrapy. A middleware may have
        paused the engine until this very request has its response.
        """
        return trip.sender in SCHEDULED and self.pause.is_on and not was_paused
