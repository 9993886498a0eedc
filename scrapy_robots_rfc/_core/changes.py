"""Whether two versions of a robots.txt mean different things to an agent, and in which lines.

Comments, order, spelling, sitemaps and the groups of other agents make no difference. Where it is
costly to prove that an edit changes no verdict, the edit counts as a change.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .._optouts.hours import REQUEST_RATE, VISIT_TIME, VisitingHours, timed_rate_in, visit_time_in
from .._rfc import lines
from .._rfc.internal import field_lines, licenses_for, rule_lines, text_of, usage_statements
from .._rfc.matcher import Matcher
from .._rfc.others import others_in
from .._rfc.purposes import as_field
from .._rfc.robots import Policy, RobotsTxt
from .._rfc.spelling import patterns_of, rooted, split_url
from .decision import Decision, decide
from .options import Options
from .text import printable, without_logins

_LINES_NAMED = 3
_NO_GROUP = Policy(b"", None, [])


class _Rule(NamedTuple):
    allow: bool
    pattern: str

    @property
    def is_prefix(self) -> bool:
        return self.pattern.startswith("/") and "*" not in self.pattern


class Difference(NamedTuple):
    """The lines for one agent that only the new file has, and those that only the old one has."""

    added: list[str]
    removed: list[str]

    def __str__(self) -> str:
        parts = []
        for verb, found in ("adds", self.added), ("removes", self.removed):
            named = [f'"{printable(without_logins(line), 80)}"' for line in found[:_LINES_NAMED]]
            more = f" and {len(found) - len(named)} more" if len(found) > len(named) else ""
            parts += [f"{verb} {', '.join(named)}{more}"] if found else []
        return "; ".join(parts)


@dataclass(slots=True)
class Change:
    """An origin's previous file, and how the one that replaced it differs."""

    old: RobotsTxt
    difference: Difference
    hours: VisitingHours | None  # of the old file, if the host keeps to them
    old_digest: str | None = None
    seen: float = 0.0  # the Unix time at which the new file was first fetched
    has_warned: bool = False

    def allowed(self, options: Options, decision: Decision, now: float) -> bool:
        """Whether the old file would have let a request go."""
        before = decide(options, self.old, decision.tokens, decision.url)
        if not before.passes or before.opt_out(options.purpose):
            return False
        if not self.hours or options.clamp_crawl_delay:
            return True
        return not self.hours.too_slow(now, options.max_crawl_delay, options.obey_crawl_delay)


def difference(
    old: RobotsTxt, new: RobotsTxt, tokens: tuple[str, ...], also_obey: tuple[str, ...] = ()
) -> Difference | None:
    """Return how the rules, delay, hours or usage preferences differ, or None if they do not.

    In the groups of the crawlers that we also obey, only rules and usage preferences count.
    """
    found = [_between(old.policy(tokens), new.policy(tokens), _terms_of)]
    if also_obey:
        was, now = (
            {name: policy for policy, names in others_in(one, also_obey).items() for name in names}
            for one in (old, new)
        )
        pairs = {(was.get(name, _NO_GROUP), now.get(name, _NO_GROUP)): None for name in also_obey}
        found += [_between(*pair, _preferences_of) for pair in pairs]
    added = list(dict.fromkeys(line for one in found for line in one.added))
    removed = list(dict.fromkeys(line for one in found for line in one.removed))
    return Difference(added, removed) if added or removed else None


def _between(
    before: Policy, after: Policy, terms_of: Callable[[Policy], Iterator[tuple[Hashable, str]]]
) -> Difference:
    """Compare two policies by what their lines mean. `terms_of` gives those that are no rules."""
    old, new = _rules_of(before, after)
    # Two policies that are both too complex forbid everything, whatever their rules are.
    if before.too_complex == after.too_complex and (after.too_complex or _judge_alike(old, new)):
        old = {}
        new = {}
    was = dict([*old.items(), *terms_of(before)])
    now = dict([*new.items(), *terms_of(after)])
    return Difference(
        [line for meaning, line in now.items() if meaning not in was],
        [line for meaning, line in was.items() if meaning not in now],
    )


