"""The forms in which `check` prints what it found for a URL."""

import argparse

from ..inputs import NO_HOST, Target, name_of
from ..outcomes import Outcome
from ..terminal import say, say_json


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
