"""Who gets a host's turn in the state file. redis/script.py has the same rules in Lua."""

import os
import platform
import secrets
import zlib
from dataclasses import dataclass, field
from functools import cache
from math import inf

from ..protocol import LEASE, SHORTEST_WAIT

_TICK = 0.001  # a shorter wait could vanish when it is added to the time


@dataclass(slots=True)
class SharedTurn:
    """Owns who has a host's turn, who waits for it, and when the delay began."""

    # When the delay began. While a worker has the turn this is the lease's end, so that the next
    # worker also waits for the delay after a holder that has vanished.
    last: float = -inf
    before: float = -inf  # `last` before this lease
    delay: float = 0.0
    holder: str | None = None
    line: dict[str, float] = field(default_factory=dict)  # by worker: when it loses its place

    def drop_absent_workers(self, now: float) -> None:
        if self.holder and (self.last <= now or is_dead(self.holder)):
            # The holder may have sent its request a moment ago, so the delay still follows.
            self.holder = None
            self.last = min(self.last, now)
        self.line = {who: end for who, end in self.line.items() if end >= now and not is_dead(who)}

    def take(self, me: str, now: float, delay: float, grace: float, pause: float) -> float:
        """Take the turn and return 0, or join the line and return the wait."""
        if self.holder == me:  # the reply to our last request was lost
            if pause <= 0:
                self.last = now + LEASE
                return 0.0
            self.holder = None
            self.last = now
        gap = self.delay = max(delay, self.delay)
        wait = max(gap, SHORTEST_WAIT) if self.holder else self.last + gap - now
        wait = max(wait, pause, 0.0)
        if ahead := [*self.line, me].index(me):
            wait = max(wait + ahead * gap, SHORTEST_WAIT)
        if wait:
            # A worker must ask again within a lease, so a dead one soon loses its place.
            wait = min(max(wait, _TICK), LEASE)
            self.line[me] = now + wait + min(grace, LEASE)
        else:
            self.line.pop(me, None)
            self.holder = me
            self.before = self.last
            self.last = now + LEASE
        return wait

    def give_back(self, me: str, now: float, delay: float, used: bool) -> None:
        if self.holder == me:
            self.holder = None
            self.last = now if used else self.before
            if used and delay > 0:
                self.delay = delay
        elif used:  # the lease was lost, but the request did arrive
            self.last = max(self.last, now)
            self.before = now
            self.delay = max(self.delay, delay)


@cache
def _pid_scope() -> str:
    """Identify this machine and container, since a process id means nothing outside them."""
    try:
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        namespace = ""
    return f"{zlib.crc32(ascii((platform.node(), namespace)).encode()):08x}"


def new_worker() -> str:
    """Make a worker id from which another process can tell whether the worker has died."""
    return f"{_pid_scope()}-{os.getpid()}-{secrets.token_hex(4)}"


def is_dead(worker: str) -> bool:
    """Whether a worker's process is certainly gone. If we cannot tell, it counts as alive."""
    scope, _, rest = worker.partition("-")
    # On Windows, os.kill with signal 0 would send the process a Ctrl-C.
    if os.name != "posix" or scope != _pid_scope():
        return False
    try:
        if (pid := int(rest.partition("-")[0])) != os.getpid():
            os.kill(pid, 0)
    except (OSError, OverflowError, ValueError) as error:
        return isinstance(error, ProcessLookupError)
    return False
