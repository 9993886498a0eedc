"""Rules with a `*` inside, which no sorting can index (RFC 9309 2.2.3)."""

from bisect import bisect_left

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
