"""Which `Content-Signal` and `Content-Usage` lines of a robots.txt hold for a URL."""

import re
from collections.abc import Iterable

from .fields import FieldLine
from .first_match import FirstMatch
from .matcher import TooComplex
from .purposes import (
    CONTENT_SIGNAL,
    CONTENT_USAGE,
    QUOTE_LIMIT,
    Statement,
    answers_in,
    check_purpose,
    pair_for,
    strictest,
)
from .spelling import patterns_of

USAGE_FIELDS = (CONTENT_SIGNAL, CONTENT_USAGE)

# The aipref draft lets only "/" start a path, since "*" can start a label.
_PATH = {CONTENT_SIGNAL: re.compile(r"[/*][^ \t\n]*|"), CONTENT_USAGE: re.compile(r"/[^ \t\n]*|")}
_STRAY_BYTE = re.compile(r"\\x(?=[89a-f][0-9a-f])")  # as `lines.to_str` writes one


def split_path(line: FieldLine) -> tuple[str, str]:
    """Return a line's path, which may be empty, and what it says of that path."""
    path = _PATH[line.name].match(line.value)
    assert path  # the pattern also matches nothing
    return path[0], line.value[path.end() :].strip()


def _statements_in(line: FieldLine) -> dict[str, Statement]:
    path, text = split_path(line)
    answers, quote = answers_in(line.name, text), line.value
    if len(quote) > QUOTE_LIMIT:
        pairs = ", ".join(pair_for(line.name, *answer) for answer in answers.items())
        quote = f"{path} {pairs}".lstrip()
    return {
        purpose: Statement(allowed, "robots.txt", line.name, quote, line.number)
        for purpose, allowed in answers.items()
    }


class _Field:
    """One field's lines, and for each purpose an index of them."""

    def __init__(self, lines: list[FieldLine]) -> None:
        paths = (_STRAY_BYTE.sub("%", split_path(line)[0]) for line in lines)
        patterns = patterns_of(path.encode("utf-8", "surrogatepass") for path in paths)
        self._lines = list(zip(patterns, map(_statements_in, lines), strict=True))
        self._indexes: dict[str, tuple[FirstMatch, list[Statement | None]]] = {}

    def statement(self, purpose: str, url: str | bytes) -> Statement | None:
        if purpose not in self._indexes:
            self._indexes[purpose] = self._index(purpose)
        paths, statements = self._indexes[purpose]
        return strictest(*(statements[at] for at in paths.places(url)))

    def _index(self, purpose: str) -> tuple[FirstMatch, list[Statement | None]]:
        """Order the lines by length of path, and then no before yes before silence."""
        lines = [(pattern, said.get(purpose)) for pattern, said in self._lines]
        lines.sort(key=lambda line: (-len(line[0]), line[1].allowed if line[1] else 2))
        statements = [statement for _, statement in lines]
        try:
            return FirstMatch([pattern for pattern, _ in lines]), statements
        except TooComplex:
            # We cannot tell where a no holds, so it holds everywhere, and is quoted without a path.
            no = strictest(*statements)
            if not no or no.allowed:
                return FirstMatch([]), []
            return FirstMatch([""]), [no._replace(value=pair_for(no.name, purpose, False))]

    def size(self) -> int:
        quotes = sum(len(one.value) for _, said in self._lines for one in said.values())
        return 4000 + quotes + sum(1600 + 10 * len(pattern) for pattern, _ in self._lines)


class Usage:
    """What one agent's lines say of each purpose. Each field has its own longest path."""

    def __init__(self, lines: Iterable[FieldLine]) -> None:
        by_name: dict[str, list[FieldLine]] = {}
        for line in lines:
            # Only `Content-Signal` counts before any group, where it is for everyone.
            if line.name == CONTENT_SIGNAL or (line.name == CONTENT_USAGE and line.in_group):
                by_name.setdefault(line.name, []).append(line)
        self._fields = list(map(_Field, by_name.values()))
        self.prepared: frozenset[str] = frozenset()  # purposes that need no more reading
        # From above, and for the indexes of all purposes.
        self.size = 200 + sum(field.size() for field in self._fields)

    def statement(self, purpose: str, url: str | bytes) -> Statement | None:
        check_purpose(purpose)
        return strictest(*(field.statement(purpose, url) for field in self._fields))
