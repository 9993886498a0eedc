"""First-match search over paths that are written as robots.txt rules are."""

from .matcher import WILDCARD_LIMIT, Matcher, TooComplex
from .spelling import resolved, target_of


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
