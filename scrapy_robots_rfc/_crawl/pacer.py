"""Crawl-delay: each delayed host has a line of requests, and lets out one at a time."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

from scrapy import Request
from scrapy.utils.asyncio import call_later

from .internals import Engine
from .lobby import Lobby, Seat
from .turns import Turns
from .waits import Recalled, Tasks, Wait

# How long a fetch waits for one on another port or scheme of its host, which may bring a delay.
SIBLING_WAIT = 2.0

# Our queue sends a host's next request early only if it outranks those in line.
_LONGEST_LINE = 4
_READING_TIME = 0.1
_SWEEP_EVERY = 60.0

Place = tuple[float, int]  # negated priority, then order of arrival


@dataclass(slots=True, eq=False)
class _Host:
    name: str
    delay: float = 0.0
    asked: dict[str, tuple[float, float]] = field(default_factory=dict)  # origin: copy, delay
    line: list[tuple[Place, Request, Wait]] = field(default_factory=list)
    judged: float = float("-inf")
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
        host.judged = self._clock()
        if origin in host.asked and host.asked[origin] >= (copy, delay):
            return
        host.asked[origin] = copy, delay
        before, host.delay = host.delay, max(delay for _, delay in host.asked.values())
        if host.delay and not before and self._turns.remembers(name):
            # Requests that passed with no delay may be arriving just now, or still be queued.
            self._turns.note(name)
            self._engine.empty_slot(name, Recalled)
        if before and not host.delay:
            self._on_change(name)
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
        return bool(host and host.line and host.line[0][0][0] <= -priority)

    def needs_turn(self, name: str, for_robots: bool) -> bool:
        """Whether a request has to wait for a turn. If not, it is taken to leave now."""
        if self._clock() - self._swept > _SWEEP_EVERY:
            self._sweep()
        # Other processes may know of a delay, and will want to count it from this request.
        if self.delay(name) or (for_robots and self._turns.shared):
            return True
        self._turns.note(name)
        return False

    async def turn(self, request: Request, name: str, place: Place, seat: Seat) -> None:
        """Wait for the host's turn, which the request then holds until `release`."""
        host = self._hosts.setdefault(name, _Host(name))
        wait = Wait()
        heapq.heappush(host.line, (place, request, wait))
        if self._lobby.has_our_queue and host.line[0][2] is wait:
            self._recall_overtaken(host)
        if not host.serving:
            host.serving = True
            self._tasks.start(self._serve(host))
        await self._lobby.stay(request, name, wait, seat)

    def _recall_overtaken(self, host: _Host) -> None:
        """Keep the backlog in the queue when priorities keep rising."""
        scheduled = [entry for entry in host.line if not self._lobby.is_direct(entry[1])]
        if len(scheduled) > _LONGEST_LINE and (last := max(scheduled))[0][0] > host.line[0][0][0]:
            host.line.remove(last)
            heapq.heapify(host.line)
            last[2].end(Recalled())

    def release(self, request: Request, used: bool) -> None:
        if released := self._holders.pop(request, None):
            released.end(used)

    def close(self) -> None:
        """End the turns of cancelled fetches, which the downloader will not report on."""
        for request in list(self._holders):
            self.release(request, used=True)

    async def _serve(self, host: _Host) -> None:
        try:
            while host.line:
                await self._wait_for_turn(host)
                used = False
                try:
                    used = await self._let_one_out(host)
                    if self._turns.shared and not host.delay:
                        # The robots.txt that just came may hold a delay for the others to keep.
                        await self._lobby.sleep(_READING_TIME)
                finally:
                    await self._turns.give_back(host.name, host.delay, used)
        finally:
            host.serving = False
            await self._turns.withdraw(host.name)

    async def _wait_for_turn(self, host: _Host) -> None:
        if self._turns.shared:
            # A longer delay of our own is served here. In the slot it would hold up the fleet.
            own_delay = self._engine.slot_delay(host.name)
            if seconds := self._turns.remaining(host.name, own_delay):
                await self._lobby.sleep(seconds)
        while True:
            delay = host.delay
            if seconds := await self._turns.take(host.name, delay):
                await self._lobby.sleep(seconds)
            elif host.delay > delay:  # it grew while Redis answered
                await self._turns.give_back(host.name, delay, used=False)
            else:
                return

    async def _let_one_out(self, host: _Host) -> bool:
        while host.line:
            _, request, wait = heapq.heappop(host.line)
            self._on_change(host.name)
            if wait.ended:
                continue
            released = self._holders[request] = Wait()
            wait.end()
            if self._turns.shared and host.delay:
                self._engine.skip_slot_delay(host.name)
            # With no delay known, a hanging fetch must not block the host's other ports.
            timer = None if host.delay else call_later(SIBLING_WAIT, self.release, request, True)
            used = await released
            if timer:
                timer.cancel()
            return bool(used)
        return False

    def _sweep(self) -> None:
        """Free idle hosts, once no delay that we would keep can still be running."""
        self._swept = now = self._clock()
        self._turns.forget_older_than(self._longest_delay)
        self._hosts = {
            name: host
            for name, host in self._hosts.items()
            if host.serving
            or now - host.judged < _SWEEP_EVERY  # a request may be on its way to the gate
            or self._turns.remembers(name)
            or self._engine.has_slot(name)
        }
