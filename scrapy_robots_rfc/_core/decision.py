"""What becomes of one URL. A crawl, `scrapy robots check` and `audit` all decide here.

A `Verdict` is what a file's rules say. A `Decision` adds the other reasons to forbid a URL, and
what the user's options make of it all.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from .._optouts.opt_outs import PURPOSE, OptOut
from .._optouts.robots_txt import Group
from .._optouts.rule import first_opt_out
from .._optouts.sources import ROBOTS_TXT, Reading, Said
from .._rfc.internal import group_of
from .._rfc.names import ANYONE
from .._rfc.others import Others, others_in
from .._rfc.robots import ROBOTS_TARGET, Policy, RobotsTxt, Verdict
from .._rfc.spelling import target_of
from .options import Options

# Each is also the name of the stat that counts it.
Outcome = Literal["allowed", "forbidden", "would_forbid", "overridden", "exempt"]

# The reasons to forbid a URL that say nothing of the URL itself, and may soon be over.
TEMPORARY_REASONS = frozenset({"unreachable", "backoff"})

# The options of one host that can admit a delay which the project's settings would drop.
DELAY_OVERRIDES = ("obey_crawl_delay", "max_crawl_delay", "clamp_crawl_delay")


class Grounds(Protocol):
    """A site's text, other than an `Allow` or `Disallow` line, that forbids a URL."""

    @property
    def rule(self) -> str: ...

    @property
    def line(self) -> int | None:
        """Its number, if it stands in robots.txt."""

    def to_record(self) -> dict[str, Any]:
        """Return what the audit log keeps of it."""


@dataclass(slots=True)
class Decision:
    """Whether a request goes on, and why."""

    url: str
    tokens: tuple[str, ...]
    policy: Policy | None = None  # None if robots.txt is unreachable, or was not needed
    outcome: Outcome = "allowed"
    reason: str | None = None  # why the URL is forbidden, even if an option lets it through
    grounds: Grounds | None = None
    override: str | None = None  # the option that lets it through
    delay: float = 0.0  # the Crawl-delay to keep for this agent
    others: Others | None = None  # the groups of the other crawlers whose rules we also obey
    disallowed_by: Policy | None = None  # the one of those whose rules disallow the URL

    @property
    def rule_of(self) -> str | None:
        """The crawler whose group forbids the URL, if that is not our own."""
        if self.grounds:
            return self.grounds.rule_of if isinstance(self.grounds, OptOut) else None
        if self.others and self.disallowed_by and self.reason != "crawl_delay":
            return self.others[self.disallowed_by][0]
        return None

    @property
    def group(self) -> str | None:
        """The name in the `User-agent` lines that applied, or None if none did."""
        name = group_of(self.policy) if self.policy else None
        return next((token for token in self.tokens if token.lower() == name), name)

    @property
    def agent(self) -> str:
        """The token that has a group in the file, or else our first."""
        group = self.group
        return group if group and group != ANYONE else self.tokens[0]

    @property
    def crawl_delay(self) -> float | None:
        """The delay that the site asks for."""
        return self.policy.crawl_delay if self.policy else None

    @property
    def passes(self) -> bool:
        """Whether the request would go on if robots.txt were enforced."""
        return self.outcome not in ("forbidden", "would_forbid")

    def verdict(self) -> Verdict:
        """Return what the site says, with its deciding line."""
        if self.grounds:
            return Verdict(False, self.grounds.rule, self.grounds.line)
        if self.policy and self.reason in (None, "rule"):
            return (self.disallowed_by or self.policy).explain(self.url)
        return Verdict(self.reason is None)

    @property
    def groups(self) -> list[tuple[Policy, str | None]]:
        """The policies whose opt-outs count, each with the other crawler whose it is."""
        if self.policy is None:
            return []
        others = self.others.items() if self.others else ()
        return [(self.policy, None), *((policy, names[0]) for policy, names in others)]

    @property
    def said(self) -> Said:
        """What the lines of robots.txt say of purposes."""
        return tuple(Reading(ROBOTS_TXT, Group(one), rule_of=name) for one, name in self.groups)

    def opt_out(self, purposes: tuple[str, ...]) -> OptOut | None:
        """Return robots.txt's first no to a purpose, in our group or in one that we also obey."""
        return first_opt_out(self.said, purposes, self.url) if purposes else None

    def with_purposes(self, options: Options, said: Said) -> "Decision":
        """Forbid a URL that passes the rules, if one of the sources opts out of a purpose."""
        opt_out = first_opt_out(said, options.purpose, self.url) if self.passes else None
        return self.as_forbidden(options, PURPOSE, opt_out) if opt_out else self

    def as_forbidden(
        self, options: Options, reason: str, grounds: Grounds | None = None
    ) -> "Decision":
        """Return a decision that drops the request, or in report mode says that it would."""
        outcome: Outcome = "forbidden" if options.enforces else "would_forbid"
        return replace(self, outcome=outcome, reason=reason, grounds=grounds, override=None)


def decide(
    options: Options, robots: RobotsTxt | None, tokens: tuple[str, ...], url: str
) -> Decision:
    """Judge a URL. `robots` is None if robots.txt is unreachable and there is no copy."""
    if robots is None:
        decision = Decision(url, tokens)
        if target_of(url) == ROBOTS_TARGET:
            return decision
        if options.allows_unreachable:
            return Decision(url, tokens, None, "overridden", "unreachable", None, "unreachable")
        return decision.as_forbidden(options, "unreachable")

    policy = robots.policy(tokens)
    decision = Decision(url, tokens, policy)
    asked = policy.crawl_delay
    if asked:
        decision.delay = options.delay_for(asked)
    blocking = None if policy.allows(url) else policy
    if options.also_obey:
        decision.others = others = others_in(robots, options.also_obey)
        if blocking is None:
            blocking = decision.disallowed_by = next((p for p in others if not p.allows(url)), None)
    if blocking:
        decision.reason = "too_complex" if blocking.too_complex else "rule"
        if options.obey_rules:
            return decision.as_forbidden(options, decision.reason)
        decision.override = "obey_rules"
    if asked:
        # Permission to skip the rules is no permission to skip the pace.
        if options.delay_limit is not None and asked > options.delay_limit:
            return decision.as_forbidden(options, "crawl_delay")
        decision.override = decision.override or _raised_limit(options, asked)
    if decision.override:
        decision.outcome = "overridden"
    return decision


def _raised_limit(options: Options, asked: float) -> str | None:
    """Name the host's own option that admits a delay which the project's settings would drop."""
    usual = options.project.delay_limit if options.project else None
    if usual is None or asked <= usual:
        return None
    if not options.obey_crawl_delay:
        return "obey_crawl_delay"
    return "max_crawl_delay" if asked <= options.max_crawl_delay else "clamp_crawl_delay"
