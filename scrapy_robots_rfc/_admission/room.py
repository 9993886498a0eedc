"""Waiting without holding up the rest of the crawl."""

from collections.abc import Callable
from typing import Protocol

from .._core.capacity import Capacity
from .._runtime.clock import Clock
from .owners import Sender, Trip


class Engine(Protocol):
    """What this package needs of Scrapy's engine and downloader."""

    @property
    def concurrency(self) -> int:
        """CONCURRENT_REQUESTS as it stands now; 0 is no limit."""

    def wake(self) -> None:
        """Have the engine ask the scheduler now."""

    def slot_load(self, slot: str) -> int: ...

    def slot_delay(self, slot: str) -> float:
        """Return the wait that a downloader slot would impose next, jitter included."""


class WaitingRoom:
    """Excuses waiting requests from CONCURRENT_REQUESTS, and holds them to it when they leave."""

    def __init__(self, engine: Engine, clock: Clock) -> None:
        self._engine = engine
        self._now: Callable[[], float] = clock.now
        self.capacity: Capacity[Trip] = Capacity()

    def is_quiet(self, seconds: float) -> bool:
        return self.capacity.is_quiet(self._now(), seconds)

    def enter(self, trip: Trip) -> None:
        if trip.sender is not Sender.QUESTION and trip not in self.capacity.excused:
            # Another scheduler would send its whole backlog. Ours sends one for each host.
            self.capacity.excuse(trip, needs_room=trip.sender is Sender.SCHEDULER)
            self._engine.wake()

    def take_place(self, trip: Trip) -> bool:
        """Whether a request may download. If not, it is woken when it may."""
        if trip.sender is Sender.JOB:
            return True  # its limit is that of the sockets
        self.capacity.count_again(trip)
        # As in Scrapy, direct downloads count against the limit, but do not wait for it.
        limit = 0 if trip.sender is Sender.DIRECT else self._engine.concurrency
        return self.capacity.take_place(trip, limit)

    def leave_place(self, trip: Trip) -> None:
        if successor := self.capacity.leave_place(trip, self._now(), self._engine.concurrency):
            successor.wake()

    def leave(self, trip: Trip) -> None:
        self.capacity.count_again(trip)
        self.leave_place(trip)
