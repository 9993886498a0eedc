"""Finding the best of the ranked patterns that match a URL (RFC 9309 2.2.2, 2.2.3)."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import compress, count

from .lines import sorted_in_runs
from .spelling import fold_query, resolved, target_of

# No index spares us a look at each wildcard rule, so their number is what bounds a check.
WILDCARD_LIMIT = 5000


class TooComplex(Exception):
    """The rules hold more than `WILDCARD_LIMIT` wildcards."""


class Matcher:
    """An index of ranked patterns in compared form."""

    __slots__ = ("_parents", "_prefixes", "_ranks", "_wild")

    def __init__(self, prefixes: dict[str, int], wild: dict[str, int]) -> None:
        """Take ranks by pattern, without a final `*`. The empty prefix has to be among them."""
        self._prefixes = tuple(sorted_in_runs(prefixes))
        ranks = list(map(prefixes.__getitem__, self._prefixes))
        self._parents = _link(self._prefixes, ranks)
        self._wild = None
        if wild:
            self._wild = Wildcards(sorted(wild, key=wild.__getitem__, reverse=True))
            ranks += map(wild.__getitem__, self._wild.patterns)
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
        if self._wild and (at := self._wild.first_fit(target, folded)) >= 0:
            return max(best, self._ranks[len(prefixes) + at])
        return best

    def size(self) -> int:
        """Estimate the bytes kept, from above."""
        prefixes = sum(map(len, self._prefixes)) + 80 * len(self._prefixes)
        return 400 + prefixes + (self._wild.size() if self._wild else 0)


def _link(prefixes: tuple[str, ...], ranks: list[int]) -> Sequence[int]:
    """Return for each sorted prefix the longest other one that it starts with.

    Each also takes that one's rank, if it is greater: "/a***" outranks "/ab".
    """
    parents = [0] * len(prefixes)
    # Few prefixes begin another, and all that one begins come straight after it.
    for at in compress(count(), map(str.startswith, prefixes[1:], prefixes)):
        end = bisect_left(prefixes, prefixes[at] + PAST_ALL, at)
        parents[at + 1 : end] = [at] * (end - at - 1)
        if min(ranks[at:end]) < ranks[at]:
            ranks[at:end] = [max(rank, ranks[at]) for rank in ranks[at:end]]
    return bytes(parents) if len(parents) <= 256 else array("i", parents)


class FirstMatch:
    """An index of patterns that rank by their order alone."""

    def __init__(self, patterns: list[str]) -> None:
        """Take patterns in compared form; an empty one matches every URL. May raise TooComplex."""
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


# A URL gets a suffix array once its length times that of the patterns passes this.
_INDEX_PAST_WORK = 16_000_000
# Scrapy's longest URL with every byte escaped. Sorting takes memory by the square of this.
_INDEX_LONGEST = 3 * 2083 + 1

PAST_ALL = "\U0010ffff"  # sorts after every other character


class Wildcards:
    """Patterns in compared form, with quick ways to see that a URL fits none.

    A pattern's key is its longest literal after the first, and a URL has to contain it. Half of
    all real patterns also have a head, as `/shop/*.pdf` has, and one call tests all heads.
    """

    __slots__ = ("_headless_keys", "_heads", "_index_from", "_keys", "patterns")

    def __init__(self, patterns: list[str]) -> None:
        keys, headless_keys, heads = [], [], set()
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

    def first_fit(self, target: str, folded: str) -> int:
        """Return the place of the first pattern that matches, or -1. See `fold_query`."""
        if self._index_from < len(target) <= _INDEX_LONGEST:
            return self._first_fit_by_index(target, folded)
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
            if key in either:  # rare, so only now is its place worked out
                at = self._keys.index(key, at + 1)
                if _fits(self.patterns[at], target, folded):
                    return at
        return -1

    def _first_fit_by_index(self, target: str, folded: str) -> int:
        indexed = {text: _Indexed(text) for text in {target, folded}}
        texts = indexed[target], indexed[folded]
        return next((at for at, rule in enumerate(self.patterns) if _fits(rule, *texts)), -1)

    def size(self) -> int:
        """Estimate the bytes kept, from above."""
        count = 150 * len(self.patterns) + 60 * len(self._heads)
        return 300 + count + 2 * sum(map(len, self.patterns))


def _fits(pattern: str, target: str, folded: str) -> bool:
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
        high = bisect_left(self._suffixes, literal + PAST_ALL, low)
        if (starts := self._sorted_starts.get((low, high))) is None:
            starts = self._sorted_starts[low, high] = sorted(self._starts[low:high])
        at = bisect_left(starts, start)
        return starts[at] if at < len(starts) else -1
