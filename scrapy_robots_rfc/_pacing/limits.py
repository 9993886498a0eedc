"""How many requests may be in flight: pages for each crawler, and files for each process."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from math import inf, log2

from .._clock import Sleeper

# How many requests may wait outside the scheduler, in memory.
WAITING_ROOM = 2_000

_TO_REACH_THE_RESOLVER = 0.01  # the seconds that a download handler gets to begin its look-up
_LEAST_WINDOW = 20
_LOOK_AT_WINDOW = 0.25
MOST_SOCKETS = 1_000
PATIENCE = 2.0  # the seconds after which a request for a file counts as slow


def room_for(concurrency: int, outlives_a_kill: bool) -> int:
    """Return how many of a scheduler's requests may wait for their hosts, outside it.

    A kill loses those, and the `concurrency` others that are out. If the scheduler would have kept
    them, that loss is worse than slow hosts that stall the others.
    """
    return min(concurrency, WAITING_ROOM) if outlives_a_kill and concurrency else WAITING_ROOM


class Places:
    """A limited number of places, which are given out in the order that they are asked for."""

    def __init__(self, limit: Callable[[], int]) -> None:
        """`limit` returns their number as it stands now, or 0 if there is no limit."""
        self._limit = limit
        self.occupants: dict[Sleeper, None] = {}  # in the order in which they came
        self._line: OrderedDict[Sleeper, None] = OrderedDict()

    def take(self, asker: Sleeper, waits: bool = True) -> bool:
        """Take a place, or join the line and be woken with one. Only one that `waits` joins."""
        if waits and 0 < self._limit() <= len(self.occupants) and asker not in self.occupants:
            self._line[asker] = None
            return False
        if self._line:
            self._line.pop(asker, None)
        self.occupants[asker] = None
        return True

    def leave(self, asker: Sleeper) -> None:
        """Give up a place, or the wait for one."""
        self.occupants.pop(asker, None)
        if self._line:
            self._line.pop(asker, None)
            if self._line and not 0 < self._limit() <= len(self.occupants):
                successor = self._line.popitem(last=False)[0]
                self.occupants[successor] = None
                successor.wake()


class WaitingRoom:
    """The requests that wait for a host, and so do not count against CONCURRENT_REQUESTS."""

    def __init__(self) -> None:
        self.inside: set[Sleeper] = set()
        # These found the room full. They still count, so the engine stops taking new requests.
        self._outside: OrderedDict[Sleeper, float] = OrderedDict()  # each with its limit

    @property
    def is_full(self) -> bool:
        return len(self.inside) >= WAITING_ROOM

    def enter(self, waiter: Sleeper, limit: float = inf) -> None:
        """Let a request in once fewer than `limit` are inside."""
        if len(self.inside) >= limit and waiter not in self.inside:
            self._outside[waiter] = limit
        else:
            self.inside.add(waiter)

    def leave(self, waiter: Sleeper) -> None:
        self._outside.pop(waiter, None)
        self.inside.discard(waiter)
        if self._outside and len(self.inside) < next(iter(self._outside.values())):
            self.inside.add(self._outside.popitem(last=False)[0])


class NewNames:
    """A process's line of requests whose host names must be looked up.

    A look-up cannot be cancelled, and a request's time-out runs while it waits for one of the
    resolver's threads. So a request leaves only when a thread is free for it, or we would cause the
    very failures that we then judge.

    Some download handlers may have a queue of look-ups that we cannot see. Such a queue works in
    order, so a request that has ended shows that all earlier ones are past it. Only a window of
    later requests may be out.
    """

    def __init__(self) -> None:
        self.line: OrderedDict[Sleeper, None] = OrderedDict()
        self._free = 0  # the threads that were free at the last count, less the requests since
        self._sent = 0  # the number of the latest request that has left
        self._ended = 0  # the highest number of one that has ended
        self._moved_at = -inf

    async def take(
        self,
        asker: Sleeper,
        count_free_threads: Callable[[], Awaitable[int]],
        window: float,
        now: Callable[[], float],
    ) -> int:
        """Wait until a request may leave, and return its number for `ended`.

        `count_free_threads` waits until there is one. `window` is infinite if they are all that a
        look-up can wait for.
        """
        self.line[asker] = None
        try:
            while next(iter(self.line)) is not asker:
                await asker.sleep()
            while self._is_window_full(window, now()):
                await asker.sleep(_LOOK_AT_WINDOW)
            if not self._free:
                await asker.sleep_until(now() + _TO_REACH_THE_RESOLVER)
                self._free = await count_free_threads()
        finally:
            del self.line[asker]
            self._wake_first()
        if self._sent == self._ended:
            self._moved_at = now()
        self._free -= 1
        self._sent += 1
        return self._sent

    def ended(self, number: int, now: float) -> None:
        if number > self._ended:
            self._ended = number
            self._moved_at = now
            self._wake_first()

    def _is_window_full(self, window: float, now: float) -> bool:
        out = self._sent - self._ended
        if out < max(window, _LEAST_WINDOW):
            return False
        # While no request ends, these may all be hosts that hang, so the window slowly grows.
        return out >= _LEAST_WINDOW * (1 + int(log2(max(2 * (now - self._moved_at), 1))))

    def _wake_first(self) -> None:
        if self.line:
            next(iter(self.line)).wake()


class Sockets:
    """A process's sockets for files such as robots.txt. Hosts that hang cannot keep them all.

    When none is free, a request that has run for `PATIENCE` is cut off and starts again as a slow
    one. Slow requests go last and may use only three quarters of the sockets, but are not cut off.
    """

    def __init__(self, most: int) -> None:
        self._most = max(min(most, MOST_SOCKETS), 2)
        self._quick: OrderedDict[Sleeper, float] = OrderedDict()  # and when each began
        self._slow: set[Sleeper] = set()
        self._quick_line: OrderedDict[Sleeper, None] = OrderedDict()
        self._slow_line: OrderedDict[Sleeper, None] = OrderedDict()
        self.cut_off: set[Sleeper] = set()  # each is woken, finds itself here, and stops

    def take(self, asker: Sleeper, now: float, is_slow: bool) -> float:
        """Take a socket and return 0, or join the line and return in how long to ask again."""
        line = self._slow_line if is_slow else self._quick_line
        line[asker] = None
        if self._next_up() is not asker:
            return inf
        if len(self._quick) + len(self._slow) >= self._most:
            return inf if is_slow else self._cut_off_oldest(now)
        if not is_slow:
            self._quick[asker] = now
        elif len(self._slow) < self._most * 3 // 4:
            self._slow.add(asker)
        else:
            return inf
        del line[asker]
        self._wake_next()
        return 0.0

    def leave(self, asker: Sleeper) -> None:
        self._slow.discard(asker)
        self.cut_off.discard(asker)
        for place in (self._quick, self._quick_line, self._slow_line):
            place.pop(asker, None)
        self._wake_next()

    def _cut_off_oldest(self, now: float) -> float:
        oldest, began = next(iter(self._quick.items()))
        if now < began + PATIENCE:
            return began + PATIENCE - now
        self.cut_off.add(oldest)
        oldest.wake()
        return inf

    def _next_up(self) -> Sleeper | None:
        return next(iter(self._quick_line or self._slow_line), None)

    def _wake_next(self) -> None:
        if next_up := self._next_up():
            next_up.wake()
