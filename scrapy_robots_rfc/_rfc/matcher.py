"""Finding the best of the ranked patterns that match a URL (RFC 9309 2.2.2, 2.2.3)."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import compress, count

from .chunks import sorted_in_runs
from .spelling import fold_query
from .wildcards import PAST_ALL, Wildcards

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
