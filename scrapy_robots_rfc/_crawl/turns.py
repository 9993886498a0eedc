"""Whose turn it is to send a request to a host, within one process."""

from collections.abc import Callable


class Turns:
    """A turn lasts until the response starts, and the host's delay runs from then."""

    shared = False  # with other processes

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._taken: set[str] = set()
        self._last: dict[str, float] = {}

    async def take(self, host: str, delay: float) -> float:
        """Take the host's turn and return 0, or return the seconds after which to ask again."""
        if host in self._taken:
            return max(delay, 0.02)
        if wait := self.remaining(host, delay):
            return wait
        self._taken.add(host)
        return 0.0

    async def give_back(self, host: str, delay: float, used: bool) -> None:
        self._taken.discard(host)
        if used:
            self.note(host)

    async def withdraw(self, host: str) -> None:
        """Stop waiting for a turn that `take` has refused."""

    def note(self, host: str) -> None:
        """Record that the host has just had a request."""
        self._last[host] = self._clock()

    def remembers(self, host: str) -> bool:
        return host in self._last

    def remaining(self, host: str, delay: float) -> float:
        return max(self._last[host] + delay - self._clock(), 0.0) if host in self._last else 0.0

    def forget_older_than(self, seconds: float) -> None:
        horizon = self._clock() - seconds
        self._last = {host: last for host, last in self._last.items() if last > horizon}
