"""Times of day in `Visit-time` and `Request-rate` values."""

import re
from typing import NamedTuple

from .delays import seconds_in

VISIT_TIME = "visit-time"
REQUEST_RATE = "request-rate"

DAY_MINUTES = 24 * 60

_TIME = r"([01]?\d|2[0-3]|24(?=[:.]?00))[:.]?([0-5]\d)"
_ZONE = r"(?: ?(?:z|(?:utc|gmt)(?: ?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?)?))?"
_WINDOW = re.compile(rf"(?<!\S){_TIME}(?: ?[-\u2013] ?| ){_TIME}{_ZONE}\Z", re.I | re.ASCII)


class Window(NamedTuple):
    """A stretch of every day. It may run across midnight."""

    start: int  # minutes after midnight UTC
    minutes: int


def _split(value: str) -> tuple[str, Window | None]:
    """Return what stands before the window that ends a value, and that window."""
    value = " ".join(value.split())
    if not (found := _WINDOW.search(value)):
        return value, None
    start, end, offset = (int(found[at] or 0) * 60 + int(found[at + 1] or 0) for at in (1, 3, 6))
    if end == DAY_MINUTES - 1:  # "0000-2359" is meant to leave no gap
        end += 1
    in_utc = start + offset if found[5] == "-" else start - offset
    window = Window(in_utc % DAY_MINUTES, (end - start) % DAY_MINUTES or DAY_MINUTES)
    return value[: found.start()], window


def visit_time_in(value: str) -> Window | None:
    before, window = _split(value)
    return None if before else window


def timed_rate_in(value: str) -> tuple[float, Window] | None:
    """Return the delay of a `Request-rate` that has a window, and the window."""
    rate, window = _split(value)
    if window and (delay := seconds_in(rate.encode("ascii", "replace"), True)) is not None:
        return delay, window
    return None
