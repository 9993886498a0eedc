"""The decision on one URL. A crawl, `check` and `audit` all take it from here."""

from dataclasses import dataclass
from typing import Any, Protocol

from .names import ANYONE
from .robots import ROBOTS_TARGET, Policy, RobotsTxt, Verdict
from .spelling import target_of


class Grounds(Protocol):
    """A site's text, other than a rule of RFC 9309, that refuses a URL."""

    @property
    def rule(self) -> str: ...

    @property
    def line(self) -> int | None:
        """Its number, if it stands in robots.txt."""

    def to_record(self) -> dict[str, Any]:
        """Return what the audit log keeps of it."""


@dataclass(slots=True)
class Ruling:
    url: str
    tokens: tuple[str, ...]
    policy: Policy | None  # None: robots.txt is unreachable
    reason: str | None  # why the URL is refused; None: it is allowed
    grounds: Grounds | None = None

    @property
    def group(self) -> str | None:
        """The name in the `User-agent` lines that applied, or None if none did."""
        name = self.policy._group if self.policy else None
        return next((token for token in self.tokens if token.lower() == name), name)

    @property
    def agent(self) -> str:
        """Our token: the one that has a group, else the first."""
        group = self.group
        return group if group and group != ANYONE else self.tokens[0]

    @property
    def crawl_delay(self) -> float | None:
        return self.policy.crawl_delay if self.policy else None

    def verdict(self) -> Verdict:
        if self.grounds:
            return Verdict(False, self.grounds.rule, self.grounds.line)
        if self.policy and self.reason in (None, "rule"):
            return self.policy.explain(self.url)
        return Verdict(self.reason is None)


def rule_on(
    robots: RobotsTxt | None, tokens: tuple[str, ...], url: str, delay_limit: float | None
) -> Ruling:
    """Judge a URL. A site that asks for more delay than `delay_limit` is not crawled."""
    if robots is None:
        return Ruling(url, tokens, None, None if target_of(url) == ROBOTS_TARGET else "unreachable")
    policy = robots.policy(tokens)
    reason = None
    if not policy.allows(url):
        reason = "too_complex" if policy.too_complex else "rule"
    elif delay_limit is not None and (policy.crawl_delay or 0) > delay_limit:
        reason = "crawl_delay"
    return Ruling(url, tokens, policy, reason)
