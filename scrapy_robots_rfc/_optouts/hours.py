"""When a site wants to be visited (`Visit-time`), and how fast at that time (`Request-rate`)."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

from .._rfc.groups import FieldLine, seconds_in
from .._rfc.internal import field_lines
from .._rfc.purposes import QUOTE_LIMIT
from .._rfc.robots import Policy

VISIT_TIME = "visit-time"
REQUEST_RATE = "request-rate"
HOURS = "hours"  # the value of the audit log's "refused" field, which otherwise names a purpose

_DAY_MINUTES = 24 * 60
_DAY_SECONDS = _DAY_MINUTES * 60

_TIME = r"([01]?\d|2[0-3]|24(?=[:.]?00))[:.]?([0-5]\d)"
_ZONE = r"(?: ?(?:z|(?:utc|gmt)(?: ?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?)?))?"
_WINDOW = re.compile(rf"(?<!\S){_TIME}(?: ?[-\u2013] ?| ){_TIME}{_ZONE}\Z", re.I | re.ASCII)


class Window(NamedTuple):
    """A stretch of every day. It may run across midnight."""

    start: int  # minutes after midnight UTC
    minutes: int


def _split_window(value: str) -> tuple[str, Window | None]:
    """Return what stands before the window that ends a value, and that window."""
    value = " ".join(value.split())
    if not (found := _WINDOW.search(value)):
        return value, None
    start, end, offset = (int(found[at] or 0) * 60 + int(found[at + 1] or 0) for at in (1, 3, 6))
    if end == _DAY_MINUTES - 1:  # "0000-2359" is meant to leave no gap
        end += 1
    in_utc = start + offset if found[5] == "-" else start - offset
    window = Window(in_utc % _DAY_MINUTES, (end - start) % _DAY_MINUTES or _DAY_MINUTES)
    return value[: found.start()], window


def visit_time_in(value: str) -> Window | None:
    before, window = _split_window(value)
    return None if before else window


def timed_rate_in(value: str) -> tuple[float, Window] | None:
    """Return the delay of a `Request-rate` that has a window, and the window."""
    rate, window = _split_window(value)
    if window and (delay := seconds_in(rate.encode("ascii", "replace"), True)) is not None:
        return delay, window
    return None


class Opening(NamedTuple):
    """The next chance to send a request."""

    wait: float  # seconds from the time asked about; 0 within visiting hours
    delay: float | None  # what a `Request-rate` with a window asks for once the wait is over


class TooSlow(NamedTuple):
    """A wait for the next visit, or a delay at that time, that is longer than we accept."""

    said: FieldLine  # the `Request-rate` line, or the first of the `Visit-time` lines
    seconds: float
    limit: float
    at: float  # the Unix time at which this was judged

    @property
    def rule(self) -> str:
        return f"{self.said.name.capitalize()}: {' '.join(self.said.value.split())[:QUOTE_LIMIT]}"

    @property
    def line(self) -> int:
        return self.said.number

    def to_record(self) -> dict[str, Any]:
        return {"refused": HOURS, "source": "robots.txt", "at": self.at, "limit": self.limit}


def _by_minute(windows: list[tuple[float, Window]]) -> list[float | None]:
    """Take (number, window) pairs. Return for each minute the largest number that covers it."""
    day: list[float | None] = [None] * _DAY_MINUTES
    for number, (start, minutes) in sorted(set(windows)):
        today = min(minutes, _DAY_MINUTES - start)
        day[start : start + today] = [number] * today
        day[: minutes - today] = [number] * (minutes - today)
    return day


class VisitingHours:
    """One agent's `Visit-time` lines, which add up, and its `Request-rate` lines with a window."""

    def __init__(self, lines: Iterable[FieldLine]) -> None:
        visits = []
        rates = []
        self._lines: dict[float | None, FieldLine] = {}  # to quote; by delay, or None for hours
        for line in lines:
            _, field, value, in_group = line
            if in_group and field == VISIT_TIME and (window := visit_time_in(value)):
                visits.append((1.0, window))
                self._lines.setdefault(None, line)
            elif in_group and field == REQUEST_RATE and (rate := timed_rate_in(value)):
                rates.append(rate)
                self._lines.setdefault(rate[0], line)
        # The day is cut into stretches in which nothing changes. `_starts` has the second at which
        # each begins, and `_stretches` has whether visits are allowed then, and the delay.
        self._starts = [0]
        self._stretches: list[tuple[bool, float | None]] = [(True, None)]
        if visits or rates:
            is_open = map(bool, _by_minute(visits)) if visits else [True] * _DAY_MINUTES
            self._stretches = []
            for stretch, minutes in groupby(zip(is_open, _by_minute(rates), strict=True)):
                self._stretches.append(stretch)
                self._starts.append(self._starts[-1] + 60 * len(list(minutes)))
            self._starts.pop()
            in_use = {None, *(delay for _, delay in self._stretches)}
            self._lines = {key: line for key, line in self._lines.items() if key in in_use}

    @classmethod
    def of(cls, policy: Policy) -> "VisitingHours":
        """Read a policy's lines. This searches the file, so keep the result."""
        return cls(field_lines(policy, (VISIT_TIME, REQUEST_RATE)))

    def __bool__(self) -> bool:
        """Whether the lines ask for anything."""
        return self._stretches != [(True, None)]

    def next_visit(self, unix_time: float) -> Opening:
        second = unix_time % _DAY_SECONDS
        now = at = bisect_right(self._starts, second) - 1
        while not self._stretches[at][0]:  # ends, because no window is empty
            at = (at + 1) % len(self._starts)
        wait = 0.0 if at == now else (self._starts[at] - second) % _DAY_SECONDS
        return Opening(wait, self._stretches[at][1])

    def next_change(self, unix_time: float) -> float:
        """Return the Unix time at which the current, or else the next, open stretch ends."""
        midnight = unix_time - unix_time % _DAY_SECONDS
        second = unix_time % _DAY_SECONDS
        at = bisect_right(self._starts, second) - 1
        while not self._stretches[at % len(self._starts)][0]:
            at += 1
        if at == len(self._starts) - 1 and self._stretches[0] == self._stretches[-1]:
            at += 1  # the stretch runs on past midnight
        days, after = divmod(at + 1, len(self._starts))
        return midnight + days * _DAY_SECONDS + self._starts[after]

    def too_slow(self, unix_time: float, limit: float, with_rates: bool) -> TooSlow | None:
        """Return what asks for more than `limit` seconds at this time, if anything does."""
        wait, delay = self.next_visit(unix_time)
        if wait > limit:
            return TooSlow(self._lines[None], wait, limit, unix_time)
        if with_rates and delay and delay > limit:
            return TooSlow(self._lines[delay], delay, limit, unix_time)
        return None
