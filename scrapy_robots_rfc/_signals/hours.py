"""When a site wants to be visited, and how fast at that time of day."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from .._rfc.fields import FieldLine
from .._rfc.robots import Policy
from .._rfc.windows import (
    DAY_MINUTES,
    REQUEST_RATE,
    VISIT_TIME,
    Window,
    timed_rate_in,
    visit_time_in,
)

_DAY = DAY_MINUTES * 60


class Visit(NamedTuple):
    """The next chance to send a request."""

    wait: float  # seconds from the time asked about; 0 within visiting hours
    delay: float | None  # what a `Request-rate` with a window asks for once the wait is over


def _by_minute(windows: list[tuple[float, Window]]) -> list[float | None]:
    """Return, for each minute of the day, the largest number of the windows that cover it."""
    day: list[float | None] = [None] * DAY_MINUTES
    for number, (start, minutes) in sorted(set(windows)):
        today = min(minutes, DAY_MINUTES - start)
        day[start : start + today] = [number] * today
        day[: minutes - today] = [number] * (minutes - today)
    return day


class VisitingHours:
    """One agent's `Visit-time` lines, which add up, and its `Request-rate` lines with a window."""

    def __init__(self, lines: Iterable[FieldLine]) -> None:
        visits, rates = [], []
        for _, field, value, in_group in lines:
            if in_group and field == VISIT_TIME and (window := visit_time_in(value)):
                visits.append((1.0, window))
            elif in_group and field == REQUEST_RATE and (rate := timed_rate_in(value)):
                rates.append(rate)
        # The day as stretches in which nothing changes: (is open, delay), by starting second.
        self._starts = [0]
        self._stretches: list[tuple[bool, float | None]] = [(True, None)]
        if visits or rates:
            is_open = map(bool, _by_minute(visits)) if visits else [True] * DAY_MINUTES
            self._stretches = []
            for stretch, minutes in groupby(zip(is_open, _by_minute(rates), strict=True)):
                self._stretches.append(stretch)
                self._starts.append(self._starts[-1] + 60 * len(list(minutes)))
            self._starts.pop()

    @classmethod
    def of(cls, policy: Policy) -> "VisitingHours":
        """Read a policy's lines. This searches the file, so keep the result."""
        return cls(policy._fields((VISIT_TIME, REQUEST_RATE)))

    def __bool__(self) -> bool:
        """Whether the lines ask for anything."""
        return self._stretches != [(True, None)]

    def next_visit(self, unix_time: float) -> Visit:
        second = unix_time % _DAY
        now = at = bisect_right(self._starts, second) - 1
        while not self._stretches[at][0]:  # ends, because no window is empty
            at = (at + 1) % len(self._starts)
        wait = 0.0 if at == now else (self._starts[at] - second) % _DAY
        return Visit(wait, self._stretches[at][1])
