"""What one agent gets for one URL, by a site's files alone. `check` and `recheck` judge here."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from .._core.decision import Decision
from .._reporting.words import cause_of
from .._usage.opt_outs import PURPOSE, OptOut, first_opt_out, is_robots_txt
from .._usage.tdmrep import TdmRep


class Judgement(NamedTuple):
    """A `Decision` on one URL for one agent, with what a command prints about it."""

    decision: Decision
    problem: str | None = None  # why robots.txt is unreachable
    override: str | None = None  # the short name of a setting that lets the URL through regardless
    was: "Judgement | None" = None  # the judgement by the file given to --against
    only_reported: bool = False  # the host is in report mode, which drops nothing

    @property
    def word(self) -> str:
        """The verdict, as "allow" or "disallow"."""
        return "disallow" if self.decision.reason and not self.override else "allow"

    @property
    def reason(self) -> str | None:
        return self.override or self.decision.reason

    @property
    def agent(self) -> str:
        return ",".join(self.decision.tokens)

    @property
    def why(self) -> str:
        decision = self.decision
        verdict = decision.verdict()
        if self.override == "exempt_hosts":
            return "in ROBOTSTXT_RFC_EXEMPT_HOSTS"
        if self.override:
            cause = cause_of(self.override, verdict.rule, verdict.line)
            why = f'your setting "{self.override}" overrides: {cause}'
        elif decision.reason or verdict.rule:
            why = cause_of(decision.reason or "rule", verdict.rule, verdict.line)
        else:
            why = "no rule"
        if isinstance(decision.grounds, OptOut):
            why += f" in {decision.grounds.statement.source} refuses {decision.grounds.against}"
        if decision.rule_of:
            why += f", group {decision.rule_of} (ROBOTSTXT_RFC_ALSO_OBEY)"
        elif decision.policy:
            why += (
                f", group {decision.group}"
                if decision.group
                else f", no group for {decision.agent}"
            )
        elif self.problem:
            why += f" ({self.problem})"
        if self.only_reported and self.word == "disallow":
            why += "; only reported, not enforced"
        return why

    def fields(self) -> dict[str, Any]:
        decision = self.decision
        verdict = decision.verdict()
        return {
            "allowed": self.word == "allow",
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


def with_purposes(
    judgement: Judgement, purposes: tuple[str, ...], tdmrep: TdmRep | None
) -> Judgement:
    """Disallow an allowed URL if robots.txt, or else tdmrep.json, says no to a purpose."""
    if judgement.was:
        judgement = judgement._replace(was=with_purposes(judgement.was, purposes, tdmrep))
    decision = judgement.decision
    if judgement.word != "allow" or is_robots_txt(decision.url):
        return judgement
    opt_out = decision.opt_out(purposes)
    if tdmrep and not opt_out:
        opt_out = first_opt_out(purposes, partial(tdmrep.statement, url=decision.url))
    if opt_out:
        decision = replace(decision, reason=PURPOSE, grounds=opt_out)
        return judgement._replace(decision=decision, override=None)
    return judgement
