"""The scheduler's priority queue, in which a host that must wait keeps its backlog.

It sorts requests into lanes, one for each origin and downloader slot, and _admission/lanes.py
chooses among those. JOBDIR stores each lane under its name: "rfc1 ORIGIN [SLOT]", or
"rfc1-exempt ORIGIN [SLOT]" for requests that need no verdict. "rfc1-kept RUN" before a name marks
what that run has left for the next. Any other name is a slot's, as Scrapy's own queue writes it.
"""

from __future__ import annotations

import logging
import re
import secrets
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from scrapy import Request

from .._admission.lanes import Lane
from .._admission.requests import DONT_OBEY, site_of
from .._core.text import describe
from .._reporting.words import shown
from .._rfc.origins import Origin, origin_of
from .._scrapy.stored_queues import Damaged, Queues, StoredQueues, Unloadable
from .parts import parts_of
from .process import open_file_limit

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self

_JUDGED = "rfc1"
_EXEMPT = "rfc1-exempt"
_KEPT = "rfc1-kept"
START = "is_start_request"  # the meta key

SMALL_QUEUE = 100  # up to this size, nobody need count what `start()` adds
_MOST_OPEN_QUEUES = 256  # each holds one or two files
_FAULTS_AT_ONCE = 100  # after which the event loop gets a turn
_FAULTS_LOGGED = 20
_URL = re.compile(rb"[a-z]+://[!-~]+")  # the first thing in a stored request, in any encoding


class PoliteQueue:
    """One of the scheduler's queues: the one in memory, or under JOBDIR the one on disk."""

    def __init__(
        self,
        crawler: Crawler,
        downstream_queue_cls: Any,
        key: str,
        startprios: dict[str, Iterable[int]] | None = None,
        *,
        start_queue_cls: Any = None,
    ) -> None:
        if startprios and not isinstance(startprios, dict):
            raise ValueError(
                "JOBDIR was begun with another SCHEDULER_PRIORITY_QUEUE. Set that one to resume it."
            )
        self._crawl = crawl = parts_of(crawler).queue_port
        self._engine = crawl.engine
        self._options = crawl.options
        self._control = crawl.control
        self._lanes = self._control.new_queue(on_disk=self if key else None)
        self._by_name: dict[str, Lane] = {}
        self._kept: dict[str, Queues] = {}  # lanes for the next run, which this one does not serve
        self._run = secrets.token_hex(4)
        most_open = max(min(open_file_limit() // 16, _MOST_OPEN_QUEUES), 2)
        classes = downstream_queue_cls, start_queue_cls
        self._stored = StoredQueues(crawler, key, classes, most_open, self._report_damage)
        for name, priorities in (startprios or {}).items():
            lane = _lane_named(name)
            self._stored.resume(name, lane.queues, priorities)
            if lane.queues:
                self._by_name[name] = lane
                self._lanes.grow(lane, -min(lane.queues)[0], sum(map(len, lane.queues.values())))

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        return cls(crawler, *args, **kwargs)

    def __len__(self) -> int:
        return self._lanes.size

    def __contains__(self, slot: str) -> bool:
        return any(lane.slot == slot for lane in self._by_name.values())

    def push(self, request: Request) -> None:
        lane = self._lane_for(request)
        self._stored.push(lane.name, lane.queues, request)
        self._by_name[lane.name] = lane
        self._lanes.grow(lane, request.priority)
        if self._lanes.size > SMALL_QUEUE and request.meta.get(START):
            self._control.start_yielded(has_backlog=lane.size > 1)

    def peek(self) -> Request | None:
        lane = self._lanes.choose()
        return lane.queues[min(lane.queues)].peek() if lane else None

    def pop(self) -> Request | None:
        for _ in range(_FAULTS_AT_ONCE):
            if (lane := self._lanes.choose()) is None:
                return None
            try:
                if request := self._stored.pop(lane.queues):
                    self._engine.just_popped = request
                    if self._control.start_bound.in_a_row and request.meta.get(START):
                        self._control.start_bound.left_queue()
                    return request
            except Unloadable as fault:
                self._keep_unloadable(lane, fault)
            finally:
                if queues := lane.queues:
                    self._lanes.shrink(lane, sum(map(len, queues.values())), -min(queues)[0])
                else:
                    self._lanes.shrink(self._by_name.pop(lane.name), 0, 0)
            # A host's other lanes are woken when its request moves on. This one could not be
            # loaded, so we wake them here.
            self._control.wake(lane.host)
        self._engine.wake()
        return None

    def close(self) -> dict[str, list[int]]:
        """Return each lane's priorities, which the next run gets as `startprios`."""
        lanes = {name: lane.queues for name, lane in self._by_name.items()} | self._kept
        for queues in lanes.values():
            for queue in queues.values():
                queue.close()
        return {name: sorted({rank[0] for rank in own}) for name, own in lanes.items() if own}

    def _lane_for(self, request: Request) -> Lane:
        """Return the lane that a request belongs in, which may be a new one."""
        origin = site_of(request)
        slot = str(self._engine.slots.key_of(request))
        if origin is None:
            return self._by_name.get(slot) or _lane_named(slot)
        is_exempt = request.meta.get(DONT_OBEY) or (
            self._options.has_exceptions and self._options.of(origin.host).exempt
        )
        name = f"{_EXEMPT if is_exempt else _JUDGED} {origin.name}"
        if slot != origin.hostname:
            name += f" {slot}"
        return self._by_name.get(name) or _lane_at(name, origin, slot, bool(is_exempt))

    def _kept_lane(self, lane: Lane) -> tuple[str, Queues]:
        name = f"{_KEPT} {self._run} {_without_kept(lane.name)}"
        return name, self._kept.setdefault(name, {})

    def keep_for_next_run(self, request: Request) -> None:
        self._stored.push(*self._kept_lane(self._lane_for(request)), request)

    def _keep_unloadable(self, lane: Lane, fault: Unloadable) -> None:
        """Leave a request in JOBDIR for a run that can load it, as when its callback is back."""
        url = _URL.search(fault.data or b"")
        what = shown(url[0].decode()) if url else f"a request to {lane.host}"
        if fault.data:
            self._stored.push_unloadable(*self._kept_lane(lane), fault)
        if self._crawl.count("unloadable") <= _FAULTS_LOGGED:
            cause = describe(fault.__cause__) if fault.__cause__ else "it is empty"
            fate = "It stays there for the next run." if fault.data else "It is lost."
            self._crawl.say(logging.ERROR, "Cannot load %s from JOBDIR (%s). %s", what, cause, fate)

    def _report_damage(self, damage: Damaged) -> None:
        self._crawl.say(logging.ERROR, "Skipping the damaged queue %s (%s).", *damage.args)


def _lane_named(name: str) -> Lane:
    plain = _without_kept(name)
    kind, *rest = plain.split(" ", 2)
    origin: Origin | None = origin_of(rest[0]) if kind in (_JUDGED, _EXEMPT) and rest else None
    if origin is None:
        return Lane(name, plain, plain, None, mixed=True)
    return _lane_at(name, origin, rest[1] if len(rest) > 1 else origin.hostname, kind == _EXEMPT)


def _lane_at(name: str, origin: Origin, slot: str, is_exempt: bool) -> Lane:
    return Lane(name, slot, origin.host, None if is_exempt else origin)


def _without_kept(name: str) -> str:
    return name.split(" ", 2)[-1] if name.startswith(f"{_KEPT} ") else name
