"""Keeping CONCURRENT_REQUESTS for requests that download, not for those that wait."""

from collections import OrderedDict
from math import inf
from typing import Generic, TypeVar

Trip = TypeVar("Trip")

# How many requests may wait outside the scheduler, in memory, where a kill loses them.
WAITING_ROOM = 2_000


class Capacity(Generic[Trip]):
    """Which requests count against the limit.

    One that waits is excused, so the engine may start another. To download, it needs a place.
    """

    def __init__(self) -> None:
        self.excused: set[Trip] = set()
        self.downloading: set[Trip] = set()
        self._without_room: OrderedDict[Trip, None] = OrderedDict()
        self._line: OrderedDict[Trip, None] = OrderedDict()
        self._last_download = -inf

    @property
    def is_room_full(self) -> bool:
        return len(self.excused) >= WAITING_ROOM

    def is_quiet(self, now: float, seconds: float) -> bool:
        """Whether no page has been downloading for that long."""
        return not self.downloading and now - self._last_download > seconds

    def excuse(self, trip: Trip, needs_room: bool) -> None:
        if needs_room and self.is_room_full and trip not in self.excused:
            self._without_room[trip] = None
        else:
            self.excused.add(trip)

    def count_again(self, trip: Trip) -> None:
        if self._without_room:
            self._without_room.pop(trip, None)
        self.excused.discard(trip)
        if self._without_room and not self.is_room_full:
            self.excused.add(self._without_room.popitem(last=False)[0])

    def take_place(self, trip: Trip, limit: int) -> bool:
        """Take a place among the downloads, or join the line for one. A limit of 0 is none."""
        if trip in self.downloading:
            return True
        if 0 < limit <= len(self.downloading):
            self._line[trip] = None
            return False
        self._line.pop(trip, None)
        self.downloading.add(trip)
        return True

    def leave_place(self, trip: Trip, now: float, limit: int) -> Trip | None:
        """Give up a place, or the wait for one. Return the request that gets it."""
        if trip not in self.downloading:
            self._line.pop(trip, None)
            return None
        self.downloading.remove(trip)
        self._last_download = now
        if not self._line or (0 < limit <= len(self.downloading)):
            return None
        successor = self._line.popitem(last=False)[0]
        self.downloading.add(successor)
        return successor
