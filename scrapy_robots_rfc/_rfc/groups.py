"""Finding the groups for one name without reading the others (RFC 9309 2.2.1)."""

import math
import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

from . import lines
from .lines import find_each, search, searcher_for
from .names import ANYONE, lines_naming, names_in

Spans = list[tuple[int, int]]


def group_for(text: bytes, tokens: tuple[str, ...]) -> tuple[str | None, Spans]:
    """Return the first of our names that has groups, else `*` if that has any, and their spans."""
    lowered = text.lower()
    # No `User-agent` line starts after this, and many files have only the one.
    stop = lowered.rfind(b"agent")
    for name in map(str.lower, tokens):
        # Most files do not mention us, and `find` sees that faster than a pattern.
        mentioned = not name.isascii() or lowered.find(name.encode()) >= 0
        if mentioned and (found := spans_of(text, name, stop=stop)):
            return name, found
    found = spans_of(text, ANYONE, stop=stop)
    return ANYONE if found else None, found


def spans_of(
    text: bytes, name: str, closing: re.Pattern[bytes] = lines.RULE, stop: int = sys.maxsize
) -> Spans:
    """Return, for each group that has the name, the text from that line to the group's end.

    A `closing` line ends a run of `User-agent` lines, and the next of those ends the group. For
    rules, only a rule does. For delays, a delay does too. No group starts after `stop`.
    """
    naming = lines_naming(name)
    search = searcher_for(text)
    found = []
    end = 0
    while end < stop and (ours := search(naming, text, end)):
        end = ours.end()
        if ours[1] and name not in names_in(ours[1]):
            continue
        closed = search(closing, text, end) if end < stop else None
        following = search(lines.AGENT, text, closed.end()) if closed else None
        end = following.start() if following else len(text)
        found.append((ours.start(), end))
    return found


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


def longest_delay(text: bytes, spans: Spans) -> float | None:
    """Return the largest usable delay in the given parts of a file."""
    longest = None
    for span in spans:
        for line in find_each(lines.DELAY, text, *span):
            if (delay := seconds_in(line[2], bool(line[1]))) is not None:
                longest = max(delay, longest or 0.0)
    return longest


class FieldLine(NamedTuple):
    """One line of a field that the engine does not act on."""

    number: int
    name: str  # in lower case
    value: str  # without its comment and outer blanks
    in_group: bool  # False: it stands before the first `User-agent` line


def fields_for_group(text: bytes, group: str | None, names: tuple[str, ...]) -> list[FieldLine]:
    """Return the named lines before any group, then those that belong to ours as a delay does."""
    wanted, closing = lines.other_fields(names)
    if not search(wanted, text):
        return []
    first = search(lines.AGENT, text)
    spans = [(0, first.start() if first else len(text))]
    return _read(text, spans + (spans_of(text, group, closing) if group else []), names)


def fields_anywhere(text: bytes, names: tuple[str, ...]) -> list[FieldLine]:
    """Return the named lines of the whole file, whichever group they stand in."""
    return _read(text, [(0, len(text))], names)


def _read(text: bytes, spans: Spans, names: tuple[str, ...]) -> list[FieldLine]:
    wanted, _ = lines.other_fields(names)
    first = search(lines.AGENT, text)
    counter = lines.LineCounter(text)
    return [
        FieldLine(
            counter.number_at(line.start()),
            line[1].decode().lower(),
            lines.to_str(line[2].strip()),
            first is not None and first.start() < line.start(),
        )
        for span in spans
        for line in find_each(wanted, text, *span)
    ]


def without_groups(text: bytes) -> bytes:
    """Keep only the lines that count in a file with no group, each at its own line number."""
    kept, last = [], 0
    counter = lines.LineCounter(text)
    for line in find_each(lines.NEEDS_NO_GROUP, text, 0, len(text)):
        number = counter.number_at(line.start())
        kept.append((b"\n" * (number - last) or lines.ADDED_END) + line[0].strip())
        last = number
    return b"".join(kept)


LICENSE = "license"

# RSL asks for a whole URL. Other values are mostly notices in a page served as robots.txt.
is_license_url = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://\S+").fullmatch


def license_urls(lines: Iterable[FieldLine]) -> list[str]:
    return list(dict.fromkeys(line.value for line in lines if is_license_url(line.value)))
