"""The public engine: a parsed file, one agent's policy, and a verdict."""

from __future__ import annotations

from array import array
from dataclasses import dataclass

from . import fields, groups, lines
from .chunks import find_each, search
from .delays import delay_for
from .licenses import LICENSE, license_urls
from .matcher import ALLOW, NO_RULE, Matcher, TooComplex, matchers_for, rank_place
from .names import ANYONE, Agent, tokens_of
from .pasted import tidied
from .purposes import Statement
from .spelling import END, resolved, split_url, target_of
from .usage import USAGE_FIELDS, Usage

ROBOTS_TARGET = "/robots.txt" + END

_NAMES_KEPT = 8


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether a URL may be fetched, and the rule that says so, if one does."""

    allowed: bool
    rule: str | None = None
    line: int | None = None


class Policy:
    """What one file asks of one agent. Get it from `RobotsTxt.policy`."""

    __slots__ = (
        "_by_host",
        "_group",
        "_matcher",
        "_open",
        "_places",
        "_rule_count",
        "_text",
        "_usage",
        "crawl_delay",
    )

    crawl_delay: float | None

    def __init__(self, text: bytes, group: str | None, spans: list[tuple[int, int]]) -> None:
        self._text = text
        self._group = group
        self._usage: Usage | None = None
        self._places: tuple[array[int], array[int]] | None = None
        self.crawl_delay = delay_for(text, group, spans) if group else None
        rules = lines.RULE.findall(b"".join([text[start:end] for start, end in spans]))
        self._matcher: Matcher | None
        try:
            self._matcher, self._by_host = matchers_for(rules)
        except TooComplex:
            self._matcher = self._by_host = None
        self._rule_count = len(rules)
        # Many files have nothing to disallow, and then no URL needs reading.
        self._open = self._matcher is not None and self._matcher.allows_all() and not self._by_host

    def _size(self) -> int:
        indexes = sum(matcher.size() for matcher in (self._matcher, self._by_host) if matcher)
        return 600 + 9 * self._rule_count + indexes + (self._usage.size if self._usage else 0)

    def _fields(self, names: tuple[str, ...]) -> list[fields.FieldLine]:
        """Return the lines of other fields that are for everyone or for this agent."""
        return fields.for_group(self._text, self._group, names)

    @property
    def too_complex(self) -> bool:
        """Whether the rules are past the wildcard limit, which disallows every URL."""
        return self._matcher is None

    def allows(self, url: str | bytes) -> bool:
        """Return whether an absolute URL or a path may be fetched."""
        return self._open or self._deciding_rank(url) & ALLOW != 0

    def explain(self, url: str | bytes) -> Verdict:
        """Judge as `allows` does, and name the deciding rule."""
        rank = self._deciding_rank(url)
        if rank == NO_RULE or self._matcher is None:
            return Verdict(rank == NO_RULE)
        starts, numbers = self._places or self._find_places()
        place = rank_place(rank)
        rule = lines.to_str(lines.line_at(self._text, starts[place]))
        return Verdict(rank & ALLOW != 0, rule, numbers[place])

    def permits(self, purpose: str, url: str | bytes) -> bool | None:
        """Return what `Content-Signal` and `Content-Usage` say of a purpose, or None if nothing."""
        statement = self._statement(purpose, url)
        return statement.allowed if statement else None

    def _statement(self, purpose: str, url: str | bytes) -> Statement | None:
        self._usage = self._usage or Usage(self._fields(USAGE_FIELDS))
        return self._usage.statement(purpose, url)

    def _deciding_rank(self, url: str | bytes) -> int:
        """Judge a URL as written and, if that passes, as the server will resolve it."""
        target = target_of(url)
        rank = self._rank(url, target)
        if "/." in target and rank & ALLOW and (served := resolved(target)) != target:
            other = self._rank(url, served)
            return rank if other & ALLOW else other
        return rank

    def _rank(self, url: str | bytes, target: str) -> int:
        if target == ROBOTS_TARGET:
            return NO_RULE
        if self._matcher is None:
            return 0
        rank = self._matcher.best(target)
        if self._by_host:
            text = url if isinstance(url, str) else url.decode("utf-8", "replace")
            if whole := split_url(text.strip()):
                host, port, _ = whole
                # A rule that gives no port holds on every port.
                rank = max(rank, *(self._by_host.best(at + target) for at in {host, host + port}))
        return rank

    def _find_places(self) -> tuple[array[int], array[int]]:
        """Find each rule's offset and line number. Most policies are never asked."""
        starts, numbers = array("i"), array("i")
        counter = lines.LineCounter(self._text)
        for span in groups.spans(self._text, self._group) if self._group else ():
            for rule in find_each(lines.RULE, self._text, *span):
                starts.append(rule.start())
                numbers.append(counter.number_at(rule.start()))
        self._places = starts, numbers
        return self._places


