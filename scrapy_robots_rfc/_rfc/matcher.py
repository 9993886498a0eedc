"""Finding the best of the ranked patterns that match a URL (RFC 9309 2.2.2, 2.2.3)."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import compress, count

from .chunks import sorted_in_runs
from .spelling import fold_query

# No index spares us a look at each wildcard rule, so their number is what bounds a check.
WILDCARD_LIMIT = 5000

# A URL gets a suffix array once its length times that of the wildcard rules passes this.
_INDEX_PAST_WORK = 16_000_000
# Scrapy's longest URL with every byte escaped. Sorting takes memory by the square of this.
_INDEX_LONGEST = 3 * 2083 + 1

_PAST_ALL = "\U0010ffff"  # sorts after every other character


class TooComplex(Exception):
    """The rules hold more than `WILDCARD_LIMIT` wildcards."""


class Matcher:
    """An index of ranked patterns in compared form."""

    __slots__ = ("_index_from", "_keys", "_parents", "_prefixes", "_ranks", "_wild")

    def __init__(self, prefixes: dict[str, int], wild: dict[str, int]) -> None:
        """Take ranks by pattern, without a final `*`. The empty prefix has to be among them."""
        self._prefixes = tuple(sorted_in_runs(prefixes))
        ranks = list(map(prefixes.__getitem__, self._prefixes))
        self._parents = _link(self._prefixes, ranks)
        self._wild: tuple[str, ...] = ()
        self._keys: tuple[str, ...] = ()
        self._index_from = 0
        if wild:
            self._wild = tuple(sorted(wild, key=wild.__getitem__, reverse=True))
            self._keys = keys_of(self._wild)
            self._index_from = _INDEX_PAST_WORK // sum(map(len, wild))  # a URL's length
            ranks += map(wild.__getitem__, self._wild)
        try:
            self._ranks = array("i", ranks)  # of the prefixes, and then of the wildcard rules
        except OverflowError:
            self._ranks = array("q", ranks)

    def best(self, target: str) -> int:
        """Return the rank of the pattern that decides a target in compared form."""
        folded = fold_query(target) if "%2F" in target else target
        # Every matching prefix is the URL's sorted predecessor, or a prefix of that one.
        prefixes = self._prefixes
        at = bisect_right(prefixes, folded) - 1
        while at and not folded.startswith(prefixes[at]):
            at = self._parents[at]
        best = self._ranks[at]
        if not self._keys:
            return best
        if self._index_from < len(target) <= _INDEX_LONGEST:
            return max(best, self._best_wildcard_by_index(target, folded))
        either = target if folded is target else target + folded
        at = -1
        for key in self._keys:
            if key in either:  # rare, so only now is its place worked out
                at = self._keys.index(key, at + 1)
                rank = self._ranks[len(prefixes) + at]
                if rank <= best:  # and so are all that follow
                    break
                if fits(self._wild[at], target, folded):
                    return rank
        return best

    def _best_wildcard_by_index(self, target: str, folded: str) -> int:
        indexed = {text: _Indexed(text) for text in {target, folded}}
        texts = indexed[target], indexed[folded]
        rules = zip(self._wild, self._ranks[len(self._prefixes) :], strict=True)
        return next((rank for rule, rank in rules if fits(rule, *texts)), 0)

    def size(self) -> int:
        """Estimate the bytes kept, from above."""
        prefixes = sum(map(len, self._prefixes)) + 80 * len(self._prefixes)
        return 400 + prefixes + 2 * sum(map(len, self._wild)) + 140 * len(self._wild)


def _link(prefixes: tuple[str, ...], ranks: list[int]) -> Sequence[int]:
    """Return for each sorted prefix the longest other one that it starts with.

    Each also takes that one's rank, if it is greater: "/a***" outranks "/ab".
    """
    parents = [0] * len(prefixes)
    # Few prefixes begin another, and all that one begins come straight after it.
    for at in compress(count(), map(str.startswith, prefixes[1:], prefixes)):
        end = bisect_left(prefixes, prefixes[at] + _PAST_ALL, at)
        parents[at + 1 : end] = [at] * (end - at - 1)
        if min(ranks[at:end]) < ranks[at]:
            ranks[at:end] = [max(rank, ranks[at]) for rank in ranks[at:end]]
    return bytes(parents) if len(parents) <= 256 else array("i", parents)


def keys_of(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Return each pattern's longest literal. A URL has to contain it, which `in` soon denies."""
    keys = []
    for pattern in patterns:
        key = ""
        for literal in pattern.split("*"):  # three times as fast as `max`
            if len(literal) > len(key):
                key = literal
        keys.append(key)
    return tuple(keys)


def fits(pattern: str, target: str, folded: str) -> bool:
    """Match a wildcard rule. Each literal takes its leftmost place, so nothing is tried twice."""
    text = folded if "?" in pattern else target
    first, _, rest = pattern.partition("*")
    if not text.startswith(first):
        return False
    at = len(first)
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
        high = bisect_left(self._suffixes, literal + _PAST_ALL, low)
        if (starts := self._sorted_starts.get((low, high))) is None:
            starts = self._sorted_starts[low, high] = sorted(self._starts[low:high])
        at = bisect_left(starts, start)
        return starts[at] if at < len(starts) else -1
