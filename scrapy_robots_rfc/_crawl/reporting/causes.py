"""Dropped requests, by host and cause."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..._admission.owners import Trip
from ..._core.decision import Decision
from ..._core.refresh import OriginRefresh
from ..._core.text import printable
from .output import cause_of, shown

_KEPT = 1000
_SHOWN = 10


class Cause(NamedTuple):
    host: str
    reason: str
    text: str


def cause_for(trip: Trip, decision: Decision, known: OriginRefresh | None) -> Cause:
    ruling = decision.ruling
    reason, verdict = ruling.reason or "", ruling.verdict()
    text = cause_of(reason, verdict.rule, verdict.line)
    if reason == "unreachable" and known and known.outage:
        text += f" ({printable(known.outage.problem, 200)})"
    return Cause(trip.host.name, reason, text)


class Causes:
    """Counts the causes that are met most often, and keeps a sample URL for each."""

    def __init__(self) -> None:
        self.total = 0
        self._counts: Counter[Cause] = Counter()
        self._samples: dict[Cause, str] = {}

    def add(self, trip: Trip, decision: Decision, known: OriginRefresh | None) -> None:
        cause = cause_for(trip, decision, known)
        self.total += 1
        self._counts[cause] += 1
        if cause not in self._samples:
            self._samples[cause] = shown(trip.url)
        if len(self._counts) > 2 * _KEPT:
            self._counts = Counter(dict(self._counts.most_common(_KEPT)))
            self._samples = {cause: self._samples[cause] for cause in self._counts}

    def top(self, number: int) -> list[tuple[Cause, int]]:
        return self._counts.most_common(number)

    def rows(self) -> Iterator[str]:
        top = self.top(_SHOWN)
        for cause, count in top:
            yield f"\n{count:8} {cause.host}: {cause.text}, such as {self._samples[cause]}"
        if rest := self.total - sum(count for _, count in top):
            yield f"\n{rest:8} on other hosts or by other rules"
