"""When the next request may leave for a host."""

from math import inf
from typing import Generic, TypeVar

from .backoff import Backoff

Crawler = TypeVar("Crawler")


class HostPace(Generic[Crawler]):
    """One host's turn, its last request and its back-off, for all the crawlers of a process.

    One crawler has the turn at a time, and they get it in the order that they asked.
    """

    __slots__ = ("_line", "_taken", "backoff", "delay", "last", "users")

    def __init__(self) -> None:
        self.last = -inf  # when a request last left, or its response began
        self.delay = 0.0  # that of the last crawler that knew one
        self.backoff: Backoff | None = None
        self.users = 0
        self._taken = False
        self._line: tuple[Crawler, ...] = ()

    @property
    def next_up(self) -> Crawler | None:
        """The crawler that should ask again, now that something has changed."""
        return self._line[0] if self._line and not self._taken else None

    def take(self, crawler: Crawler, now: float, delay: float) -> float:
        """Take the turn and return 0, or join the line and return when to ask again."""
        if crawler not in self._line:
            self._line += (crawler,)
        if self.next_up is not crawler:
            return inf
        if seconds := self.remaining(now, delay):
            return seconds
        self._line = self._line[1:]
        self._taken = True
        return 0.0

    def remaining(self, now: float, delay: float) -> float:
        return max(self.last + max(delay, self.delay) - now, 0.0)

    def leave_line(self, crawler: Crawler) -> None:
        if self._line:
            self._line = tuple(other for other in self._line if other is not crawler)

    def give_back(self, now: float, delay: float, used: bool) -> None:
        """End the turn. If it was `used`, the delay runs from now."""
        self._taken = False
        if used:
            self.last = now
            self.delay = delay or self.delay

    def is_forgettable(self, now: float, longest_delay: float) -> bool:
        """Whether nothing that the host may have asked for can still be running."""
        if self._taken or now <= self.last + max(longest_delay, self.delay):
            return False
        return self.backoff is None or self.backoff.is_forgettable(now)


class AskedDelays:
    """The delays that a host's origins ask of our agents. The largest holds."""

    __slots__ = ("_by_origin",)

    def __init__(self) -> None:
        self._by_origin: dict[str, tuple[str | None, float]] = {}

    def learn(self, origin: str, digest: str | None, delay: float) -> float:
        """Note what one file asks of one agent, and return the delay that now holds.

        A file is known by its digest, so reading it anew forgets no other agent's delay.
        """
        known = self._by_origin.get(origin)
        if known is None or known[0] != digest or known[1] < delay:
            self._by_origin[origin] = digest, delay
        return max(delay for _, delay in self._by_origin.values())
