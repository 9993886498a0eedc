"""The rules for one host's shared turn. redis/script.py has the same rules in Lua."""

import os
import platform
import secrets
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from ..protocol import LEASE, SHORTEST_WAIT

_NEVER = float("-inf")
_TICK = 0.001  # a shorter wait could vanish when it is added to the time


@dataclass(slots=True)
class SharedTurn:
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


@cache
def _pid_scope() -> str:
    """Name the processes whose ids mean the same as ours. A container has ids of its own."""
    try:
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        namespace = ""
    return f"{zlib.crc32(ascii((platform.node(), namespace)).encode()):08x}"


def new_worker() -> str:
    return f"{_pid_scope()}-{os.getpid()}-{secrets.token_hex(4)}"


def is_dead(worker: str) -> bool:
    """Whether a worker's process is surely gone. In doubt, it lives."""
    scope, _, rest = worker.partition("-")
    # On Windows, signal 0 is no harmless question.
    if os.name != "posix" or scope != _pid_scope():
        return False
    try:
        if (pid := int(rest.partition("-")[0])) != os.getpid():
            os.kill(pid, 0)
    except (OSError, OverflowError, ValueError) as error:
        return isinstance(error, ProcessLookupError)
    return False
