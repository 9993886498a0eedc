"""The forms in which `check` prints what it found for a URL."""

import argparse

from ..inputs import NO_HOST, Target, name_of
from ..judgements import Judgement
from ..terminal import say, say_json


class Printer:
    """Prints the judgements for each URL in the form that the options ask for."""

    def __init__(self, opts: argparse.Namespace, several_agents: bool) -> None:
        self._opts = opts
        self._several_agents = several_agents
        self._delays: dict[tuple[str, str], float] = {}  # the longest printed, by host and agent
        self._widths: list[int] = []  # of the table's columns, once its heading is printed

    def show(self, target: Target, judgements: list[Judgement]) -> None:
        if self._opts.json:
            for judgement in judgements:
                say_json({"url": target.shown, **judgement.fields()})
        elif self._opts.against is not None:
            for now in judgements:
                assert now.was
                change = f"{now.was.word} -> {now.word}"
                who = f"{now.agent}: " if self._several_agents else ""
                say(f"{change}  {target.shown}  {who}{now.why}; was {now.was.why}")
        else:
            self._new_delays(target, judgements)
            if self._several_agents:
                self._table_row(target, judgements)
            else:
                [one] = judgements
                is_reported = one.decision.outcome == "would_forbid"
                note = "; only reported, not enforced" if is_reported else ""
                say(f"{one.word:8}  {target.shown}  {one.why}{note}")

    def _new_delays(self, target: Target, judgements: list[Judgement]) -> None:
        for judgement in judgements:
            host = target.origin.host
            delay = judgement.decision.crawl_delay
            if delay and delay > self._delays.get((host, judgement.agent), 0):
                self._delays[host, judgement.agent] = delay
                where = name_of(self._opts.file) if target.origin.name == NO_HOST else host
                whose = f" for {judgement.agent}" if self._several_agents else ""
                say(f"# {where}: Crawl-delay {delay:g} s{whose}")

    def _table_row(self, target: Target, judgements: list[Judgement]) -> None:
        """The URL is the last column, so that a row can be printed before all URLs are known."""
        if not self._widths:
            agents = [judgement.agent for judgement in judgements]
            self._widths = [max(len(agent), len("disallow")) for agent in agents]
            say("  ".join([*map(str.ljust, agents, self._widths), "URL"]))
        words = [judgement.word for judgement in judgements]
        say("  ".join([*map(str.ljust, words, self._widths), target.shown]))
