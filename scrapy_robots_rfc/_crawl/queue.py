"""The scheduler's priority queue: hosts that cannot be served now keep their backlog here.

Requests are kept in lanes, one for each origin and downloader slot. A lane sleeps while a
request that it sent ahead waits for rules or for the host's turn, so it needs no clock.
"""

from __future__ import annotations

import heapq
from collections import OrderedDict, deque
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

from scrapy import Request

from .._rfc.origins import Origin, origin_of
from .addon import guard_of
from .guard import origin_for
from .internals import NamedQueues

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

# Lane names are stored in JOBDIR. Any other name is a slot's, as the stock queue writes it.
_NAME_V1 = "rfc1"

_RUN_OF_DEAD_HOSTS = 8


@dataclass(slots=True, eq=False)
class _Lane:
    name: str
    slot: str
    host: str
    origin: Origin | None
    size: int = 0
    ticket: int | None = None  # its valid entry among the lanes that are awake


_Heap = list[tuple[int, int, _Lane]]  # by negated priority, then by ticket


def _lane_named(name: str) -> _Lane:
    version, *rest = name.split(" ", 2)
    if version == _NAME_V1 and rest and (origin := origin_of(rest[0])):
        return _Lane(name, rest[1] if len(rest) > 1 else origin.host, origin.host, origin)
    return _Lane(name, name, name, None)


