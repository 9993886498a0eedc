"""How many sockets the fetches of robots.txt may hold, and who gets them."""

from collections import OrderedDict
from math import inf
from typing import Generic, TypeVar

Fetch = TypeVar("Fetch")

MOST_SOCKETS = 1_000
PATIENCE = 2.0  # after which a fetch counts as slow


class FetchSockets(Generic[Fetch]):
    """A process's sockets for robots.txt, shared so that hanging hosts cannot keep them all.

    When none is free, a slow fetch is cut off. It starts again behind the quick ones, among
    three quarters of the sockets, and then gets its whole time-out.
    """

    def __init__(self, open_files: int) -> None:
        self._limit = max(min(open_files // 4, MOST_SOCKETS), 2)
        self._quick: OrderedDict[Fetch, float] = OrderedDict()  # and when each began
        self._slow: set[Fetch] = set()
        self._quick_line: OrderedDict[Fetch, None] = OrderedDict()
        self._slow_line: OrderedDict[Fetch, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._quick) + len(self._slow)

    @property
    def next_up(self) -> Fetch | None:
        return next(iter(self._quick_line or self._slow_line), None)

    def take(self, fetch: Fetch, now: float, slow: bool) -> bool:
        """Take a socket, or join the line for one."""
        line = self._slow_line if slow else self._quick_line
        line[fetch] = None
        if len(self) >= self._limit or self.next_up is not fetch:
            return False
        if not slow:
            self._quick[fetch] = now
        elif len(self._slow) < self._limit * 3 // 4:
            self._slow.add(fetch)
        else:
            return False
        del line[fetch]
        return True

    def to_cut_off(self, fetch: Fetch, now: float) -> tuple[Fetch | None, float]:
        """Return the slow fetch whose socket `fetch` may have, or else when to ask again."""
        if not self._quick or next(iter(self._quick_line), None) is not fetch:
            return None, inf
        oldest, began = next(iter(self._quick.items()))
        return (oldest, inf) if now >= began + PATIENCE else (None, began + PATIENCE - now)

    def leave(self, fetch: Fetch) -> None:
        self._slow.discard(fetch)
        for place in (self._quick, self._quick_line, self._slow_line):
            place.pop(fetch, None)
