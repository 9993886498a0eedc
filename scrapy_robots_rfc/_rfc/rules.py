"""One agent's `Allow` and `Disallow` rules, in two forms that give the same verdicts.

`RankedRules` indexes the rules, and finds the one that decides (RFC 9309 2.2.2). But most hosts see
only one or two URLs, and the index costs more than those checks. So a small file first gets a
`Screen`, which is cheap to build and scans the rules. A screen cannot settle a near tie between
Allow and Disallow, or say which line decided; the index is built when either is needed.

A "pattern" is a rule's value and a "target" is a URL's path and query, as `spelling` gives them.
"""

import re

from . import lines
from .lines import chunks
from .matcher import WILDCARD_LIMIT, Matcher, Wildcards
from .spelling import END, compared_lines, hosts_of, patterns_of, resolved, rooted, split_url

# A rank packs a rule into one integer, so that the greater rank is the rule that wins:
# by length, then Allow over Disallow, then the earlier rule.
ALLOW = 1 << 19  # 2 MiB holds fewer rules than this
NO_RULE = ALLOW  # an Allow of no length
_PLACES = ALLOW - 1
_LENGTH = ALLOW << 1

KINDS = (lines.DISALLOW, 0), (lines.ALLOW, ALLOW)  # each kind's lines, and its bit in a rank

ROBOTS_TARGET = "/robots.txt" + END

_LONG_TARGET = 500
_LARGEST_SCREENED = 32 * 1024  # a screen tries every rule, which is slow for a larger text
_NEEDS_RANKING = re.compile(r"\n(?:[^/*\n]|\*\n)")  # a pattern with no first slash, or a bare "*"


class _PastTheLimit(Matcher):
    def __reduce__(self) -> str:
        """It is told by its identity, so a pickle must give this object and not a copy."""
        return "PAST_THE_LIMIT"


PAST_THE_LIMIT = _PastTheLimit({"": 0}, {})  # disallows everything, in place of too many wildcards


def rank_place(rank: int) -> int:
    """Return the rule's place among the agent's rules, taken in the order of `KINDS`."""
    return _PLACES - (rank & _PLACES)


class RankedRules:
    """One agent's rules, indexed so as to find the one that decides."""

    __slots__ = ("_last", "by_host", "count", "paths")

    def __init__(self, text: bytes) -> None:
        """Take the text of the agent's groups, without comments."""
        self._last: tuple[str | bytes, int] | None = None
        self.count = 0
        tables = _Tables()
        pieces = chunks(text)
        for line, allow in KINDS:
            for piece in pieces:
                if values := line.findall(piece):
                    tables.enter(patterns_of(values), allow + _PLACES - self.count)
                    self.count += len(values)
        too_complex = len(text) > WILDCARD_LIMIT and tables.wildcards() > WILDCARD_LIMIT
        self.paths = PAST_THE_LIMIT if too_complex else Matcher(tables.prefixes, tables.wild)
        self.by_host = None
        if not too_complex and (tables.urls or tables.wild_by_host):
            self.by_host = _WholeUrls(tables.urls, tables.wild_by_host)

    def deciding(self, url: str | bytes, target: str) -> int:
        """Return the rank for a URL as written or, if that passes, as a server resolves it."""
        if (last := self._last) and last[0] is url:
            return last[1]
        rank = self.best(url, target)
        if "/." in target and rank & ALLOW and (served := resolved(target)) != target:
            other = self.best(url, served)
            rank = rank if other & ALLOW else other
        # On hostile rules a long URL takes milliseconds, and `explain` often asks again.
        self._last = (url, rank) if len(target) > _LONG_TARGET else None
        return rank

    def best(self, url: str | bytes, target: str) -> int:
        """Return the rank for a URL as written."""
        if target == ROBOTS_TARGET:
            return NO_RULE
        rank = self.paths.best(target)
        return max(rank, self.by_host.best(url, target)) if self.by_host else rank

    def size(self) -> int:
        """Return an upper estimate of the bytes kept."""
        return 9 * self.count + self.paths.size() + (self.by_host.size() if self.by_host else 0)


class _WholeUrls:
    """Rules such as `Disallow: https://example.com/a`, which apply only to the host they name."""

    def __init__(self, urls: dict[str, int], wild_by_host: dict[str, dict[str, int]]) -> None:
        self._prefixes = Matcher({"": 0, **urls}, {})
        # A host has several spellings. Keyed by host, a wildcard rule is tried for only one.
        self._wild = {host: Matcher({"": 0}, wild) for host, wild in wild_by_host.items()}

    def best(self, url: str | bytes, target: str) -> int:
        rank = 0
        for host in hosts_of(url):
            rank = max(rank, self._prefixes.best(host + target))
            if host in self._wild:
                rank = max(rank, self._wild[host].best(target))
        return rank

    def size(self) -> int:
        wild = sum(100 + 4 * len(host) + own.size() for host, own in self._wild.items())
        return 400 + self._prefixes.size() + wild


