"""Indexes that find which of many patterns match a URL (RFC 9309 2.2.2, 2.2.3).

A "pattern" is a rule's value and a "target" is a URL's path and query, both in the compared form
that `spelling` gives them. A pattern without `*` is a plain prefix. A "rank" is an integer that the
caller gives each pattern, and the greatest rank among the matching patterns wins.
"""

import heapq
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import compress, count

from .spelling import fold_query, resolved, target_of

# A check may have to try every wildcard rule, so only a limit on their number bounds its time.
WILDCARD_LIMIT = 5000

# A URL gets a suffix array (see `_Indexed`) once its length times that of the patterns passes this.
_INDEX_PAST_WORK = 16_000_000
# A longer URL gets none, since the array's memory grows with the square of the length. This is
# Scrapy's longest URL with every byte escaped.
_INDEX_LONGEST = 3 * 2083 + 1

_SORTED_AT_ONCE = 4096
_LAST_CHARACTER = "\U0010ffff"  # sorts after every other


class TooComplex(Exception):
    """The rules hold more than `WILDCARD_LIMIT` wildcards."""


class Matcher:
    """Finds the greatest rank among the patterns that match a target."""

    __slots__ = ("_parents", "_prefixes", "_ranks", "_wild")

    def __init__(self, prefixes: dict[str, int], wild: dict[str, int]) -> None:
        """Take ranks by pattern. No pattern may end in `*`, and `prefixes` has to include `""`."""
        self._prefixes = tuple(_sorted_in_runs(list(prefixes)))
        ranks = list(map(prefixes.__getitem__, self._prefixes))
        self._parents = _find_parents(self._prefixes, ranks)
        self._wild = None
        if wild:
            self._wild = Wildcards(sorted(wild, key=wild.__getitem__, reverse=True))
            ranks += map(wild.__getitem__, self._wild.patterns)
        try:
            self._ranks = array("i", ranks)  # of the prefixes, and then of the wildcard rules
        except OverflowError:
            self._ranks = array("q", ranks)

    def best(self, target: str) -> int:
        folded = fold_query(target) if "%2F" in target else target
        # The longest matching prefix sorts just before the target, or is an ancestor of that one.
        prefixes = self._prefixes
        at = bisect_right(prefixes, folded) - 1
        while at and not folded.startswith(prefixes[at]):
            at = self._parents[at]
        best = self._ranks[at]
        if self._wild and (at := self._wild.first_match(target, folded)) >= 0:
            return max(best, self._ranks[len(prefixes) + at])
        return best

    def size(self) -> int:
        """Return an upper estimate of the bytes kept."""
        prefixes = sum(map(len, self._prefixes)) + 80 * len(self._prefixes)
        return 400 + prefixes + (self._wild.size() if self._wild else 0)


def _sorted_in_runs(texts: list[str]) -> Iterable[str]:
    """One long sort would hold the GIL, and so stall the reactor even from a thread."""
    if len(texts) <= _SORTED_AT_ONCE:
        return sorted(texts)
    starts = range(0, len(texts), _SORTED_AT_ONCE)
    return heapq.merge(*(sorted(texts[at : at + _SORTED_AT_ONCE]) for at in starts))


def _find_parents(prefixes: tuple[str, ...], ranks: list[int]) -> Sequence[int]:
    """Return for each sorted prefix the index of its parent: the longest other that it starts with.

    Where a parent has the greater rank, as "/a***" has over "/ab", `ranks` gives it to the child.
    """
    parents = [0] * len(prefixes)
    # Few prefixes have descendants, and sorting puts those straight after their ancestor.
    for at in compress(count(), map(str.startswith, prefixes[1:], prefixes)):
        end = bisect_left(prefixes, prefixes[at] + _LAST_CHARACTER, at)
        parents[at + 1 : end] = [at] * (end - at - 1)
        if min(ranks[at:end]) < ranks[at]:
            ranks[at:end] = [max(rank, ranks[at]) for rank in ranks[at:end]]
    return bytes(parents) if len(parents) <= 256 else array("i", parents)


