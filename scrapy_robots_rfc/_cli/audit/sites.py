"""How each host answered for its robots.txt, and in which mode it was crawled."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .events import Answered, Delayed, Event, Paused, Started


class Outages(NamedTuple):
    """All the failed attempts at one host's robots.txt."""

    host: str
    times: list[float]
    error: str  # the last
    is_back: bool


@dataclass(slots=True)
class Site:
    """What the logs hold on one host, apart from the counts in `Totals`."""

    answers: dict[str, list[Answered]] = field(default_factory=dict)  # by origin
    modes: dict[str, str | None] = field(default_factory=dict)  # by run, if its records show it
    backs_off: bool = True  # False if any run had back-off switched off for it

    def outages(self, host: str) -> Outages | None:
        failed: list[tuple[float, str]] = []
        is_back = True
        for answers in self.answers.values():
            # A store hands out the last good copy during an outage, and repeats others' failures.
            # So its answers count only if no log has a failure from the site itself.
            asked = [one for one in answers if one.source == "site"]
            if not any(one.error for one in asked):
                asked += [one for one in answers if one.error and one.source != "httpcache"]
            failed += [(one.time, one.error) for one in asked if one.error]
            # Of two answers with the same time, the later in its log counts.
            is_back &= not (asked and max(reversed(asked), key=lambda one: one.time).error)
        failed.sort()
        times = [time for time, _ in failed]
        return Outages(host, times, failed[-1][1], is_back) if failed else None


class Sites:
    """Every host that the logs name."""

    def __init__(self, events: Iterable[Event], of_requests: dict[str, dict[str, str]]) -> None:
        """`of_requests` has the modes that the requests show, by host and run."""
        self.by_host: defaultdict[str, Site] = defaultdict(Site)
        shown: defaultdict[str, set[str]] = defaultdict(set)  # the modes of each run's hosts
        for event in events:
            if isinstance(event, Started):
                continue
            host = event.host if isinstance(event, Paused | Delayed) else event.origin.host
            site = self.by_host[host]
            if mode := _mode_in(event):
                shown[event.run].add(mode)
            site.modes[event.run] = mode or site.modes.get(event.run)
            if isinstance(event, Answered):
                site.answers.setdefault(event.origin.name, []).append(event)
                site.backs_off &= event.backs_off
        for host, by_run in of_requests.items():
            self.by_host[host].modes.update(by_run)
            for run, mode in by_run.items():
                shown[run].add(mode)
        # Before version 4, only a verdict or a pause shows a host's mode. A run in which those
        # show report mode alone is taken to have been in that mode for its other hosts too.
        usual = {run: "report" for run, modes in shown.items() if modes == {"report"}}
        for site in self.by_host.values():
            site.modes = {run: mode or usual.get(run) for run, mode in site.modes.items()}
        modes = [mode for site in self.by_host.values() for mode in site.modes.values()]
        self.only_reports = {*modes} == {"report"}
        self.reported = {h for h, site in self.by_host.items() if "report" in site.modes.values()}
        # A crawl records a pause only where it backs off, which it never does in report mode.
        self.unwatched = self.reported | {h for h, s in self.by_host.items() if not s.backs_off}
        found = (site.outages(host) for host, site in self.by_host.items())
        self.outages = [one for one in found if one]


def _mode_in(event: Event) -> str | None:
    if isinstance(event, Answered):
        return event.mode
    if isinstance(event, Paused | Delayed):
        return "report" if isinstance(event, Delayed) else "enforce"
    return None
