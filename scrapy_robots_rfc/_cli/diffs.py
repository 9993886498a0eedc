"""The lines in which two versions of a robots.txt differ, for a person to read."""

from difflib import unified_diff
from itertools import islice, takewhile
from operator import eq
from typing import NamedTuple

from .._core.text import without_logins
from .._rfc import lines

_CONTEXT = 2
_LINES_COMPARED = 1000  # `difflib` can take the square of this, and more


def lines_in(body: bytes | None) -> list[str]:
    text = without_logins(lines.to_str(lines.read_text(body or b"")))
    return text.rstrip("\n").split("\n")[1:]


def _alike(old: list[str], new: list[str]) -> int:
    """Count the lines that both lists start with."""
    return sum(takewhile(bool, map(eq, old, new)))


class Diff(NamedTuple):
    lines: list[str]  # each starts with "+", "-" or a blank, or with "..." where some are left out
    is_cut: bool  # the files may differ in further lines, which were not compared


def diff(old: bytes | None, new: bytes | None) -> Diff:
    sides = [lines_in(old), lines_in(new)]
    start = max(_alike(*sides) - _CONTEXT, 0)
    same_end = max(_alike(*(side[start:][::-1] for side in sides)) - _CONTEXT, 0)
    sides = [side[start : len(side) - same_end] for side in sides]
    found = unified_diff(sides[0][:_LINES_COMPARED], sides[1][:_LINES_COMPARED], n=_CONTEXT)
    shown = ["..." if line.startswith("@@") else line for line in islice(found, 3, None)]
    if is_cut := max(map(len, sides)) > _LINES_COMPARED:
        shown.append(f"... only {_LINES_COMPARED} lines from the first difference are compared")
    return Diff(shown, is_cut)
