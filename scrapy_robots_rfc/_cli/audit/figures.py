"""The figures that the overview page shows, worked out from a `History`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._reporting.reasons import reason_named
from ..audit_records import host_in
from .history import HOUR, FileChange, History, Loss
from .markup import Timeline


@dataclass(slots=True)
class Sum:
    """A number of requests, and three ways to divide it."""

    total: int = 0
    kinds: Counter[str] = field(default_factory=Counter)
    columns: Counter[int] = field(default_factory=Counter)
    names: Counter[str] = field(default_factory=Counter)  # of hosts or spiders


class Outages(NamedTuple):
    """All the failed attempts at one host's robots.txt."""

    host: str
    dropped: int
    times: list[float]
    error: str  # the last
    is_back: bool


class Figures:
    """Requests by any key, the changes with their costs, and the hosts that were unreachable."""

    def __init__(self, history: History, timeline: Timeline) -> None:
        self._history = history
        self._timeline = timeline
        self.totals: Counter[str] = Counter()  # by effect
        self.by_host: dict[str, list[tuple[Loss, int]]] = {}
        for loss, count in history.losses.items():
            self.totals[loss.effect] += count
            self.by_host.setdefault(loss.host, []).append((loss, count))
        self.outages = sorted(self._each_outage(), key=lambda one: (-one.dropped, one.is_back))

        self._by_new_lines: set[Loss] = set()
        self.changes: list[tuple[int, FileChange]] = []  # each with the requests that it dropped
        for change in history.changes():
            self._by_new_lines.update(losses := list(self._losses_to(change)))
            self.changes.append((self._dropped_in(losses), change))
        self.changes.sort(key=lambda one: (one[0], one[1].time), reverse=True)
        self.dropped_by_new_lines = self._dropped_in(list(self._by_new_lines))

    def kind_of(self, loss: Loss) -> str:
        return "changed" if loss in self._by_new_lines else reason_named(loss.reason).kind

    def by(
        self, effect: str, key: Callable[[Loss], str], name: Callable[[Loss], str]
    ) -> list[tuple[str, Sum]]:
        """Sum up the requests with one effect by a key, the largest sum first."""
        sums: defaultdict[str, Sum] = defaultdict(Sum)
        for loss, count in self._history.losses.items():
            if loss.effect == effect:
                one = sums[key(loss)]
                one.total += count
                one.kinds[self.kind_of(loss)] += count
                one.columns[self._timeline.column_of(loss.hour)] += count
                one.names[name(loss)] += count
        return sorted(sums.items(), key=lambda item: -item[1].total)

    def dropped(self, host: str, reason: str) -> int:
        losses = self.by_host.get(host, ())
        return self._dropped_in([loss for loss, _ in losses if loss.reason == reason])

    def _dropped_in(self, losses: list[Loss]) -> int:
        return sum(self._history.losses[loss] for loss in losses if loss.effect == "disallow")

    def _losses_to(self, change: FileChange) -> Iterator[Loss]:
        """Yield the losses since a change that are due to the lines which it added."""
        added = set(change.difference.added if change.difference else ())
        adds_delay = any(line.startswith("Crawl-delay") for line in added)
        for loss, _ in self.by_host.get(host_in(change.edit.origin), ()):
            is_by_added = loss.rule in added or (adds_delay and loss.reason == "crawl_delay")
            if is_by_added and loss.hour + HOUR > change.time:
                yield loss

    def _each_outage(self) -> Iterator[Outages]:
        failures: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
        still_down = set()
        for origin, answers in self._history.answers.items():
            # A store hands out the last good copy during an outage, and repeats others' failures.
            # So its answers count only if no log has a failure from the site itself.
            asked = [one for one in answers if one.is_from_site]
            if not any(one.error for one in asked):
                asked += [one for one in answers if one.error]
            if failed := [(one.time, one.error) for one in asked if one.error]:
                failures[host := host_in(origin)] += failed
                # Of two answers with the same time, the later in its log holds.
                if max(reversed(asked), key=lambda one: one.time).error:
                    still_down.add(host)
        for host, failed in failures.items():
            times, dropped = sorted(time for time, _ in failed), self.dropped(host, "unreachable")
            yield Outages(host, dropped, times, max(failed)[1], host not in still_down)
