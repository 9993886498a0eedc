"""The forms in which `check` prints its verdicts."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from ..._rfc.rulings import Ruling
from ..._usage.opt_outs import OptOut
from ..crawl import cause_of
from ..inputs import NO_HOST, Target
from ..terminal import say, say_json


class Outcome(NamedTuple):
    """What one agent gets for one URL."""

    ruling: Ruling
    problem: str | None = None  # why robots.txt is unreachable
    leave: str | None = None  # the setting that lets it through, by its short name
    was: "Outcome | None" = None  # by the file given to --against
    reported: bool = False  # report mode would fetch it all the same

    @property
    def word(self) -> str:
        return "disallow" if self.ruling.reason and not self.leave else "allow"

    @property
    def reason(self) -> str | None:
        return self.leave or self.ruling.reason

    @property
    def why(self) -> str:
        ruling = self.ruling
        verdict = ruling.verdict()
        if self.leave == "exempt_hosts":
            return "in ROBOTSTXT_RFC_EXEMPT_HOSTS"
        if self.leave:
            cause = cause_of(self.leave, verdict.rule, verdict.line)
            why = f'your setting "{self.leave}" overrides: {cause}'
        elif ruling.reason or verdict.rule:
            why = cause_of(ruling.reason or "rule", verdict.rule, verdict.line)
        else:
            why = "no rule"
        if isinstance(ruling.grounds, OptOut):
            why += f" in {ruling.grounds.statement.source} refuses {ruling.grounds.refused}"
        if ruling.policy:
            why += f", group {ruling.group}" if ruling.group else f", no group for {ruling.agent}"
        elif self.problem:
            why += f" ({self.problem})"
        return why + "; only reported, not enforced" * (self.reported and self.word == "disallow")

    def fields(self) -> dict[str, Any]:
        ruling = self.ruling
        verdict = ruling.verdict()
        return {
            "allowed": self.word == "allow",
            "reason": self.reason,
            "rule": verdict.rule,
            "line": verdict.line,
            "agent": ruling.agent,
            "group": ruling.group,
            "crawl_delay": ruling.crawl_delay,
            "error": self.problem,
            **({"refusal": ruling.grounds.to_record()} if ruling.grounds else {}),
            **({"was": self.was.fields()} if self.was else {}),
        }


class View(Protocol):
    def show(self, target: Target, outcomes: Sequence[Outcome]) -> None: ...


def _agent(outcome: Outcome) -> str:
    return ",".join(outcome.ruling.tokens)


class Json:
    """An object for each URL and agent."""

    def show(self, target: Target, outcomes: Sequence[Outcome]) -> None:
        for outcome in outcomes:
            say_json({"url": target.shown, **outcome.fields()})


class _Delays:
    """The longest Crawl-delay told so far, by host and agent."""

    def __init__(self, file: str | None) -> None:
        self._file = file
        self._told: dict[tuple[str, str], float] = {}

    def tell(self, target: Target, outcomes: Sequence[Outcome]) -> None:
        for outcome in outcomes:
            key, delay = (target.origin.host, _agent(outcome)), outcome.ruling.crawl_delay
            if delay and delay > self._told.get(key, 0):
                self._told[key] = delay
                where = self._file if target.origin.name == NO_HOST else target.origin.host
                whose = f" for {_agent(outcome)}" if len(outcomes) > 1 else ""
                say(f"# {where}: Crawl-delay {delay:g} s{whose}")


class Lines:
    """One agent: a line for each URL, with the deciding rule."""

    def __init__(self, file: str | None) -> None:
        self._delays = _Delays(file)

    def show(self, target: Target, outcomes: Sequence[Outcome]) -> None:
        self._delays.tell(target, outcomes)
        [outcome] = outcomes
        say(f"{outcome.word:8}  {target.shown}  {outcome.why}")


class Table:
    """Several agents: a column for each. The URL is last, so that rows need not wait for widths."""

    def __init__(self, file: str | None) -> None:
        self._delays = _Delays(file)
        self._widths: list[int] = []

    def show(self, target: Target, outcomes: Sequence[Outcome]) -> None:
        self._delays.tell(target, outcomes)
        if not self._widths:
            names = [_agent(outcome) for outcome in outcomes]
            self._widths = [max(len(name), len("disallow")) for name in names]
            self._row(names, "URL")
        self._row([outcome.word for outcome in outcomes], target.shown)

    def _row(self, cells: list[str], last: str) -> None:
        say("  ".join([*map(str.ljust, cells, self._widths), last]))


class Changes:
    """A line for each verdict that differs from the old file's."""

    def __init__(self, name_agents: bool) -> None:
        self._name_agents = name_agents

    def show(self, target: Target, outcomes: Sequence[Outcome]) -> None:
        for now in outcomes:
            assert now.was
            change = f"{now.was.word} -> {now.word}"
            who = f"{_agent(now)}: " if self._name_agents else ""
            say(f"{change}  {target.shown}  {who}{now.why}; was {now.was.why}")
