"""The one count of requests by host and cause: for a crawl's summary, `audit` and `recheck`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, ItemsView
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from .._core.text import printable
from .reasons import cause_of

if TYPE_CHECKING:
    from .._admission.trips import Trip
    from .._core.decision import Decision

K = TypeVar("K", bound=Hashable)
G = TypeVar("G", bound=Hashable)


class Cause(NamedTuple):
    """Why requests were dropped on one host. Those with the same cause share a row."""

    host: str
    reason: str
    rule: str | None = None
    line: int | None = None
    rule_of: str | None = None  # the other crawler whose rule that is
    problem: str | None = None  # why robots.txt is unreachable

    @classmethod
    def of(cls, trip: Trip, decision: Decision) -> Cause:
        reason = decision.reason or ""
        verdict = decision.verdict()
        outage = trip.ruling.outage
        problem = outage.problem if outage and reason == "unreachable" else None
        return cls(trip.host.name, reason, verdict.rule, verdict.line, decision.rule_of, problem)

    @property
    def text(self) -> str:
        text = cause_of(self.reason, self.rule, self.line, self.rule_of)
        return f"{text} ({printable(self.problem, 200)})" if self.problem else text


class Tally(Generic[K]):
    """Counts by a key, each with a sample URL if one is given.

    With `kept`, only about that many of the largest counts stay in memory. `total` is always exact.
    """

    def __init__(self, kept: int | None = None) -> None:
        self.total = 0
        self.samples: dict[K, str] = {}
        self._counts: Counter[K] = Counter()
        self._kept = kept

    def __len__(self) -> int:
        return len(self._counts)

    def __getitem__(self, key: K) -> int:
        return self._counts[key]

    def add(self, key: K, count: int = 1, sample: str | None = None) -> None:
        """A negative count takes back what was added, and leaves no row of zero."""
        self.total += count
        self._counts[key] += count
        if not self._counts[key]:
            del self._counts[key]
        elif sample is not None:
            self.samples.setdefault(key, sample)
        if self._kept and len(self._counts) > 2 * self._kept:
            self._counts = Counter(dict(self.top(self._kept)))
            self.samples = {key: url for key, url in self.samples.items() if key in self._counts}

    def items(self) -> ItemsView[K, int]:
        return self._counts.items()

    def top(self, number: int | None = None) -> list[tuple[K, int]]:
        """Return the largest counts first. Equal ones stay in the order in which they were met."""
        return self._counts.most_common(number)

    def by(self, group_of: Callable[[K], G]) -> Tally[G]:
        """Sum up by a coarser key."""
        sums: Tally[G] = Tally()
        for key, count in self.items():
            sums.add(group_of(key), count)
        return sums

    def split(self, group_of: Callable[[K], G]) -> dict[G, Tally[K]]:
        """Return a tally for each group, the largest first."""
        groups: dict[G, Tally[K]] = {}
        for key, count in self.items():
            if (group := group_of(key)) not in groups:
                groups[group] = Tally()
            groups[group].add(key, count)
        return dict(sorted(groups.items(), key=lambda item: -item[1].total))

    def where(self, is_wanted: Callable[[K], bool]) -> Tally[K]:
        found: Tally[K] = Tally()
        for key, count in self.items():
            if is_wanted(key):
                found.add(key, count)
        return found
