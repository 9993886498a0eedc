"""Verdicts that need no ranking.

Most hosts see one or two URLs, and ranking their rules costs more than those checks. But a URL
that no Disallow matches is allowed, and one that only a Disallow matches is not.
"""

import re

from . import lines
from .matcher import WILDCARD_LIMIT, fits, keys_of
from .spelling import compared_lines

# A screen looks at every rule, so it takes only short files and short URLs.
_LONGEST_TEXT = 32 * 1024
LONGEST_TARGET = 250

_NEEDS_RANKING = re.compile(r"\n(?:[^/*\n]|\*\n)")  # a rule to repair, or a bare "*"


class Screen:
    """The patterns of one kind of rule, in no order."""

    __slots__ = ("keys", "prefixes", "wild")

    def __init__(self, text: str) -> None:
        """Take patterns in compared form, each closed by LF."""
        self.wild: tuple[str, ...] = ()
        self.keys: tuple[str, ...] = ()
        if "*" in text:
            text = text.replace("*\n", "\n")
        patterns = text.split()
        if "*" in text:
            self.wild = tuple([pattern for pattern in patterns if "*" in pattern])
            self.keys = keys_of(self.wild)
            patterns = [pattern for pattern in patterns if "*" not in pattern]
        self.prefixes = tuple(patterns)

    def fits_wildcard(self, target: str) -> bool:
        """Whether a wildcard rule matches a target that has no `%2F`."""
        at = -1
        for key in self.keys:
            if key in target:
                at = self.keys.index(key, at + 1)
                if fits(self.wild[at], target, target):
                    return True
        return False

    def size(self) -> int:
        """Estimate the bytes kept, from above, both now and once the rules are ranked."""
        texts = self.prefixes + self.wild + self.keys
        return 400 + sum(map(len, texts)) + 90 * len(texts)


def screens_for(text: bytes) -> tuple[Screen | None, Screen | None] | None:
    """Return the Disallow and the Allow rules of a text, or None if they have to be ranked."""
    if len(text) > _LONGEST_TEXT or (len(text) > WILDCARD_LIMIT < text.count(b"*")):
        return None
    shut = compared_lines(lines.DISALLOW.findall(text))
    opened = compared_lines(allows) if (allows := lines.ALLOW.findall(text)) else ""
    if _NEEDS_RANKING.search(f"\n{shut}{opened}"):
        return None
    if opened == "/\n" and "\n/\n" not in f"\n{shut}":  # common, and shorter than every Disallow
        opened = ""
    return None if shut.isspace() else Screen(shut), Screen(opened) if opened else None
