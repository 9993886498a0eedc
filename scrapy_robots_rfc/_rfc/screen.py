"""Verdicts that need no ranking.

Most hosts see one or two URLs, and ranking their rules costs more than those checks. But a URL
that no Disallow matches is allowed, and one that only a Disallow matches is not.
"""

import re

from . import lines
from .matcher import WILDCARD_LIMIT
from .spelling import compared_lines
from .wildcards import Wildcards

_LONGEST_TEXT = 32 * 1024  # a screen looks at every rule

_NEEDS_RANKING = re.compile(r"\n(?:[^/*\n]|\*\n)")  # a rule to repair, or a bare "*"


class Screen:
    """The patterns of one kind of rule, in no order."""

    __slots__ = ("exceptions", "prefixes", "wild")

    def __init__(self, text: str, exceptions: "Screen | None" = None) -> None:
        """Take patterns in compared form, each closed by LF, and the rules that may beat them."""
        self.exceptions = exceptions
        self.wild = None
        if "*" in text:
            text = text.replace("*\n", "\n")
        patterns = text.split()
        if "*" in text:
            self.wild = Wildcards([pattern for pattern in patterns if "*" in pattern])
            patterns = [pattern for pattern in patterns if "*" not in pattern]
        self.prefixes = tuple(patterns)

    def matches(self, target: str) -> bool:
        """Whether any pattern matches a target that has no `%2F`."""
        if target.startswith(self.prefixes):
            return True
        return self.wild is not None and self.wild.first_fit(target, target) >= 0

    def size(self) -> int:
        """Estimate the bytes kept, from above, both now and once the rules are ranked."""
        parts = sum(part.size() for part in (self.wild, self.exceptions) if part)
        return 400 + parts + sum(map(len, self.prefixes)) + 90 * len(self.prefixes)


NO_RULES = Screen("")


def screen_for(text: bytes) -> Screen | None:
    """Return the Disallow rules of a text, or None if its rules have to be ranked."""
    if len(text) > _LONGEST_TEXT or (len(text) > WILDCARD_LIMIT < text.count(b"*")):
        return None
    shut = compared_lines(lines.DISALLOW.findall(text))
    opened = compared_lines(allows) if (allows := lines.ALLOW.findall(text)) else ""
    if _NEEDS_RANKING.search(f"\n{shut}{opened}"):
        return None
    if opened == "/\n" and "\n/\n" not in f"\n{shut}":  # common, and shorter than every Disallow
        opened = ""
    if shut.isspace() and not opened:
        return NO_RULES
    return Screen(shut, Screen(opened) if opened else None)