class PoliteQueue(NamedQueues):
    def __init__(self, crawler: Crawler, *args: Any, **kwargs: Any) -> None:
        super().__init__(crawler, *args, **kwargs)
        self._guard = guard_of(crawler)
        self._guard.queues.append(self)
        self._guard.lobby.has_our_queue = True
        self._lanes: dict[str, _Lane] = {}
        self._lanes_of: dict[str, set[_Lane]] = {}
        # By host, then origin. A host may have thousands: some spiders give each request a slot.
        self._asleep: dict[str, dict[Origin | None, _Heap]] = {}
        # Slots in the order of their turns, each with a heap of its lanes by priority.
        self._awake: OrderedDict[str, _Heap] = OrderedDict()
        # Per host, a request on its way through the middlewares that will have to wait.
        self._scouts: dict[str, Request] = {}
        self._deferred: deque[_Lane] = deque()
        self._tickets = count()
        self._size = 0
        for name, size in self.sizes().items():
            if not size:
                self.discard(name)
                continue
            lane = self._add(_lane_named(name))
            lane.size = size
            self._size += size
            self._rouse(lane)

    def __len__(self) -> int:
        return self._size

    def backlog(self, host: str, origin: Origin | None = None) -> int:
        lanes = self._lanes_of.get(host, ())
        return sum(lane.size for lane in lanes if origin in (None, lane.origin))

    def wake(self, host: str) -> None:
        # A delayed host takes one request at a time, and each one brings another call here.
        only_the_best = self._guard.pacer.delay(host)
        for heap in self._asleep.get(host, {}).values():
            while heap:
                lane = heapq.heappop(heap)[2]
                if lane.size and lane.ticket is None:
                    self._rouse(lane)
                    self._guard.engine.wake()
                    if only_the_best:
                        break

    def push(self, request: Request) -> None:
        name = slot = self._guard.engine.slot_key(request)
        if origin := self._judged_origin(request):
            name = f"{_NAME_V1} {origin.name}" + ("" if slot == origin.host else f" {slot}")
        lane = self._lanes.get(name)
        outranks = lane is None or request.priority > self.top_priority(name)
        self.push_to(name, request)
        lane = lane or self._add(_Lane(name, slot, origin.host if origin else slot, origin))
        lane.size += 1
        self._size += 1
        if outranks:
            self._rouse(lane)

    def pop(self) -> Request | None:
        self._recall_scouts()
        self._resume_deferred()
        while self._awake or self._resume_deferred():
            slot = self._least_busy_slot()
            heap = self._awake[slot]
            _, ticket, lane = heapq.heappop(heap)
            if heap:
                self._awake.move_to_end(slot)
            else:
                del self._awake[slot]
            if ticket != lane.ticket:
                continue
            lane.ticket = None
            if self._must_sleep(lane):
                asleep = self._asleep.setdefault(lane.host, {}).setdefault(lane.origin, [])
                heapq.heappush(asleep, (-self.top_priority(lane.name), ticket, lane))
            elif (
                lane.origin and self._going_gently() and not self._guard.rules.current(lane.origin)
            ):
                self._deferred.append(lane)
            elif request := self._take(lane):
                return request
        return None

    def _going_gently(self) -> bool:
        """Whether a new host has to wait until the one before it has been tried.

        Dead hosts fail at once, so a run of them would take all the CPU from hosts that work.
        """
        guard = self._guard
        return (
            guard.rules.dead_in_a_row >= _RUN_OF_DEAD_HOSTS
            and (bool(self._scouts) or guard.lobby.meeting)
            and not guard.seats.quiet_for(1)
        )

    def _resume_deferred(self) -> bool:
        while self._deferred and not self._going_gently():
            lane = self._deferred.popleft()
            if lane.size and lane.ticket is None:
                self._rouse(lane)
                return True
        return False

    def _judged_origin(self, request: Request) -> Origin | None:
        try:
            origin = origin_for(request)
        except ValueError:  # the middleware fails the request, which reaches its errback
            return None
        return None if origin is None or self._guard.exemption(request, origin) else origin

    def _add(self, lane: _Lane) -> _Lane:
        self._lanes[lane.name] = lane
        self._lanes_of.setdefault(lane.host, set()).add(lane)
        return lane

    def _remove(self, lane: _Lane) -> None:
        self.discard(lane.name)
        del self._lanes[lane.name]
        self._lanes_of[lane.host].remove(lane)
        if not self._lanes_of[lane.host]:
            del self._lanes_of[lane.host]
            self._asleep.pop(lane.host, None)

    def _rouse(self, lane: _Lane) -> None:
        heap = self._awake.setdefault(lane.slot, [])
        if heap and heap[0][2] is lane:
            heapq.heappop(heap)
        lane.ticket = next(self._tickets)
        heapq.heappush(heap, (-self.top_priority(lane.name), lane.ticket, lane))

    def _least_busy_slot(self) -> str:
        """Choose as the stock queue does. Few slots can be busy, so the scan ends early."""
        best, least = "", None
        for slot in self._awake:
            if not (load := self._guard.engine.slot_load(slot)):
                return slot
            if least is None or load < least:
                best, least = slot, load
        return best

    def _must_sleep(self, lane: _Lane) -> bool:
        return (
            lane.host in self._scouts
            or (lane.origin is not None and self._guard.rules.is_pending(lane.origin))
            or self._guard.pacer.has_ahead(lane.host, self.top_priority(lane.name))
        )

    def _take(self, lane: _Lane) -> Request | None:
        request = self.pop_from(lane.name)
        if request is None:  # an empty inner queue, left by a push that failed
            self._rouse(lane)
            return None
        lane.size -= 1
        self._size -= 1
        if lane.size:
            self._rouse(lane)
        else:
            self._remove(lane)

        guard, origin = self._guard, lane.origin
        if lane.name == lane.slot:  # the stock queue's lanes mix origins: go by the latest
            origin = self._judged_origin(request)
            lane.origin = origin = origin if origin and origin.host == lane.host else None
        if guard.pacer.delay(lane.host) or (origin and not guard.rules.current(origin)):
            self._scouts[lane.host] = request
        return request

    def _recall_scouts(self) -> None:
        guard = self._guard
        for host, request in list(self._scouts.items()):
            settled = request in guard.lobby.guests or request in guard.seats.taken
            if settled or not guard.engine.is_downloading(request):
                del self._scouts[host]
                self.wake(host)
