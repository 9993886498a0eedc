"""The public engine: a parsed file, one agent's policy, and a verdict."""

from __future__ import annotations

from array import array
from dataclasses import dataclass

from . import groups, lines
from .delays import seconds_in
from .matcher import ALLOW, NO_RULE, Matcher, TooComplex, rank_place
from .names import ANYONE, Agent, tokens_of
from .spelling import END, target_of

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

    __slots__ = ("_group", "_matcher", "_open", "_places", "_rule_count", "_text", "crawl_delay")

    crawl_delay: float | None

    def __init__(self, text: bytes, group: str | None, spans: list[tuple[int, int]]) -> None:
        self._text = text
        self._group = group
        self._places: tuple[array[int], array[int]] | None = None
        ours = b"".join([text[start:end] for start, end in spans])
        self.crawl_delay = None
        for rate, value in lines.DELAY.findall(ours):
            if (delay := seconds_in(value, bool(rate))) is not None:
                self.crawl_delay = max(delay, self.crawl_delay or 0.0)
        rules = lines.RULE.findall(ours)
        self._matcher: Matcher | None
        try:
            self._matcher = Matcher(rules)
        except TooComplex:
            self._matcher = None
        self._rule_count = len(rules)
        # Many files have nothing to disallow, and then no URL needs reading.
        self._open = self._matcher is not None and self._matcher.allows_all()

    def _size(self) -> int:
        return 600 + 9 * self._rule_count + (self._matcher.size() if self._matcher else 0)

    @property
    def too_complex(self) -> bool:
        """Whether the rules are past the wildcard limit, which disallows every URL."""
        return self._matcher is None

    def allows(self, url: str | bytes) -> bool:
        """Return whether an absolute URL or a path may be fetched."""
        if self._open:
            return True
        target = target_of(url)
        if self._matcher is not None and self._matcher.best(target) & ALLOW:
            return True
        return target == ROBOTS_TARGET

    def explain(self, url: str | bytes) -> Verdict:
        """Judge as `allows` does, and name the deciding rule."""
        target = target_of(url)
        if target == ROBOTS_TARGET or self._matcher is None:
            return Verdict(target == ROBOTS_TARGET)
        if (rank := self._matcher.best(target)) == NO_RULE:
            return Verdict(True)
        starts, numbers = self._places or self._find_places()
        place = rank_place(rank)
        rule = lines.to_str(lines.line_at(self._text, starts[place]))
        return Verdict(rank & ALLOW != 0, rule, numbers[place])

    def _find_places(self) -> tuple[array[int], array[int]]:
        """Find each rule's offset and line number. Most policies are never asked."""
        assert self._group
        starts, numbers = array("i"), array("i")
        counted = number = 0
        for span in groups.spans(self._text, self._group):
            for rule in lines.RULE.finditer(self._text, *span):
                number += self._text.count(b"\n", counted, rule.start() + 1)
                counted = rule.start() + 1
                starts.append(rule.start())
                numbers.append(number)
        self._places = starts, numbers
        return self._places


class RobotsTxt:
    """A robots.txt file. Groups are read when an agent first needs them."""

    __slots__ = ("_last", "_policies", "_text", "truncated")

    truncated: bool

    def __init__(self, text: bytes, truncated: bool) -> None:
        self._text = text
        self._policies: dict[str, Policy | None] = {}  # None: no group has this name
        self._last: tuple[object, Policy] = _NO_LAST
        self.truncated = truncated

    @classmethod
    def parse(cls, body: bytes | str) -> RobotsTxt:
        """Read the first 2 MiB of a file. No content makes this raise."""
        if isinstance(body, str):
            body = body[: lines.SIZE_LIMIT + 1].encode("utf-8", "surrogatepass")
        text = lines.read_text(body)
        if not lines.AGENT.search(text):  # often a large HTML page, and not worth keeping
            text = b"".join(line[0] for line in lines.SITEMAP.finditer(text))
        return cls(text, len(body) > lines.SIZE_LIMIT)

    @property
    def sitemaps(self) -> list[str]:
        """The `Sitemap` values in file order, without repeats."""
        values = dict.fromkeys(value.strip() for value in lines.SITEMAP.findall(self._text))
        return [lines.to_str(value) for value in values if value]

    def policy(self, agent: Agent) -> Policy:
        """Return the rules for a token, a User-Agent header or a list of tokens."""
        last_agent, policy = self._last
        if agent != last_agent:
            policy = self._choose(tokens_of(agent))
            # A list is not remembered, because its owner may change it.
            self._last = (agent, policy) if isinstance(agent, (str, tuple)) else _NO_LAST
        return policy

    def _choose(self, tokens: tuple[str, ...]) -> Policy:
        for name in map(str.lower, (*tokens, ANYONE)):
            if policy := self._policies[name] if name in self._policies else self._read(name):
                return policy
        return _NO_RULES

    def _read(self, name: str) -> Policy | None:
        # Most files do not mention us, and `in` finds that out faster than a pattern.
        mentioned = name == ANYONE or name.encode() in self._text.lower()
        spans = list(groups.spans(self._text, name)) if mentioned else []
        policy = Policy(self._text, name, spans) if spans else None
        # A crawl may bring a new agent with every request.
        kept = self._policies
        if len(kept) >= _NAMES_KEPT:
            self._policies = {ANYONE: kept[ANYONE]} if ANYONE in kept else {}
        self._policies[name] = policy
        return policy

    def _has_groups(self) -> bool:
        return bool(lines.AGENT.search(self._text))

    def _size(self) -> int:
        """Estimate the bytes kept, from above."""
        kept = self._policies.items()
        return len(self._text) + sum(100 + len(n) + (p._size() if p else 0) for n, p in kept)


_NO_RULES = Policy(b"", None, [])
_NO_LAST = (object(), _NO_RULES)
