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
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from scrapy import Request

from .._admission.lanes import Lane
from .._admission.requests import DONT_OBEY, site_of
from .._core.text import describe
from .._reporting.words import shown
from .._rfc.origins import Origin, origin_of
from .._scrapy.stored_queues import Damaged, StoredQueues, Unloadable
from .parts import open_file_limit, parts_of

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self

_JUDGED, _EXEMPT, _KEPT = "rfc1", "rfc1-exempt", "rfc1-kept"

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
        self._parts = parts = parts_of(crawler)
        self._engine = parts.engine
        self._options = parts.config.options
        self._lanes = parts.admission.queue_control.new_queue()
        self._by_name: dict[str, Lane] = {}
        self._slots: Counter[str] = Counter()
        self._run = secrets.token_hex(4)
        most_open = max(min(open_file_limit() // 16, _MOST_OPEN_QUEUES), 2)
        classes = downstream_queue_cls, start_queue_cls
        self._stored = StoredQueues(crawler, key, classes, most_open)
        for name, priorities in (startprios or {}).items():
            for damage in self._stored.resume(name, priorities):
                self._report_damage(damage)
            size, priority = self._stored.top(name)
            if size:
                self._lanes.grow(self._add(_lane_named(name)), priority, size)
        if key and parts.next_run:
            parts.next_run.store = self._keep_for_next_run

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        return cls(crawler, *args, **kwargs)

    def __len__(self) -> int:
        return self._lanes.size

    def __contains__(self, slot: str) -> bool:
        return slot in self._slots

    def push(self, request: Request) -> None:
        name = self._lane_name(request)
        self._stored.push(name, request)
        self._lanes.grow(self._by_name.get(name) or self._add(_lane_named(name)), request.priority)

    def peek(self) -> Request | None:
        lane = self._lanes.choose()
        return self._stored.peek(lane.name) if lane else None

    def pop(self) -> Request | None:
        for _ in range(_FAULTS_AT_ONCE):
            if (lane := self._lanes.choose()) is None:
                return None
            if request := self._take(lane):
                self._engine.just_popped = request
                return request
            # A host's other lanes are woken when its request moves on. This one could not be
            # loaded, so we wake them here.
            self._parts.admission.queue_control.wake(lane.host)
        self._engine.wake()
        return None

    def close(self) -> dict[str, list[int]]:
        return self._stored.close()

    def _lane_name(self, request: Request) -> str:
        origin, slot = site_of(request), str(self._engine.slots.key_of(request))
        if origin is None:
            return slot
        is_exempt = request.meta.get(DONT_OBEY) or (
            self._options.has_exceptions and self._options.of(origin.host).exempt
        )
        name = f"{_EXEMPT if is_exempt else _JUDGED} {origin.name}"
        return name if slot == origin.host else f"{name} {slot}"

    def _kept_name(self, name: str) -> str:
        return f"{_KEPT} {self._run} {_without_kept(name)}"

    def _keep_for_next_run(self, request: Request) -> None:
        self._stored.push(self._kept_name(self._lane_name(request)), request)

    def _add(self, lane: Lane) -> Lane:
        self._by_name[lane.name] = lane
        self._slots[lane.slot] += 1
        return lane

    def _take(self, lane: Lane) -> Request | None:
        try:
            return self._stored.pop(lane.name)
        except Unloadable as fault:
            self._keep_unloadable(lane, fault)
        except Damaged as damage:
            self._report_damage(damage)
        finally:
            self._lanes.shrink(lane, *self._stored.top(lane.name))
            if not lane.size:
                del self._by_name[lane.name]
                self._slots[lane.slot] -= 1
                if not self._slots[lane.slot]:
                    del self._slots[lane.slot]
        return None

    def _keep_unloadable(self, lane: Lane, fault: Unloadable) -> None:
        """Leave a request in JOBDIR for a run that can load it, as when its callback is back."""
        url = _URL.search(fault.data or b"")
        what = shown(url[0].decode()) if url else f"a request to {lane.host}"
        if fault.data:
            self._stored.push_data(self._kept_name(lane.name), fault.rank, fault.data)
        self._parts.stats.count("unloadable")
        if self._parts.stats.totals["unloadable"] <= _FAULTS_LOGGED:
            cause = describe(fault.__cause__) if fault.__cause__ else "it is empty"
            fate = "It stays there for the next run." if fault.data else "It is lost."
            self._parts.log.say(
                logging.ERROR, "Cannot load %s from JOBDIR (%s). %s", what, cause, fate
            )

    def _report_damage(self, damage: Damaged) -> None:
        self._parts.log.say(logging.ERROR, "Skipping the damaged queue %s (%s).", *damage.args)


def _lane_named(name: str) -> Lane:
    plain = _without_kept(name)
    kind, *rest = plain.split(" ", 2)
    origin: Origin | None = origin_of(rest[0]) if kind in (_JUDGED, _EXEMPT) and rest else None
    if origin is None:
        return Lane(name, plain, plain, None, mixed=True)
    slot = rest[1] if len(rest) > 1 else origin.host
    return Lane(name, slot, origin.host.rstrip("."), None if kind == _EXEMPT else origin)


def _without_kept(name: str) -> str:
    return name.split(" ", 2)[-1] if name.startswith(f"{_KEPT} ") else name
