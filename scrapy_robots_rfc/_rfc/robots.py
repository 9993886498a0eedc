"""The public classes: a parsed file, one agent's policy, and a verdict."""

from __future__ import annotations

from array import array
from dataclasses import dataclass

from . import groups, lines
from .names import Agent, tokens_of
from .purposes import Usage
from .rules import (
    ALLOW,
    KINDS,
    NO_RULE,
    NO_RULES,
    PAST_THE_LIMIT,
    RankedRules,
    rank_place,
    screen_for,
)
from .rules import ROBOTS_TARGET as ROBOTS_TARGET
from .spelling import END, plain_url, target_of

_AGENTS_KEPT = 8


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether a URL may be fetched, and the rule that says so, if one does."""

    allowed: bool
    rule: str | None = None
    line: int | None = None


class Policy:
    """What one file asks of one agent. Get it from `RobotsTxt.policy`."""

    __slots__ = (
        "_group",
        "_places",
        "_ranked",
        "_screen",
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
        ours = b"".join([text[start:end] for start, end in spans])
        self.crawl_delay = None
        if group and lines.search(lines.DELAY, ours):
            delay_spans = groups.spans_of(text, group, lines.RULE_OR_DELAY)
            self.crawl_delay = groups.longest_delay(text, delay_spans)
        # A screen is cheap to build and settles most URLs. `_rules` replaces it with the full index
        # when a verdict needs that.
        self._screen = screen_for(ours)
        self._ranked = None if self._screen else RankedRules(ours)

    def _rules(self) -> RankedRules:
        if self._ranked is None:
            spans = self._spans()
            self._ranked = RankedRules(b"".join([self._text[start:end] for start, end in spans]))
            self._screen = None
        return self._ranked

    def _spans(self) -> groups.Spans:
        return groups.spans_of(self._text, self._group) if self._group else []

    @property
    def too_complex(self) -> bool:
        """Whether the rules are past the wildcard limit, which disallows every URL."""
        return self._ranked is not None and self._ranked.paths is PAST_THE_LIMIT

    def allows(self, url: str | bytes) -> bool:
        """Return whether an absolute URL or a path may be fetched."""
        screen = self._screen
        if screen is NO_RULES:
            return True
        # Each Python call would add a tenth to the time of a check, so the usual case of
        # `target_of` and the screen's test are written out here.
        plain = plain_url(url) if isinstance(url, str) else None
        target = target_of(url) if plain is None else plain[1] + END
        # A URL with dot segments or an escaped slash has two readings, which `deciding` compares.
        if "/." not in target and (plain is not None or "%2F" not in target):
            if screen is not None:
                wild = screen.wild
                if not target.startswith(screen.prefixes) and (
                    wild is None or wild.first_match(target, target) < 0
                ):
                    return True
                if screen.exceptions is None:
                    return target == ROBOTS_TARGET
                if (allowed := screen.is_overruled(screen.exceptions, target)) is not None:
                    return allowed or target == ROBOTS_TARGET
            elif (ranked := self._ranked) and not ranked.by_host:
                return ranked.paths.best(target) & ALLOW != 0 or target == ROBOTS_TARGET
        return self._rules().deciding(url, target) & ALLOW != 0

    def explain(self, url: str | bytes) -> Verdict:
        """Judge as `allows` does, and name the deciding rule."""
        rank = self._rules().deciding(url, target_of(url))
        if rank == NO_RULE or self.too_complex:
            return Verdict(rank == NO_RULE)
        starts, numbers = self._places or self._find_places()
        place = rank_place(rank)
        rule = lines.to_str(lines.line_at(self._text, starts[place]))
        return Verdict(rank & ALLOW != 0, rule, numbers[place])

    def permits(self, purpose: str, url: str | bytes) -> bool | None:
        """Return what `Content-Signal` and `Content-Usage` say of a purpose, or None if nothing."""
        statement = self._usage_lines().statement(purpose, url)
        return statement.allowed if statement else None

    def _usage_lines(self) -> Usage:
        if self._usage is None:
            self._usage = Usage.of(self._text, self._group)
        return self._usage

    def _find_places(self) -> tuple[array[int], array[int]]:
        """Find each rule's offset and line number, which only `explain` needs."""
        starts = array("i")
        numbers = array("i")
        spans = self._spans()
        for line, _ in KINDS:
            counter = lines.LineCounter(self._text)
            for span in spans:
                for rule in lines.find_each(line, self._text, *span):
                    starts.append(rule.start())
                    numbers.append(counter.number_at(rule.start()))
        self._places = starts, numbers
        return self._places


class RobotsTxt:
    """A robots.txt file. Groups are read when an agent first needs them."""

    __slots__ = ("__weakref__", "_last", "_others", "_policies", "_text", "truncated")

    truncated: bool

    def __init__(self, text: bytes, truncated: bool) -> None:
        self._text = lines.without_comments(text)
        # Policies by tokens, newest first. The tuple is replaced whole, so a thread may add one.
        self._policies: tuple[tuple[tuple[str, ...], Policy], ...] = ()
        self._last: tuple[object, Policy] = _NO_LAST
        # What others.py has read, by the list of names that it was read for.
        self._others: dict[tuple[str, ...], dict[Policy, list[str]]] | None = None
        self.truncated = truncated

    @classmethod
    def parse(cls, body: bytes | str) -> RobotsTxt:
        """Read the first 2 MiB of a file. No content makes this raise."""
        if isinstance(body, str):
            body = body[: lines.SIZE_LIMIT + 1].encode("utf-8", "surrogatepass")
        text = b"" if lines.is_html_without_fields(body) else lines.tidied(lines.read_text(body))
        if not lines.search(lines.AGENT, text):  # without groups, only a few fields count
            text = groups.without_groups(text)
        return cls(text, len(body) > lines.SIZE_LIMIT)

    @property
    def sitemaps(self) -> list[str]:
        """The `Sitemap` values in file order, without repeats."""
        found = lines.find_each(lines.SITEMAP, self._text, 0, len(self._text))
        values = dict.fromkeys(line[1].strip() for line in found)
        return [lines.to_str(value) for value in values if value]

    @property
    def licenses(self) -> list[str]:
        """The URLs of the `License` lines in file order, without repeats."""
        values = (line.value for line in groups.fields_anywhere(self._text, ("license",)))
        return list(dict.fromkeys(filter(groups.is_license_url, values)))

    def policy(self, agent: Agent) -> Policy:
        """Return the rules for a token, a User-Agent header or a list of tokens."""
        last_agent, policy = self._last
        if agent != last_agent:
            tokens = tokens_of(agent)
            policy = self._kept_policy(tokens) or self._new_policy(tokens)
            # An agent that is given as a list is not remembered, since the caller may change it.
            self._last = (agent, policy) if isinstance(agent, (str, tuple)) else _NO_LAST
        return policy

    def _kept_policy(self, tokens: tuple[str, ...]) -> Policy | None:
        for known, policy in self._policies:
            if known == tokens:
                return policy
        return None

    def _new_policy(self, tokens: tuple[str, ...]) -> Policy:
        group, spans = groups.group_for(self._text, tokens)
        for _, policy in self._policies:
            if policy._group == group:
                break
        else:
            policy = Policy(self._text, group, spans)
        # Only a few are kept, since a crawl may use a new User-Agent for every request.
        self._policies = ((tokens, policy), *self._policies[: _AGENTS_KEPT - 1])
        return policy


_NO_LAST = (object(), Policy(b"", None, []))  # no agent equals this one
