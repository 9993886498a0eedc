"""Which parts of a file apply to an agent (RFC 9309 2.2.1), and the lines there that are no rules.

The groups for one name are found by searching, so the groups of other agents are never read.
"""

import math
import re
import sys
from collections import deque
from typing import NamedTuple

from . import lines
from .lines import find_each, search, searcher_for
from .names import ANYONE, lines_naming, names_in

Spans = list[tuple[int, int]]  # the start and end offsets of parts of a file

_NUMBER = rb"(\d+(?:[.,]\d*)?|[.,]\d+)"
_DELAY = re.compile(_NUMBER + rb"(?:\s*s)?", re.IGNORECASE)
_RATE = re.compile(_NUMBER + rb"\s*/\s*" + _NUMBER + rb"(?:\s*([smhd]))?", re.IGNORECASE)
_SECONDS = {b"s": 1, b"m": 60, b"h": 3600, b"d": 86400}

# RSL (Really Simple Licensing) asks for a whole URL in a `License` line. Other values are mostly
# copyright notices in a web page that is served as robots.txt.
is_license_url = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://\S+").fullmatch


def group_for(text: bytes, tokens: tuple[str, ...]) -> tuple[str | None, Spans]:
    """Return the first of our names that has groups, else `*` if that has any, and their spans."""
    lowered = text.lower()
    # Knowing where the last `User-agent` line is saves a search for the end of the last group.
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
    rules, only a rule closes. For delays, a delay does too, so that it applies only to the agents
    above it. The caller may promise that no group starts after the offset `stop`.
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


def _number(digits: bytes) -> float:
    return float(digits.replace(b",", b"."))


def seconds_in(value: bytes, is_rate: bool) -> float | None:
    """Return the delay in a `Crawl-delay` or `Request-rate` value, or None if it is unusable."""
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
    """One line of a field that RFC 9309 leaves to others (2.2.4), such as `License`."""

    number: int
    name: str  # in lower case, and properly spelt
    value: str  # without its comment and outer blanks
    in_group: bool  # False: it stands before the first `User-agent` line


def fields_for_group(text: bytes, group: str | None, names: tuple[str, ...]) -> list[FieldLine]:
    """Return the lines of the named fields that stand before any group, or in the given group."""
    wanted, closing = lines.other_fields(names)
    if not search(wanted, text):
        return []
    first = search(lines.AGENT, text)
    spans = [(0, first.start() if first else len(text))]
    return _field_lines(text, spans + (spans_of(text, group, closing) if group else []), names)


def fields_set_apart(text: bytes, names: tuple[str, ...]) -> list[FieldLine]:
    """Return the lines of the named fields that a blank line parts from the file's last group."""
    if not search(lines.other_fields(names)[0], text):
        return []
    last = deque(find_each(lines.AGENT_OR_RULE, text, 0, len(text)), maxlen=1)
    blank = search(lines.BLANK_LINE, text, last[0].start() + 1) if last else None
    return _field_lines(text, [(blank.start(), len(text))], names) if blank else []


def fields_anywhere(text: bytes, names: tuple[str, ...]) -> list[FieldLine]:
    """Return the lines of the named fields, whichever group they stand in."""
    return _field_lines(text, [(0, len(text))], names)


def _field_lines(text: bytes, spans: Spans, names: tuple[str, ...]) -> list[FieldLine]:
    wanted, _ = lines.other_fields(names)
    first = search(lines.AGENT, text)
    counter = lines.LineCounter(text)
    return [
        FieldLine(
            counter.number_at(line.start()),
            lines.proper_name(line[1]),
            lines.to_str(line[2].strip()),
            first is not None and first.start() < line.start(),
        )
        for span in spans
        for line in find_each(wanted, text, *span)
    ]


def without_groups(text: bytes) -> bytes:
    """Keep only the lines that count in a file with no group, each at its own line number."""
    kept = []
    last = 0
    counter = lines.LineCounter(text)
    for line in find_each(lines.NEEDS_NO_GROUP, text, 0, len(text)):
        number = counter.number_at(line.start())
        kept.append((b"\n" * (number - last) or lines.ADDED_END) + line[0].strip())
        last = number
    return b"".join(kept)