class FirstMatch:
    """Finds the first pattern in a list that matches a URL."""

    def __init__(self, patterns: list[str]) -> None:
        """An empty pattern matches every URL. May raise `TooComplex`."""
        self._count = len(patterns)
        prefixes: dict[str, int] = {}
        wild: dict[str, int] = {}
        for at, pattern in enumerate(patterns):
            pattern = pattern.rstrip("*")
            (wild if "*" in pattern else prefixes).setdefault(pattern, self._count - at)
        if "".join(wild).count("*") > WILDCARD_LIMIT:
            raise TooComplex
        prefixes.setdefault("", 0)
        self._matcher = Matcher(prefixes, wild)

    def places(self, url: str | bytes) -> list[int]:
        """Return the first match's index, for a URL as written and as a server resolves it."""
        target = target_of(url)
        targets = (target, resolved(target)) if "/." in target else (target,)
        return [self._count - rank for rank in map(self._matcher.best, targets) if rank]

    def size(self) -> int:
        return self._matcher.size()


class Wildcards:
    """Patterns with a `*` inside, which sorting cannot index, and quick ways to rule them out.

    A pattern's "key" is its longest literal after the first `*`, which a target has to contain.
    Half of all real patterns also have a "head", such as `/shop/` in `/shop/*.pdf`, which a target
    has to start with. One call of `startswith` tests all heads.
    """

    __slots__ = ("_headless_keys", "_heads", "_index_from", "_keys", "patterns")

    def __init__(self, patterns: list[str]) -> None:
        keys = []
        headless_keys = []
        heads = set()
        for pattern in patterns:
            head, _, key = pattern.partition("*")
            if "*" in key:
                key = max(key.split("*"), key=len)
            keys.append(key)
            if len(head) > 1:
                heads.add(head)
            else:
                headless_keys.append(key)
        self.patterns = tuple(patterns)
        self._keys = tuple(keys)
        self._heads = tuple(heads)
        self._headless_keys = tuple(headless_keys) if heads else self._keys
        self._index_from = _INDEX_PAST_WORK // sum(map(len, patterns))  # a URL's length

    def first_match(self, target: str, folded: str) -> int:
        """Return the index of the first matching pattern, or -1. `folded` is from `fold_query`."""
        if self._index_from < len(target) <= _INDEX_LONGEST:
            return self._first_match_by_index(target, folded)
        either = target
        if folded is not target:
            either += folded
        elif not (self._heads and target.startswith(self._heads)):
            for key in self._headless_keys:
                if key in target:
                    break
            else:
                return -1
        at = -1
        for key in self._keys:
            if key in either:  # this is rare, so the loop does not count as it goes
                at = self._keys.index(key, at + 1)
                if _matches(self.patterns[at], target, folded):
                    return at
        return -1

    def _first_match_by_index(self, target: str, folded: str) -> int:
        indexed = {text: _Indexed(text) for text in {target, folded}}
        texts = indexed[target], indexed[folded]
        return next((at for at, rule in enumerate(self.patterns) if _matches(rule, *texts)), -1)

    def size(self) -> int:
        """Return an upper estimate of the bytes kept."""
        count = 150 * len(self.patterns) + 60 * len(self._heads)
        return 300 + count + 2 * sum(map(len, self.patterns))


def _matches(pattern: str, target: str, folded: str) -> bool:
    """Match a wildcard rule. Each literal takes its leftmost place, so nothing is tried twice."""
    text = folded if "?" in pattern else target
    first, _, rest = pattern.partition("*")
    if not text.startswith(first):
        return False
    at = len(first)
    if "*" not in rest:  # as in most rules
        return text.find(rest, at) >= 0
    for literal in rest.split("*"):
        at = text.find(literal, at)
        if at < 0:
            return False
        at += len(literal)
    return True


class _Indexed(str):
    """A URL with a suffix array.

    `str.find` is quadratic on repetitive text such as "aaaa", and a site writes both its rules
    and its links. With long rules and a long URL, one sort makes every search a bisection.
    """

    def __init__(self, text: str) -> None:
        suffixes = [text[at:] for at in range(len(text) + 1)]
        self._starts = sorted(range(len(suffixes)), key=suffixes.__getitem__)
        self._suffixes = [suffixes[at] for at in self._starts]
        self._sorted_starts: dict[tuple[int, int], list[int]] = {}

    def find(self, literal: str, start: int) -> int:  # type: ignore[override]
        low = bisect_left(self._suffixes, literal)
        if low == len(self._suffixes) or not self._suffixes[low].startswith(literal):
            return -1
        high = bisect_left(self._suffixes, literal + _LAST_CHARACTER, low)
        if (starts := self._sorted_starts.get((low, high))) is None:
            starts = self._sorted_starts[low, high] = sorted(self._starts[low:high])
        at = bisect_left(starts, start)
        return starts[at] if at < len(starts) else -1