class RobotsTxt:
    """A robots.txt file. Groups are read when an agent first needs them."""

    __slots__ = ("__weakref__", "_last", "_policies", "_text", "truncated")

    truncated: bool

    def __init__(self, text: bytes, truncated: bool) -> None:
        self._text = text
        # By name, or None if no group has it. That of `*` is for every such agent.
        self._policies: dict[str, Policy | None] = {}
        self._last: tuple[object, Policy] = _NO_LAST
        self.truncated = truncated

    @classmethod
    def parse(cls, body: bytes | str) -> RobotsTxt:
        """Read the first 2 MiB of a file. No content makes this raise."""
        if isinstance(body, str):
            body = body[: lines.SIZE_LIMIT + 1].encode("utf-8", "surrogatepass")
        text = tidied(lines.read_text(body))
        if not search(lines.AGENT, text):  # often a large HTML page, and not worth keeping
            text = fields.without_groups(text)
        return cls(text, len(body) > lines.SIZE_LIMIT)

    @property
    def sitemaps(self) -> list[str]:
        """The `Sitemap` values in file order, without repeats."""
        values = dict.fromkeys(value.strip() for value in lines.SITEMAP.findall(self._text))
        return [lines.to_str(value) for value in values if value]

    @property
    def licenses(self) -> list[str]:
        """The URLs of the `License` lines in file order, without repeats."""
        return license_urls(self._fields((LICENSE,)))

    def policy(self, agent: Agent) -> Policy:
        """Return the rules for a token, a User-Agent header or a list of tokens."""
        last_agent, policy = self._last
        if agent != last_agent:
            policy = self._choose(tokens_of(agent))
            # A list is not remembered, because its owner may change it.
            self._last = (agent, policy) if isinstance(agent, (str, tuple)) else _NO_LAST
        return policy

    def _choose(self, tokens: tuple[str, ...]) -> Policy:
        names = [*map(str.lower, tokens), ANYONE]
        kept = self._policies
        for name in names:
            if name not in kept:
                if len(kept) >= _NAMES_KEPT:  # a crawl may bring a new agent with every request
                    self._policies = kept = {ours: kept[ours] for ours in names if ours in kept}
                kept[name] = self._read(name)
            if (policy := kept[name]) and policy._group:
                break
        assert policy  # there is always one for anyone
        return policy

    def _read(self, name: str) -> Policy | None:
        # Most files do not mention us, and `in` finds that out faster than a pattern.
        mentioned = name == ANYONE or not name.isascii() or name.encode() in self._text.lower()
        spans = groups.spans(self._text, name) if mentioned else []
        policy = None
        if spans or name == ANYONE:
            policy = Policy(self._text, name if spans else None, spans)
        return policy

    def _is_ready(self, tokens: tuple[str, ...]) -> bool:
        """Whether `_prepare` has nothing left to do for these tokens."""
        kept = self._policies
        for name in map(str.lower, (*tokens, ANYONE)):
            if name not in kept:
                return False
            if (policy := kept[name]) and policy._group:
                return policy._places is not None
        return True

    def _prepare(self, tokens: tuple[str, ...]) -> None:
        """Do all the work that an agent's first check would. Safe in a thread."""
        policy = self.policy(tokens)
        if policy._places is None:
            policy._find_places()

    def _fields(self, names: tuple[str, ...]) -> list[fields.FieldLine]:
        """Return the lines of other fields, whichever group they stand in."""
        return fields.anywhere(self._text, names)

    def _has_groups(self) -> bool:
        return bool(search(lines.AGENT, self._text))

    def _size(self) -> int:
        """Estimate the bytes kept, from above."""
        kept = self._policies.copy().items()  # a thread may be adding to it
        return len(self._text) + sum(100 + len(n) + (p._size() if p else 0) for n, p in kept)


_NO_LAST = (object(), Policy(b"", None, []))
