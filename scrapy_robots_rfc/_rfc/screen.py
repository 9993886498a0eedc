"""Verdicts that need no ranking.

Most hosts see one or two URLs, and ranking their rules costs more than those checks. A scan of the
rules settles all but a near tie. It cannot say which line decided.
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
            wild = [pattern for pattern in patterns if "*" in pattern]
            self.wild = Wildcards(sorted(wild, key=len, reverse=True))
            patterns = [pattern for pattern in patterns if "*" not in pattern]
        self.prefixes = tuple(patterns)

    def yields_to(self, exceptions: "Screen", target: str) -> bool | None:
        """Whether an exception beats the patterns that match a target. None: it takes ranks."""
        opened = exceptions._longest(target)
        if opened < 0:
            return False
        shut = self._longest(target)
        # Either rule may have lost a final "*", and so be one longer.
        return True if opened > shut else False if opened + 1 < shut else None

    def _longest(self, target: str) -> int:
        longest = -1
        if target.startswith(self.prefixes):
            for prefix in self.prefixes:
                # `in` says no in half the time that `startswith` takes.
                if prefix in target and target.startswith(prefix) and len(prefix) > longest:
                    longest = len(prefix)
        if self.wild and (at := self.wild.first_fit(target, target)) >= 0:
            return max(longest, len(self.wild.patterns[at]))
        return longest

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
