"""The order in which a queue's lanes are served. A lane is one origin's backlog in one slot."""

import heapq
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Protocol

from .._rfc.origins import Origin


@dataclass(slots=True, eq=False)
class Lane:
    """What is known of a lane without reading its requests."""

    name: str
    slot: str
    host: str
    origin: Origin | None  # None: its requests need no verdict, or it is `mixed`
    mixed: bool = False  # as Scrapy's own queue wrote it: several origins of one host
    size: int = 0
    priority: int = 0  # that of its next request
    ticket: int | None = None  # its valid entry among the lanes that are awake


class Readiness(Protocol):
    def blocks(self, lane: Lane) -> bool:
        """Whether the lane's next request would only wait behind one that was sent ahead."""

    def is_new(self, lane: Lane) -> bool:
        """Whether the lane's next request would start a fetch of robots.txt."""

    def has_room_for_new(self) -> bool: ...


_Heap = list[tuple[int, int, Lane]]  # by negated priority, then by ticket


class Lanes:
    """One queue's lanes: awake, asleep until their host moves, or new and waiting to be met."""

    def __init__(self, readiness: Readiness, slot_load: Callable[[str], int]) -> None:
        self._readiness = readiness
        self._slot_load = slot_load
        self._awake: OrderedDict[str, _Heap] = OrderedDict()  # slots, in the order of their turns
        # By host, then origin. A host may have thousands: some spiders give each request a slot.
        self._asleep: dict[str, dict[Origin | None, _Heap]] = {}
        self._new: OrderedDict[Lane, None] = OrderedDict()
        self._new_goes_first = False
        self._tickets = count()
        self.of_host: dict[str, dict[Lane, None]] = {}
        self.size = 0

    def grow(self, lane: Lane, priority: int, by: int = 1) -> None:
        outranks = not lane.size or priority > lane.priority
        if not lane.size:
            self.of_host.setdefault(lane.host, {})[lane] = None
        lane.size += by
        self.size += by
        if outranks:
            lane.priority = priority
            self._rouse(lane)

    def choose(self) -> Lane | None:
        """Return the lane to take from. New and known origins alternate, so neither starves."""
        if self._new_goes_first and self._new and (lane := self._next_new()):
            return lane
        return self._next_awake() or self._next_new() or self._next_awake()

    def shrink(self, lane: Lane, size: int, priority: int) -> None:
        """Note that the chosen lane was taken from, and what it has left."""
        self._new_goes_first = lane not in self._new
        if self._new_goes_first:
            self._drop_first(lane.slot)
        else:
            del self._new[lane]
        self.size -= lane.size - size
        lane.size, lane.priority, lane.ticket = size, priority, None
        if size:
            self._rouse(lane)
            return
        del self.of_host[lane.host][lane]
        if not self.of_host[lane.host]:
            del self.of_host[lane.host]
            self._asleep.pop(lane.host, None)

    def wake(self, host: str, only_the_best: bool) -> bool:
        """Wake a host's lanes, or each origin's best one. Return whether any was asleep."""
        woke = False
        for heap in self._asleep.get(host, {}).values():
            while heap:
                lane = heapq.heappop(heap)[2]
                if lane.size and lane.ticket is None and lane not in self._new:
                    self._rouse(lane)
                    woke = True
                    if only_the_best:
                        break
        return woke

    def _next_awake(self) -> Lane | None:
        while self._awake:
            slot = self._least_busy_slot()
            _, ticket, lane = self._awake[slot][0]
            if ticket == lane.ticket:
                if self._readiness.blocks(lane):
                    self._put_to_sleep(lane)
                elif self._readiness.is_new(lane):
                    lane.ticket = None
                    self._new[lane] = None
                else:
                    return lane
            self._drop_first(slot)
        return None

    def _next_new(self) -> Lane | None:
        while self._new:
            lane = next(iter(self._new))
            if self._readiness.blocks(lane):
                del self._new[lane]
                self._put_to_sleep(lane)
            elif self._readiness.is_new(lane):
                return lane if self._readiness.has_room_for_new() else None
            else:
                del self._new[lane]
                self._rouse(lane)
        return None

    def _least_busy_slot(self) -> str:
        """Choose as Scrapy's queue does. Few slots can be busy, so the scan ends early."""
        best, least = "", None
        for slot in self._awake:
            if len(self._awake) == 1 or not (load := self._slot_load(slot)):
                return slot
            if least is None or load < least:
                best, least = slot, load
        return best

    def _drop_first(self, slot: str) -> None:
        heap = self._awake[slot]
        heapq.heappop(heap)
        if heap:
            self._awake.move_to_end(slot)
        else:
            del self._awake[slot]

    def _put_to_sleep(self, lane: Lane) -> None:
        lane.ticket = None
        heap = self._asleep.setdefault(lane.host, {}).setdefault(lane.origin, [])
        heapq.heappush(heap, (-lane.priority, next(self._tickets), lane))

    def _rouse(self, lane: Lane) -> None:
        if lane in self._new:
            return
        heap = self._awake.setdefault(lane.slot, [])
        if heap and heap[0][2] is lane:
            heapq.heappop(heap)
        lane.ticket = next(self._tickets)
        heapq.heappush(heap, (-lane.priority, lane.ticket, lane))
