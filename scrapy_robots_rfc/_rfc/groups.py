"""Finding the groups for one name without reading the others (RFC 9309 2.2.1)."""

import re
import sys

from . import lines
from .chunks import searcher_for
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
        if mentioned and (found := spans(text, name, stop=stop)):
            return name, found
    found = spans(text, ANYONE, stop=stop)
    return ANYONE if found else None, found


def spans(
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
