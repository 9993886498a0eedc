"""What `check` found for a URL, and the forms in which it prints that."""

import argparse
from typing import Any, NamedTuple

from ..._core.decision import Decision
from ..._reporting.words import cause_of
from ..._usage.opt_outs import OptOut
from ..inputs import NO_HOST, Target, name_of
from ..terminal import say, say_json


class Outcome(NamedTuple):
    """What one agent gets for one URL."""

    decision: Decision
    problem: str | None = None  # why robots.txt is unreachable
    override: str | None = None  # the short name of a setting that lets the URL through regardless
    was: "Outcome | None" = None  # the outcome by the file given to --against
    only_reported: bool = False  # the host is in report mode, which drops nothing

    @property
    def word(self) -> str:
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
            why += f" in {decision.grounds.statement.source} refuses {decision.grounds.refused}"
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


class Printer:
    """Prints the outcomes for each URL in the form that the options ask for."""

    def __init__(self, opts: argparse.Namespace, several_agents: bool) -> None:
        self._opts = opts
        self._several_agents = several_agents
        self._delays: dict[tuple[str, str], float] = {}  # the longest printed, by host and agent
        self._widths: list[int] = []  # of the table's columns, once its heading is printed

    def show(self, target: Target, outcomes: list[Outcome]) -> None:
        if self._opts.json:
            for outcome in outcomes:
                say_json({"url": target.shown, **outcome.fields()})
        elif self._opts.against is not None:
            for now in outcomes:
                assert now.was
                change = f"{now.was.word} -> {now.word}"
                who = f"{now.agent}: " if self._several_agents else ""
                say(f"{change}  {target.shown}  {who}{now.why}; was {now.was.why}")
        else:
            self._new_delays(target, outcomes)
            if self._several_agents:
                self._table_row(target, outcomes)
            else:
                say(f"{outcomes[0].word:8}  {target.shown}  {outcomes[0].why}")

    def _new_delays(self, target: Target, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            host, delay = target.origin.host, outcome.decision.crawl_delay
            if delay and delay > self._delays.get((host, outcome.agent), 0):
                self._delays[host, outcome.agent] = delay
                where = name_of(self._opts.file) if target.origin.name == NO_HOST else host
                whose = f" for {outcome.agent}" if self._several_agents else ""
                say(f"# {where}: Crawl-delay {delay:g} s{whose}")

    def _table_row(self, target: Target, outcomes: list[Outcome]) -> None:
        """The URL is the last column, so that a row can be printed before all URLs are known."""
        if not self._widths:
            agents = [outcome.agent for outcome in outcomes]
            self._widths = [max(len(agent), len("disallow")) for agent in agents]
            say("  ".join([*map(str.ljust, agents, self._widths), "URL"]))
        words = [outcome.word for outcome in outcomes]
        say("  ".join([*map(str.ljust, words, self._widths), target.shown]))
