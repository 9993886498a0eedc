"""Report mode: saying that nothing is enforced, and what enforcing would cost in pages and time."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from heapq import nlargest

from .._admission.events import Listener
from .._admission.rulings import Ruling
from .._admission.trips import Trip
from .._clock import Clock
from .._core.decision import Decision
from .._core.options import PREFIX, OptionsByHost
from .._fetch.logins import LOADED_BY
from .stats import Stats
from .summary import CAUSES_KEPT, rows_of
from .tally import Cause, Tally
from .words import Say, about

_HOSTS_SHOWN = 10
_HOSTS_KEPT = 50_000
# A host's cost goes to the audit log after this many requests, so a killed crawl misses no more.
_RECORD_EVERY = 100


@dataclass(slots=True)
class DelayCost:
    """The requests that would wait at one host, and the file that asks for its longest delay."""

    host: str
    delay: float
    agent: str
    digest: str | None
    requests: int = 0
    recorded: int = 0

    @property
    def seconds(self) -> float:
        """The first page waits too, since the request for robots.txt came before it."""
        return self.requests * self.delay


class DelayCosts:
    """The cost of each host that asks for a delay. Each is passed to `record` as it grows."""

    def __init__(self, record: Callable[[DelayCost], None] | None) -> None:
        self._record = record
        self._by_host: dict[str, DelayCost] = {}

    def __len__(self) -> int:
        return len(self._by_host)

    def add(self, host: str, decision: Decision, digest: str | None) -> None:
        """Count a request that enforcing would send. A host's longest delay counts for all."""
        before = self._by_host.get(host)
        if decision.delay > (before.delay if before else 0):
            requests = before.requests if before else 0
            agent = decision.agent
            self._by_host[host] = DelayCost(host, decision.delay, agent, digest, requests)
        self.count(host)

    def largest(self, number: int) -> list[DelayCost]:
        return nlargest(number, self._by_host.values(), key=lambda cost: cost.seconds)

    def flush(self) -> None:
        for cost in self._by_host.values():
            self._pass_on(cost)

    def count(self, host: str) -> None:
        """Count a request, if its host is known to ask for a delay."""
        if cost := self._by_host.get(host):
            cost.requests += 1
            if not cost.recorded or cost.requests - cost.recorded >= _RECORD_EVERY:
                self._pass_on(cost)
        if len(self._by_host) > 2 * _HOSTS_KEPT:
            self.flush()
            self._by_host = {cost.host: cost for cost in self.largest(_HOSTS_KEPT)}

    def _pass_on(self, cost: DelayCost) -> None:
        if self._record and cost.requests > cost.recorded:
            self._record(cost)
        cost.recorded = cost.requests


class Preview(Listener):
    """Sums up the verdicts that were not acted on. Only a crawl in report mode has this."""

    def __init__(
        self,
        say: Say,
        stats: Stats,
        clock: Clock,
        options: OptionsByHost,
        record: Callable[[DelayCost], None] | None,
    ) -> None:
        self._say = say
        self._stats = stats
        self._now = clock.now
        self._options = options
        self._began = clock.now()
        self._causes: Tally[Cause] = Tally(CAUSES_KEPT)
        self._costs = DelayCosts(record)
        self._requests = 0

    def opened(self) -> None:
        self._began = self._now()
        if self._options.project.enforces:
            scope = f"for {_some(self._options.in_mode('report'))} ({PREFIX}HOSTS)"
        elif enforced := self._options.in_mode("enforce"):
            scope = f"({PREFIX}MODE), except for {_some(enforced)}"
        else:
            scope = f"({PREFIX}MODE)"
        message = (
            "Report mode %s: robots.txt is not enforced. Requests are judged and counted, but none"
            " is dropped or delayed."
        )
        self._say(logging.WARNING, message, scope)

    def counted(self, trip: Trip, ruling: Ruling) -> None:
        if trip.host.options.enforces:
            return
        self._requests += 1
        # What a page loads is never delayed.
        if ruling.outcome == "would_forbid" or LOADED_BY in trip.request.meta:
            return
        if ruling.decision and ruling.provenance:
            self._costs.add(trip.host.name, ruling.decision, ruling.provenance.digest)
        else:
            self._costs.count(trip.host.name)  # it waits out a delay that is known

    def blocked(self, trip: Trip, decision: Decision) -> None:
        if decision.outcome == "would_forbid":
            self._causes.add(Cause.of(trip, decision), sample=trip.url)

    def closing(self) -> None:
        """Set the stat before `spider_closed`, at which monitors read it."""
        for cost in self._costs.largest(1):
            self._stats.keep_largest("would_take", round(cost.seconds, 3))

    def closed(self) -> None:
        self.closing()
        self._costs.flush()
        say = self._say
        causes = self._causes
        message = "Report mode: enforcing robots.txt would drop %d of %d requests.%s"
        say(logging.INFO, message, causes.total, self._requests, rows_of(causes))
        costs = self._costs.largest(_HOSTS_SHOWN)
        if not costs:
            say(logging.INFO, "Report mode: no Crawl-delay would slow this crawl.")
            return
        rows = [
            f"\n{about(cost.seconds):>8} {cost.host}: {cost.requests} requests at Crawl-delay"
            f" {cost.delay:g} s"
            for cost in costs
        ]
        if rest := len(self._costs) - len(costs):
            rows.append(f"\n{'no more':>8} on each of {rest} other hosts")
        say(
            logging.INFO,
            "Report mode: with Crawl-delay this crawl would take at least %s. It took %s.%s",
            *(about(costs[0].seconds), about(self._now() - self._began), "".join(rows)),
        )


def _some(hosts: list[str]) -> str:
    rest = len(hosts) - _HOSTS_SHOWN
    return ", ".join(hosts[:_HOSTS_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