class _Tables:
    """Ranks by pattern, while rules are being read. Of equal patterns, the best rank stays."""

    __slots__ = ("prefixes", "urls", "wild", "wild_by_host")

    def __init__(self) -> None:
        self.prefixes = {"": NO_RULE}
        self.wild: dict[str, int] = {}
        self.urls: dict[str, int] = {}  # by host, port and path
        self.wild_by_host: dict[str, dict[str, int]] = {}

    def enter(self, patterns: list[str], first: int) -> None:
        """Add rules of one kind. The low bits of their ranks count down from `first`."""
        allow = first >= ALLOW
        order = first + 1
        prefixes = self.prefixes
        wild = self.wild
        for pattern in patterns:
            order -= 1
            if not pattern or pattern[0] != "/":
                if pattern and not allow and (url := split_url(pattern)):
                    self._enter_url(*url, order)
                    continue
                if not (pattern := rooted(pattern, allow)):
                    continue
            rank = len(pattern) * _LENGTH + order
            table = prefixes
            if "*" in pattern:
                pattern = pattern.rstrip("*")
                if "*" in pattern:
                    table = wild
            if table.setdefault(pattern, rank) < rank:
                table[pattern] = rank

    def _enter_url(self, host: str, port: str, path: str, order: int) -> None:
        """A whole URL ranks as its path does."""
        rank = len(path) * _LENGTH + order
        path = path.rstrip("*")
        if "*" in path:
            table = self.wild_by_host.setdefault(host + port, {})
            pattern = path
        else:
            table = self.urls
            pattern = host + port + path
        table[pattern] = max(rank, table.get(pattern, 0))

    def wildcards(self) -> int:
        tables = self.wild, *self.wild_by_host.values()
        return sum(pattern.count("*") for table in tables for pattern in table)


class Screen:
    """The Disallow patterns, unranked. Its `exceptions` are the Allow patterns, in like form."""

    __slots__ = ("exceptions", "prefixes", "wild")

    def __init__(self, text: str, exceptions: "Screen | None" = None) -> None:
        """Take the patterns as one text, each ended by LF."""
        self.exceptions = exceptions
        self.wild = None
        if "*" in text:
            text = text.replace("*\n", "\n")
        patterns = text.split()
        if "*" in text:
            wild = [pattern for pattern in patterns if "*" in pattern]
            self.wild = Wildcards(sorted(wild, key=len, reverse=True))
            patterns = [pattern for pattern in patterns if "*" not in pattern]
        self.prefixes = tuple(patterns)

    def is_overruled(self, exceptions: "Screen", target: str) -> bool | None:
        """Whether an Allow beats the Disallow that matches a target. None if too close to call."""
        allow = exceptions._longest(target)
        if allow < 0:
            return False
        disallow = self._longest(target)
        # A final "*" was removed from the patterns, so either rule may really be one longer.
        return True if allow > disallow else False if allow + 1 < disallow else None

    def _longest(self, target: str) -> int:
        longest = -1
        if target.startswith(self.prefixes):
            for prefix in self.prefixes:
                # `in` says no in half the time that `startswith` takes.
                if prefix in target and target.startswith(prefix) and len(prefix) > longest:
                    longest = len(prefix)
        if self.wild and (at := self.wild.first_match(target, target)) >= 0:
            return max(longest, len(self.wild.patterns[at]))
        return longest

    def size(self) -> int:
        """Return an upper estimate of the bytes kept, both now and once the rules are ranked."""
        parts = sum(part.size() for part in (self.wild, self.exceptions) if part)
        return 400 + parts + sum(map(len, self.prefixes)) + 90 * len(self.prefixes)


NO_RULES = Screen("")


def screen_for(text: bytes) -> Screen | None:
    """Return a screen for the text of an agent's groups, or None if its rules need ranking."""
    if len(text) > _LARGEST_SCREENED or (len(text) > WILDCARD_LIMIT < text.count(b"*")):
        return None
    disallow = compared_lines(lines.DISALLOW.findall(text))
    allow = compared_lines(values) if (values := lines.ALLOW.findall(text)) else ""
    if _NEEDS_RANKING.search(f"\n{disallow}{allow}"):
        return None
    # A lone "Allow: /" is common, and can beat no Disallow but "Disallow: /".
    if allow == "/\n" and "\n/\n" not in f"\n{disallow}":
        allow = ""
    if disallow.isspace() and not allow:
        return NO_RULES
    return Screen(disallow, Screen(allow) if allow else None)
