"""What one agent gets for one URL, by a site's files alone. `check` and `recheck` judge here."""

from typing import Any, NamedTuple

from .._core.decision import Decision
from .._optouts.opt_outs import OptOut
from .._reporting.reasons import cause_of


class Judgement(NamedTuple):
    """A `Decision` on one URL for one agent, with what a command prints about it."""

    decision: Decision
    problem: str | None = None  # why robots.txt is unreachable
    was: "Judgement | None" = None  # the judgement by the file given to --against

    @classmethod
    def exempt(cls, url: str, tokens: tuple[str, ...]) -> "Judgement":
        return cls(Decision(url, tokens, outcome="exempt", override="exempt_hosts"))

    @property
    def word(self) -> str:
        """The verdict, as "allow" or "disallow"."""
        return "allow" if self.decision.passes else "disallow"

    @property
    def reason(self) -> str | None:
        return self.decision.override or self.decision.reason

    @property
    def agent(self) -> str:
        return ",".join(self.decision.tokens)

    @property
    def why(self) -> str:
        decision = self.decision
        verdict = decision.verdict()
        if decision.override == "exempt_hosts":
            return "in ROBOTSTXT_RFC_EXEMPT_HOSTS"
        if decision.override:
            cause = cause_of(decision.override, verdict.rule, verdict.line)
            why = f'your setting "{decision.override}" overrides: {cause}'
        elif decision.reason or verdict.rule:
            why = cause_of(decision.reason or "rule", verdict.rule, verdict.line)
        else:
            why = "no rule"
        if isinstance(decision.grounds, OptOut) and decision.grounds.is_unread:
            why += f", and a {decision.grounds.source.title} that we lack refuses"
            why += f" {decision.grounds.against}"
        elif isinstance(decision.grounds, OptOut):
            why += f" in {decision.grounds.source.title} refuses {decision.grounds.against}"
        if decision.rule_of:
            why += f", group {decision.rule_of} (ROBOTSTXT_RFC_ALSO_OBEY)"
        elif decision.group:
            why += f", group {decision.group}"
        elif decision.policy:
            why += f", no group for {decision.agent}"
        elif self.problem:
            why += f" ({self.problem})"
        return why

    def fields(self) -> dict[str, Any]:
        decision = self.decision
        verdict = decision.verdict()
        return {
            "allowed": decision.passes,
            "reason": self.reason,
            "rule": verdict.rule,
            "line": verdict.line,
            "agent": decision.agent,
            "group": decision.group,
            "crawl_delay": decision.crawl_delay,
            "error": self.problem,
            **({"rule_of": decision.rule_of} if decision.rule_of else {}),
            **({"refusal": decision.grounds.to_record()} if decision.grounds else {}),
            **({"was": self.was.fields()} if self.was else {}),
        }
