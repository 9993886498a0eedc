"""`Crawl-delay` and `Request-rate` values, which RFC 9309 leaves to us (2.2.4)."""

import math
import re

from . import groups, lines
from .chunks import find_each

_NUMBER = rb"(\d+(?:[.,]\d*)?|[.,]\d+)"
_DELAY = re.compile(_NUMBER + rb"(?:\s*s)?", re.IGNORECASE)
_RATE = re.compile(_NUMBER + rb"\s*/\s*" + _NUMBER + rb"(?:\s*([smhd]))?", re.IGNORECASE)
_SECONDS = {b"s": 1, b"m": 60, b"h": 3600, b"d": 86400}


def _number(digits: bytes) -> float:
    return float(digits.replace(b",", b"."))


def seconds_in(value: bytes, is_rate: bool) -> float | None:
    """Return the delay that a value asks for, or None if it is unusable."""
    found = (_RATE if is_rate else _DELAY).fullmatch(value.strip())
    if not found:
        return None
    if not is_rate:
        seconds = _number(found[1])
    elif count := _number(found[1]):
        seconds = _number(found[2]) * _SECONDS[(found[3] or b"s").lower()] / count
    else:
        return None
    return seconds if math.isfinite(seconds) else None


def longest_delay(text: bytes, spans: groups.Spans) -> float | None:
    """Return the largest usable delay in the given parts of a file."""
    longest = None
    for span in spans:
        for line in find_each(lines.DELAY, text, *span):
            if (delay := seconds_in(line[2], bool(line[1]))) is not None:
                longest = max(delay, longest or 0.0)
    return longest