def same_for_everyone(old: RobotsTxt, new: RobotsTxt) -> bool:
    """Whether two files differ only in comments, blank lines and sitemaps."""
    return text_of(old) == text_of(new) or _lines_that_count(old) == _lines_that_count(new)


def _lines_that_count(robots: RobotsTxt) -> list[bytes]:
    found = lines.each_line(text_of(robots))
    return [line for _, line, field, _, _ in found if field != "sitemap"]


def _rules_of(*policies: Policy) -> Iterator[dict[_Rule, str]]:
    """Yield each policy's rules, with the line that states each."""
    found = [list(rule_lines(policy)) for policy in policies]
    # A final "*" only makes a rule longer, and length matters only between Allow and Disallow.
    padding = "" if any(allow for rules in found for allow, _, _ in rules) else "*"
    for rules in found:
        stated: dict[_Rule, str] = {}
        for allow, value, line in rules:
            [pattern] = patterns_of([value])
            if allow or not split_url(pattern):
                pattern = rooted(pattern, allow)
            if pattern:
                stated.setdefault(_Rule(allow, pattern.rstrip(padding) or "/"), line)
        yield stated


def _judge_alike(old: Mapping[_Rule, str], new: Mapping[_Rule, str]) -> bool:
    """Whether two sets of rules are certain to give every URL the same verdict.

    A new or removed prefix can affect only the URLs for which it is the longest matching prefix.
    Those keep their verdict if the prefix itself does, and no wildcard rule of the other kind is
    short enough to lose to it.
    """
    every = old.keys() | new.keys()
    edited = old.keys() ^ new.keys()
    if not edited or all(rule.allow for rule in every):
        return True
    if not all(rule.is_prefix for rule in edited):
        return False
    shortest = {True: float("inf"), False: float("inf")}  # wildcard rule, by whether it allows
    for allow, pattern in (rule for rule in every if not rule.is_prefix):
        whole = split_url(pattern)  # a whole URL ranks as its path does
        shortest[allow] = min(shortest[allow], len(whole[2] if whole else pattern))
    matchers = _prefixes_of(old), _prefixes_of(new)
    for _, prefix in edited:
        was_allowed, is_allowed = (matcher.best(prefix) % 2 == 1 for matcher in matchers)
        if was_allowed != is_allowed or shortest[not is_allowed] <= len(prefix):
            return False
    return True


def _prefixes_of(rules: Mapping[_Rule, str]) -> Matcher:
    """Rank the rules without wildcards by length. An odd rank allows, and so wins a tie."""
    ranks = {"": 1}
    for allow, prefix in (rule for rule in rules if rule.is_prefix):
        ranks[prefix] = max(2 * len(prefix) + allow, ranks.get(prefix, 0))
    return Matcher(ranks, {})


def _terms_of(policy: Policy) -> Iterator[tuple[Hashable, str]]:
    """Yield what each line that is no rule means, and the line."""
    if policy.crawl_delay:
        yield policy.crawl_delay, f"Crawl-delay: {policy.crawl_delay:g}"
    for line in field_lines(policy, (VISIT_TIME, REQUEST_RATE)):
        read = visit_time_in if line.name == VISIT_TIME else timed_rate_in
        if line.in_group and (hours := read(line.value)):
            yield (line.name, hours), f"{line.name.capitalize()}: {line.value}"
    yield from _preferences_of(policy)


def _preferences_of(policy: Policy) -> Iterator[tuple[Hashable, str]]:
    for pattern, purpose, statement in usage_statements(policy):
        yield (pattern, purpose, statement.allowed), as_field(statement)
    for url in licenses_for(policy):
        yield url, f"License: {url}"
