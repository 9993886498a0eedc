"""Keeping CONCURRENT_REQUESTS for requests that download, not for those that wait.

A waiting request lends its seat to the engine, and needs a free one again before it leaves.
"""

from collections import deque
from collections.abc import Callable

from scrapy import Request

from .internals import Engine
from .waits import Wait


class Seats:
    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self._engine = engine
        self._clock = clock
        self._last_freed = float("-inf")
        self._lent = 0
        self._line: deque[tuple[Request, Wait]] = deque()
        self.taken: set[Request] = set()

    def lend(self) -> None:
        self._lent += 1
        self._engine.add_seats(1)

    def reclaim(self) -> None:
        self._lent -= 1
        self._engine.add_seats(-1)

    @property
    def limit(self) -> int:
        """CONCURRENT_REQUESTS as it stands now; 0 is no limit."""
        return max(self._engine.seats - self._lent, 0)

    def quiet_for(self, seconds: float) -> bool:
        """Whether no page has been downloading for that long."""
        return not self.taken and self._clock() - self._last_freed > seconds

    def take(self, request: Request) -> bool:
        if 0 < self.limit <= len(self.taken):
            return False
        self.taken.add(request)
        return True

    def queue(self, request: Request, wait: Wait) -> None:
        """End `wait` once a seat has been taken for the request."""
        self._line.append((request, wait))

    def free(self, request: Request) -> None:
        if request in self.taken:
            self.taken.remove(request)
            self._last_freed = self._clock()
        while self._line and (self._line[0][1].ended or self.take(self._line[0][0])):
            self._line.popleft()[1].end()
