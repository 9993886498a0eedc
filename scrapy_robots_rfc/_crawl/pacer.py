"""Crawl-delay: each delayed host has a line of requests, and lets out one at a time."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

from scrapy import Request

from .internals import Engine
from .lobby import Lobby
from .turns import Turns
from .waits import Tasks, Wait

# The queue sends a host's next request early only if it outranks those in line, up to here.
_LONGEST_LINE = 32
_SWEEP_EVERY = 60.0

Place = tuple[float, int]  # negated priority, then order of arrival


@dataclass(slots=True, eq=False)
class _Host:
    name: str
    delay: float = 0.0
    asked: dict[str, tuple[float, float]] = field(default_factory=dict)  # origin: copy, delay
    line: list[tuple[Place, Request, Wait]] = field(default_factory=list)
    serving: bool = False
    just_refreshed: bool = False
    restore_slot: Callable[[], None] | None = None


class Pacer:
    def __init__(
        self,
        engine: Engine,
        lobby: Lobby,
        tasks: Tasks,
        turns: Turns,
        clock: Callable[[], float],
        longest_delay: float,
        on_change: Callable[[str], None],
    ) -> None:
        self._engine = engine
        self._lobby = lobby
        self._tasks = tasks
        self._turns = turns
        self._clock = clock
        self._longest_delay = longest_delay
        self._on_change = on_change
        self._hosts: dict[str, _Host] = {}
        self._holders: dict[Request, Wait] = {}
        self._swept = clock()

    def delay(self, name: str) -> float:
        host = self._hosts.get(name)
        return host.delay if host else 0.0

    def remaining(self, name: str) -> float:
        return self._turns.remaining(name, self.delay(name))

    def learn(self, name: str, origin: str, copy: float, delay: float) -> None:
        """Note what one copy of an origin's file asks of one agent. The largest delay holds."""
        host = self._hosts.get(name)
        if host is None:
            if not delay:
                return
            host = self._hosts[name] = _Host(name)
        if origin in host.asked and host.asked[origin] >= (copy, delay):
            return
        host.asked[origin] = copy, delay
        before, host.delay = host.delay, max(delay for _, delay in host.asked.values())
        if not before and self._turns.remembers(name):
            self._turns.note(name)  # requests with no delay may be arriving just now
        if host.delay < before and host.restore_slot:
            host.restore_slot()
            host.restore_slot = None
        self.feed_slot(name)

    def feed_slot(self, name: str) -> None:
        """Raise the host's own slot, again if AutoThrottle lowered it or Scrapy replaced it."""
        host = self._hosts.get(name)
        if host and host.delay:
            undo = self._engine.raise_slot_delay(name, host.delay)
            host.restore_slot = undo or host.restore_slot

    def set_refreshed(self, name: str, refreshed: bool) -> None:
        if host := self._hosts.get(name):
            host.just_refreshed = refreshed

    def just_refreshed(self, name: str) -> bool:
        """Whether no page has left for the host since its rules last arrived."""
        return self._hosts[name].just_refreshed

    def has_ahead(self, name: str, priority: int) -> bool:
        """Whether a request of this priority would only join a line and not lead it."""
        host = self._hosts.get(name)
        if not host or not host.line:
            return False
        return host.line[0][0][0] <= -priority or len(host.line) >= _LONGEST_LINE

    def needs_turn(self, name: str, for_robots: bool) -> bool:
        """Whether a request has to wait for a turn. If not, it is taken to leave now."""
        if self._clock() - self._swept > _SWEEP_EVERY:
            self._sweep()
        # Other processes may know of a delay, and will want to count it from this request.
        if self.delay(name) or (for_robots and self._turns.shared):
            return True
        self._turns.note(name)
        return False

    async def turn(self, request: Request, name: str, place: Place, seat: str) -> None:
        """Wait for the host's turn, which the request then holds until `release`."""
        host = self._hosts.setdefault(name, _Host(name))
        wait = Wait()
        heapq.heappush(host.line, (place, request, wait))
        if not host.serving:
            host.serving = True
            self._tasks.start(self._serve(host))
        await self._lobby.stay(request, name, wait, seat)

    def release(self, request: Request, used: bool) -> None:
        if released := self._holders.pop(request, None):
            released.end(used)

    async def _serve(self, host: _Host) -> None:
        try:
            while host.line:
                delay = host.delay
                if seconds := await self._turns.take(host.name, delay):
                    await self._lobby.sleep(seconds)
                    continue
                used = False
                try:
                    if host.delay <= delay:  # it can grow while Redis answers
                        used = await self._let_one_out(host)
                finally:
                    await self._turns.give_back(host.name, host.delay, used)
        finally:
            host.serving = False

    async def _let_one_out(self, host: _Host) -> bool:
        while host.line:
            _, request, wait = heapq.heappop(host.line)
            self._on_change(host.name)
            if not wait.ended:
                released = self._holders[request] = Wait()
                wait.end()
                return bool(await released)
        return False

    def _sweep(self) -> None:
        """Free idle hosts, once no delay that we would keep can still be running."""
        self._swept = self._clock()
        self._turns.forget_older_than(self._longest_delay)
        self._hosts = {
            name: host
            for name, host in self._hosts.items()
            if host.serving or self._turns.remembers(name) or self._engine.has_slot(name)
        }
