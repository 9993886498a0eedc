"""How many requests may be in flight: pages for each crawler, and files for each process."""

from collections import OrderedDict
from collections.abc import Callable
from math import inf, log2

from .._clock import Sleeper

# How many requests may wait outside the scheduler, in memory.
WAITING_ROOM = 2_000

_LOOK_AT_RESOLVER = 0.05  # it sends no signal
# A look-up that ends after Scrapy has stopped waiting for it leaves no trace. So if nothing moves
# for this long, we take it that the resolver has worked off a batch of those.
_LONGEST_STANDSTILL = 60.0
MOST_SOCKETS = 1_000
PATIENCE = 2.0  # the seconds after which a request for a file counts as slow


def room_for(concurrency: int, outlives_a_kill: bool) -> int:
    """Return how many of a scheduler's requests may wait for their hosts, outside it.

    A kill loses those, and the `concurrency` others that are out. If the scheduler would have kept
    them, that loss is worse than slow hosts that hold up the others.
    """
    return min(concurrency, WAITING_ROOM) if outlives_a_kill and concurrency else WAITING_ROOM


class Places:
    """A limited number of places, which are given out in the order that they are asked for."""

    def __init__(self) -> None:
        self.occupants: set[Sleeper] = set()
        self._line: OrderedDict[Sleeper, None] = OrderedDict()

    def take(self, asker: Sleeper, limit: int) -> bool:
        """Take a place, or join the line and be woken with one. A limit of 0 is no limit."""
        if 0 < limit <= len(self.occupants) and asker not in self.occupants:
            self._line[asker] = None
            return False
        if self._line:
            self._line.pop(asker, None)
        self.occupants.add(asker)
        return True

    def leave(self, asker: Sleeper, limit: int) -> None:
        """Give up a place, or the wait for one."""
        self.occupants.discard(asker)
        if self._line:
            self._line.pop(asker, None)
            if self._line and not 0 < limit <= len(self.occupants):
                successor = self._line.popitem(last=False)[0]
                self.occupants.add(successor)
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
    """A process's requests whose host names may still wait for one of the resolver's threads.

    A look-up cannot be cancelled, and a request's time-out runs while it stands in that queue. So
    we keep the queue short, or we would cause the very failures that we then judge.

    The resolver works in order. Once a request has got past it, none that left earlier is still in
    its queue, so a host that hangs after its look-up soon stops counting. A request that has timed
    out in the queue goes on counting, since its look-up is still there.
    """

    def __init__(self, is_resolved: Callable[[str], bool]) -> None:
        """`is_resolved` may not know of any name, since some handlers resolve their own."""
        self._is_resolved = is_resolved
        self._sent: OrderedDict[Sleeper, str] = OrderedDict()
        self.line: OrderedDict[Sleeper, None] = OrderedDict()
        self._timed_out: set[Sleeper] = set()  # of those that were sent
        self._moved_at = -inf
        self._sees_the_resolver = False
        self._has_moved = False
        self._has_failed_slowly = False

    def take(self, asker: Sleeper, name: str, now: float, most: int, concurrency: int) -> float:
        """Let a request leave and return 0, or put it in line and return when to ask again.

        `most` is how many look-ups the resolver's threads can work off in good time.
        """
        self.line[asker] = None
        if next(iter(self.line)) is not asker:
            return inf
        if len(self._sent) >= most:
            resolved = (one for one in reversed(self._sent) if self._is_resolved(self._sent[one]))
            if latest := next(resolved, None):
                self._sees_the_resolver = True
                self._forget_up_to(latest, now)
        if self._timed_out and now > self._moved_at + _LONGEST_STANDSTILL:
            self._moved_at = now
            for worked_off in [one for one in self._sent if one in self._timed_out][:most]:
                self._timed_out.remove(worked_off)
                del self._sent[worked_off]
        if not self._sent:
            self._moved_at = now
        if self._has_moved and not self._sees_the_resolver:
            most = max(most, concurrency)  # since each name then counts until its response
        if not (self._sees_the_resolver or self._has_failed_slowly):
            # If nothing moves and we cannot see why, these may all be hosts that hang.
            most *= 1 + int(log2(max(2 * (now - self._moved_at), 1)))
        if len(self._sent) >= most:
            return _LOOK_AT_RESOLVER
        self._sent[asker] = name
        self._leave_line(asker)
        return 0.0

    def leave(self, asker: Sleeper, now: float, is_past_the_resolver: bool) -> None:
        if is_past_the_resolver and asker in self._sent:
            self._sees_the_resolver |= self._is_resolved(self._sent[asker])
            self._forget_up_to(asker, now)
        if asker not in self._timed_out:
            self._sent.pop(asker, None)
        self._leave_line(asker)

    def timed_out(self, asker: Sleeper) -> None:
        if self._sees_the_resolver and asker in self._sent:
            self._timed_out.add(asker)

    def look_up_failed(self, seconds: float) -> None:
        """Once look-ups are known to be slow, a queue that does not move is no sign of a hang."""
        self._has_failed_slowly |= seconds > PATIENCE

    def _forget_up_to(self, last: Sleeper, now: float) -> None:
        self._moved_at = now
        self._has_moved = True
        asker = None
        while asker is not last:
            asker = self._sent.popitem(last=False)[0]
            self._timed_out.discard(asker)

    def _leave_line(self, asker: Sleeper) -> None:
        self.line.pop(asker, None)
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
