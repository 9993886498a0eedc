"""The scheduler's priority queue: hosts that cannot be served now keep their backlog here."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from scrapy import Request

from .._admission.lanes import Lane
from .._core.text import describe, printable, public_url
from .._scrapy.stored_queues import Damaged, StoredQueues, Unloadable
from . import lane_names
from .process import open_file_limit
from .requests import OPT_OUT, usable_origin
from .wiring import wiring_of

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self

_MOST_OPEN_QUEUES = 256  # each holds one or two files
_FAULTS_AT_ONCE = 100  # after which the event loop gets a turn
_FAULTS_LOGGED = 20
_URL = re.compile(rb"[a-z]+://[!-~]+")  # the first thing in a stored request, in any encoding


class PoliteQueue:
    """Sorts requests into lanes, and pops from those that `Lanes` finds ready."""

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
        wiring = wiring_of(crawler)
        self._engine = wiring.engine
        self._output = wiring.output
        self._arrivals = wiring.arrivals
        self._options = wiring.config.options
        self._intake = wiring.parts.intake
        self._lanes = self._intake.new_queue()
        self._by_name: dict[str, Lane] = {}
        self._slots: Counter[str] = Counter()
        self._run = lane_names.new_run()
        most_open = max(min(open_file_limit() // 16, _MOST_OPEN_QUEUES), 2)
        classes = downstream_queue_cls, start_queue_cls
        self._stored = StoredQueues(crawler, key, classes, most_open)
        for name, priorities in (startprios or {}).items():
            for damage in self._stored.resume(name, priorities):
                self._report_damage(damage)
            size, priority = self._stored.top(name)
            if size:
                self._lanes.grow(self._add(lane_names.lane_named(name)), priority, size)

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        return cls(crawler, *args, **kwargs)

    def __len__(self) -> int:
        return self._lanes.size

    def __contains__(self, slot: str) -> bool:
        return slot in self._slots

    def push(self, request: Request) -> None:
        origin, slot = usable_origin(request), self._engine.slot_key(request)
        exempt = bool(
            request.meta.get(OPT_OUT) or (origin and self._options.of(origin.host).exempt)
        )
        name = lane_names.name_for(origin, slot, exempt)
        self._stored.push(name, request)
        lane = self._by_name.get(name) or self._add(lane_names.lane_for(name, origin, slot, exempt))
        self._lanes.grow(lane, request.priority)

    def peek(self) -> Request | None:
        lane = self._lanes.choose()
        return self._stored.peek(lane.name) if lane else None

    def pop(self) -> Request | None:
        for _ in range(_FAULTS_AT_ONCE):
            if (lane := self._lanes.choose()) is None:
                return None
            if request := self._take(lane):
                self._arrivals.just_popped = request
                return request
            self._intake.wake(lane.host)  # no trip will do that
        self._engine.wake()
        return None

    def close(self) -> dict[str, list[int]]:
        return self._stored.close()

    def _add(self, lane: Lane) -> Lane:
        self._by_name[lane.name] = lane
        self._slots[lane.slot] += 1
        return lane

    def _take(self, lane: Lane) -> Request | None:
        try:
            return self._stored.pop(lane.name)
        except Unloadable as fault:
            self._keep(lane, fault)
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

    def _keep(self, lane: Lane, fault: Unloadable) -> None:
        """Leave a request in JOBDIR for a run that can load it, as when its callback is back."""
        url = _URL.search(fault.data or b"")
        what = printable(public_url(url[0].decode()), 500) if url else f"a request to {lane.host}"
        if fault.data:
            self._stored.push_data(
                lane_names.kept_name(lane.name, self._run), fault.rank, fault.data
            )
        self._output.count("unloadable")
        if self._output.total("unloadable") <= _FAULTS_LOGGED:
            cause = describe(fault.__cause__) if fault.__cause__ else "it is empty"
            fate = "It stays there for the next run." if fault.data else "It is lost."
            self._output.log(
                logging.ERROR, "Cannot load %s from JOBDIR (%s). %s", what, cause, fate
            )

    def _report_damage(self, damage: Damaged) -> None:
        self._output.log(logging.ERROR, "Skipping the damaged queue %s (%s).", *damage.args)
