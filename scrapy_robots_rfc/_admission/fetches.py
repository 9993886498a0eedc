"""A request for robots.txt on the network: within the limit on sockets, and its time-out."""

from collections.abc import Awaitable, Callable
from math import inf
from typing import Any, TypeVar

from .._core.sockets import FetchSockets
from .._runtime.clock import Clock
from .errors import Recalled
from .owners import Trip

T = TypeVar("T")


class TimedOut(Exception):
    """A download was cancelled at its time-out."""


class Fetches:
    """Runs each download as a task of its own, so that any download handler can be cut off."""

    def __init__(self, clock: Clock, sockets: FetchSockets[Trip]) -> None:
        self._clock = clock
        self._sockets = sockets

    async def take_socket(self, trip: Trip) -> None:
        assert trip.job
        while not self._sockets.take(trip, now := self._clock.now(), trip.job.slow):
            slow, seconds = self._sockets.to_cut_off(trip, now)
            if slow:
                slow.cut_off = True
                slow.wake()
            await trip.sleep(seconds)
        self._wake_next()

    def leave_socket(self, trip: Trip) -> None:
        trip.cut_off = False
        self._sockets.leave(trip)
        self._wake_next()

    async def download(self, trip: Trip, work: Callable[[], Awaitable[T]], timeout: float) -> T:
        outcome: list[Any] = []

        async def run() -> None:
            try:
                outcome.append(await work())
            except Exception as error:
                outcome.append(error)
            trip.wake()

        deadline = self._clock.now() + timeout if timeout else inf
        cancel = self._clock.start(run())
        try:
            while not outcome:
                if trip.cut_off and trip.job:
                    trip.job.slow = True
                    raise Recalled
                if (left := deadline - self._clock.now()) <= 0:
                    raise TimedOut
                await trip.sleep(left)
        finally:
            if not outcome:
                cancel()
        if isinstance(outcome[0], Exception):
            raise outcome.pop()
        result: T = outcome.pop()
        return result

    def _wake_next(self) -> None:
        if next_up := self._sockets.next_up:
            next_up.wake()
