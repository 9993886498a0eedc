"""Where requests wait without holding up the rest of the crawl, or its stop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakSet

from scrapy import Request
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.asyncio import CallLaterResult, call_later

from .internals import Engine
from .seats import Seats
from .waits import Closing, Wait

# How many scheduled requests may wait here without a seat. Our queue sends about one for each
# host. Any other sends its whole backlog, which would then be in memory and lost in a kill.
_ROOM_WITH_OUR_QUEUE = 10_000
_ROOM = 2_000

# The request that causes a fetch keeps its seat this long, so that healthy hosts are met at
# the rate CONCURRENT_REQUESTS sets and only slow ones go beyond it.
_FETCH_GRACE = 0.08
_LEAST_FETCH_LIMIT = 400
# A request that no scheduler can take back gets this long to leave once the crawl is closing.
_CLOSING_GRACE = 0.4
_TICK = 0.1

# What a waiting request does with its seat. "later" lends it once a fetch's grace is over.
Seat = Literal["lend", "keep", "later"]


@dataclass(slots=True, eq=False)
class Guest:
    request: Request
    host: str
    wait: Wait
    since: float
    direct: bool
    lending: bool = False


class Lobby:
    def __init__(self, engine: Engine, seats: Seats, clock: Callable[[], float]) -> None:
        self._engine = engine
        self._seats = seats
        self._clock = clock
        self._pauses: set[Wait] = set()
        self._in_grace: set[Guest] = set()
        self._without_room: dict[Guest, None] = {}
        self._room_used = 0
        self._closing_since: float | None = None
        self._timer: CallLaterResult | None = None
        self.guests: dict[Request, Guest] = {}
        self.handed_back: WeakSet[Request] = WeakSet()
        self.fetches = 0
        self.has_our_queue = False
        self.on_tick: Callable[[], None] | None = None

    def is_direct(self, request: Request) -> bool:
        """Whether a request came from `engine.download_async` and not from the scheduler.

        Media requests say so. Any other shows it by coming back after it was handed back.
        """
        return request.callback is NO_CALLBACK or request in self.handed_back

    @property
    def too_many_fetches(self) -> bool:
        """Each hanging fetch holds a socket."""
        return self.fetches >= max(_LEAST_FETCH_LIMIT, 4 * self._seats.limit)

    @property
    def meeting(self) -> bool:
        """Whether a fetch has begun so recently that its cause still has its seat."""
        return bool(self._in_grace)

    async def stay(self, request: Request, host: str, wait: Wait, seat: Seat) -> Any:
        """Await `wait` for a request. A closing crawl ends it with `Closing`."""
        guest = Guest(request, host, wait, self._clock(), self.is_direct(request))
        if self._engine.closing and not guest.direct:
            wait.end(Closing())
        self.guests[request] = guest
        if seat == "lend":
            self._lend(guest)
        elif seat == "later":
            self._in_grace.add(guest)
        self._engine.wake()
        self._keep_ticking()
        try:
            return await wait
        finally:
            self.guests.pop(request, None)
            self._leave(guest)

    def end_grace(self, request: Request) -> None:
        guest = self.guests.get(request)
        if guest in self._in_grace:
            self._in_grace.remove(guest)
            self._lend(guest)
            self._engine.wake()

    def _lend(self, guest: Guest) -> None:
        if not guest.direct:
            if self._room_used >= (_ROOM_WITH_OUR_QUEUE if self.has_our_queue else _ROOM):
                self._without_room[guest] = None
                return
            self._room_used += 1
        guest.lending = True
        self._seats.lend()

    def _leave(self, guest: Guest) -> None:
        self._in_grace.discard(guest)
        self._without_room.pop(guest, None)
        if not guest.lending:
            return
        self._seats.reclaim()
        if not guest.direct:
            self._room_used -= 1
            if successor := next(iter(self._without_room), None):
                del self._without_room[successor]
                self._lend(successor)

    @contextmanager
    def fetching(self) -> Iterator[None]:
        """Give a request for robots.txt a seat of its own."""
        self.fetches += 1
        self._seats.lend()
        try:
            yield
        finally:
            self.fetches -= 1
            self._seats.reclaim()

    async def pause(self, wait: Wait) -> Any:
        """Await `wait` for background work, which a closing crawl ends with `Closing`."""
        self._pauses.add(wait)
        self._keep_ticking()
        try:
            return await wait
        finally:
            self._pauses.discard(wait)

    async def sleep(self, seconds: float) -> None:
        wait = Wait()
        timer = call_later(max(seconds, 0), wait.end)
        try:
            await self.pause(wait)
        finally:
            timer.cancel()

    def _keep_ticking(self) -> None:
        if self._timer is None and (self.guests or self._pauses):
            self._timer = call_later(_TICK, self._tick)

    def _tick(self) -> None:
        self._timer = None
        self._keep_ticking()
        now = self._clock()
        if self._engine.closing:
            self._clear(now)
            return
        if not self.too_many_fetches:
            for guest in [guest for guest in self._in_grace if now - guest.since >= _FETCH_GRACE]:
                self.end_grace(guest.request)
        if self.on_tick:
            self.on_tick()

    def _clear(self, now: float) -> None:
        if self._closing_since is None:
            self._closing_since = now
        # Newest first: schedulers pop the last request they were given.
        for guest in reversed(self.guests.values()):
            if not guest.direct or now - max(guest.since, self._closing_since) >= _CLOSING_GRACE:
                guest.wait.end(Closing())
        if all(guest.wait.ended for guest in self.guests.values()):
            for pause in self._pauses:
                pause.end(Closing())

    def close(self) -> None:
        """End the background work now, not at the next tick."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._clear(self._clock())
