"""Report mode's words: that nothing is enforced, and what enforcing would cost."""

import logging
from collections.abc import Callable

from ..._admission.events import Listener
from ..._admission.owners import Trip
from ..._core.decision import Decision
from ..._core.options import OptionsByHost
from ..._core.refresh import OriginRefresh
from ..._runtime.clock import Clock
from ..config import PREFIX
from .causes import Causes
from .costs import Cost, Costs
from .output import Output, about

_HOSTS_SHOWN = 10


class Preview(Listener):
    """Sums up the verdicts that were not acted on. Only a crawl that has some listens with it."""

    def __init__(
        self,
        output: Output,
        clock: Clock,
        options: OptionsByHost,
        record: Callable[[Cost], None] | None,
    ) -> None:
        self._output = output
        self._now = clock.now
        self._options = options
        self._began = clock.now()
        self._causes = Causes()
        self._costs = Costs(record)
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
        self._output.log(logging.WARNING, message, scope)

    def judged(
        self, trip: Trip, decision: Decision, known: OriginRefresh | None, again: bool
    ) -> None:
        if trip.host.options.enforces:
            return
        self._requests += 1
        if again:
            return
        if decision.outcome == "would_forbid":
            self._causes.add(trip, decision, known)
        else:
            self._costs.add(trip.host.name, decision, known)

    def exempted(self, trip: Trip) -> None:
        if not trip.host.options.enforces:
            self._requests += 1
            self._costs.count(trip.host.name)  # `dont_obey_robotstxt` keeps a known delay

    def withdrawn(self, trip: Trip) -> None:
        if not trip.host.options.enforces:
            self._requests -= 1

    def closing(self) -> None:
        """Set the stat before `spider_closed`, at which monitors read it."""
        for cost in self._costs.largest(1):
            self._output.count_most("would_take", round(cost.seconds, 3))

    def closed(self) -> None:
        self.closing()
        self._costs.flush()
        log, causes = self._output.log, self._causes
        message = "Report mode: enforcing robots.txt would drop %d of %d requests.%s"
        log(logging.INFO, message, causes.total, self._requests, "".join(causes.rows()))
        costs = self._costs.largest(_HOSTS_SHOWN)
        if not costs:
            log(logging.INFO, "Report mode: no Crawl-delay would slow this crawl.")
            return
        rows = [
            f"\n{about(cost.seconds):>8} {cost.host}: {cost.requests} requests at Crawl-delay"
            f" {cost.delay:g} s"
            for cost in costs
        ]
        if rest := len(self._costs) - len(costs):
            rows.append(f"\n{'no more':>8} on each of {rest} other hosts")
        log(
            logging.INFO,
            "Report mode: with Crawl-delay this crawl would take at least %s. It took %s.%s",
            *(about(costs[0].seconds), about(self._now() - self._began), "".join(rows)),
        )


def _some(hosts: list[str]) -> str:
    rest = len(hosts) - _HOSTS_SHOWN
    return ", ".join(hosts[:_HOSTS_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
