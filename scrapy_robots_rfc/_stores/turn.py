"""The rules for one host's shared turn. redis_script.py has the same rules in Lua."""

from collections.abc import Callable
from dataclasses import dataclass, field

from .limits import SHORTEST_WAIT
from .protocols import LEASE

_NEVER = float("-inf")
_TICK = 0.001  # a shorter wait could vanish when it is added to the time


@dataclass(slots=True)
class Turn:
    """Owns who has a host's turn, who waits for it, and when the delay began."""

    # While the turn is held this is the lease's end, so that the delay also follows a lost lease.
    last: float = _NEVER
    before: float = _NEVER  # `last` before this lease
    delay: float = 0.0
    holder: str | None = None
    line: dict[str, float] = field(default_factory=dict)  # worker: when its place lapses

    def drop_absent(self, now: float, is_dead: Callable[[str], bool]) -> None:
        if self.holder and (self.last <= now or is_dead(self.holder)):
            self._end(min(self.last, now))  # it may have sent its request a moment ago
        self.line = {who: end for who, end in self.line.items() if end >= now and not is_dead(who)}

    def take(self, me: str, now: float, delay: float, grace: float, pause: float) -> float:
        """Take the turn and return 0, or join the line and return the wait."""
        if self.holder == me:
            if pause <= 0:
                self.last = now + LEASE
                return 0.0
            self._end(now)
        gap = self.delay = max(delay, self.delay)
        wait = max(gap, SHORTEST_WAIT) if self.holder else self.last + gap - now
        wait = max(wait, pause, 0.0)
        if ahead := [*self.line, me].index(me):
            wait = max(wait + ahead * gap, SHORTEST_WAIT)
        if wait:
            # Nobody is sent away for more than a lease, which bounds what a dead worker can cost.
            wait = min(max(wait, _TICK), LEASE)
            self.line[me] = now + wait + min(grace, LEASE)
        else:
            self.line.pop(me, None)
            self.holder, self.before, self.last = me, self.last, now + LEASE
        return wait

    def renew(self, me: str, now: float) -> bool:
        if self.holder == me:
            self.last = now + LEASE
        return self.holder == me

    def give_back(self, me: str, now: float, delay: float, used: bool) -> None:
        if self.holder == me:
            self._end(now if used else self.before)
            if used and delay > 0:
                self.delay = delay
        elif used:  # the lease was lost, but the request did arrive
            self.last, self.before = max(self.last, now), now
            self.delay = max(self.delay, delay)

    def _end(self, last: float) -> None:
        self.holder, self.last = None, last
