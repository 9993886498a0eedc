"""Longest-match search over one agent's rules (RFC 9309 2.2.2, 2.2.3)."""

from array import array
from bisect import bisect_left, bisect_right

from .spelling import fold_query, patterns_of, rooted, split_url

# No index spares us a look at each wildcard rule, so their number is what bounds a check.
WILDCARD_LIMIT = 5000

# A URL gets a suffix array once its length times that of the wildcard rules passes this.
_INDEX_PAST_WORK = 16_000_000
# Scrapy's longest URL with every byte escaped. Sorting takes memory by the square of this.
_INDEX_LONGEST = 3 * 2083 + 1

# A rank packs a rule into one integer, so that the greater rank is the rule that wins:
# by length, then Allow over Disallow, then the earlier rule.
ALLOW = 1 << 19  # 2 MiB holds fewer rules than this
NO_RULE = ALLOW  # an Allow of no length
_PLACES = ALLOW - 1
_LENGTH = ALLOW << 1


def rank_place(rank: int) -> int:
    """Return the rule's index in the list that the matcher was built from."""
    return _PLACES - (rank & _PLACES)


class TooComplex(Exception):
    """The rules hold more than `WILDCARD_LIMIT` wildcards."""


def matchers_for(rules: list[tuple[bytes, bytes]]) -> tuple["Matcher", "Matcher | None"]:
    """Index rules given as (non-empty if Allow, value): those for paths, and whole URLs if any.

    A whole URL is indexed as its host followed by its path, and ranks as its path does.
    """
    paths: tuple[dict[str, int], dict[str, int]] = {"": NO_RULE}, {}
    urls: tuple[dict[str, int], dict[str, int]] = {"": NO_RULE}, {}
    kinds, values = zip(*rules, strict=True) if rules else ((), ())
    patterns = patterns_of(map(bytes.rstrip, values))
    for place, allow, pattern in zip(range(_PLACES, 0, -1), kinds, patterns, strict=False):
        table, wild = paths
        rank = place + ALLOW if allow else place
        # The comparison is a cheap `startswith("/")`.
        if "/" <= pattern < "0":
            rank += len(pattern) * _LENGTH
        elif not allow and (url := split_url(pattern)):
            host, port, path = url
            if "*" in host + port:
                continue
            rank += len(path) * _LENGTH
            pattern = host + port + path
            table, wild = urls
        elif pattern := rooted(pattern, bool(allow)):
            rank += len(pattern) * _LENGTH
        else:
            continue
        if "*" in pattern:
            pattern = pattern.rstrip("*")
            if "*" in pattern:
                table = wild
        if table.setdefault(pattern, rank) < rank:
            table[pattern] = rank
    if "".join([*paths[1], *urls[1]]).count("*") > WILDCARD_LIMIT:
        raise TooComplex
    return Matcher(*paths), Matcher(*urls) if len(urls[0]) > 1 or urls[1] else None


class Matcher:
    """An index of ranked patterns."""

    __slots__ = ("_index_from", "_parents", "_prefixes", "_ranks", "_wild")

    def __init__(self, prefixes: dict[str, int], wild: dict[str, int]) -> None:
        self._index_wildcards(wild)
        self._index_prefixes(prefixes)

    def _index_prefixes(self, rank_of: dict[str, int]) -> None:
        """Sort the prefixes, and link each to the longest other one that it starts with."""
        self._prefixes = prefixes = tuple(sorted(rank_of))
        ranks = list(map(rank_of.__getitem__, prefixes))
        parents = [0] * len(prefixes)
        for at, prefix in enumerate(prefixes[1:], 1):
            parent = at - 1
            while parent and not prefix.startswith(prefixes[parent]):
                parent = parents[parent]
            parents[at] = parent
            if ranks[parent] > ranks[at]:  # "/a***" outranks "/ab"
                ranks[at] = ranks[parent]
        self._ranks = array("q", ranks)
        self._parents = array("i", parents)

    def _index_wildcards(self, rank_of: dict[str, int]) -> None:
        """Key each rule by its longest literal, which a matching URL has to contain."""
        joined = "".join(rank_of)
        self._index_from = _INDEX_PAST_WORK // (len(joined) + 1)  # a URL's length
        self._wild = tuple(
            [(max(text.split("*"), key=len), rank, text) for text, rank in rank_of.items()]
        )

    def allows_all(self) -> bool:
        return not self._wild and all(rank & ALLOW for rank in self._ranks)

    def best(self, target: str) -> int:
        """Return the rank of the rule that decides a target in compared form."""
        folded = fold_query(target) if "%2F" in target else target
        # Every matching prefix is the URL's sorted predecessor, or a prefix of that one.
        prefixes = self._prefixes
        at = bisect_right(prefixes, folded) - 1
        while at and not folded.startswith(prefixes[at]):
            at = self._parents[at]
        best = self._ranks[at]
        if not self._wild:
            return best
        if self._index_from < len(target) <= _INDEX_LONGEST:
            return max(best, self._best_wildcard_by_index(target, folded))
        either = target if folded is target else target + folded
        for key, rank, pattern in self._wild:
            if key in either and rank > best and _fits(pattern, target, folded):
                best = rank
        return best

    def _best_wildcard_by_index(self, target: str, folded: str) -> int:
        indexed = {text: _Indexed(text) for text in {target, folded}}
        texts = indexed[target], indexed[folded]
        return max((rank for _, rank, rule in self._wild if _fits(rule, *texts)), default=0)

    def size(self) -> int:
        """Estimate the bytes kept, from above."""
        prefixes = sum(map(len, self._prefixes)) + 80 * len(self._prefixes)
        return prefixes + sum(2 * len(pattern) + 240 for _, _, pattern in self._wild)


def _fits(pattern: str, target: str, folded: str) -> bool:
    """Match a wildcard rule. Each literal takes its leftmost place, so nothing is tried twice."""
    text = folded if "?" in pattern else target
    first, *rest = pattern.split("*")
    if not text.startswith(first):
        return False
    at = len(first)
    for literal in rest:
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
        high = bisect_left(self._suffixes, literal + "\x7f", low)
        if (starts := self._sorted_starts.get((low, high))) is None:
            starts = self._sorted_starts[low, high] = sorted(self._starts[low:high])
        at = bisect_left(starts, start)
        return starts[at] if at < len(starts) else -1
