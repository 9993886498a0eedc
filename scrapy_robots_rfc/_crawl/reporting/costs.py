"""The time that Crawl-delay would take, on hosts where it is only reported."""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import nlargest

from ..._core.decision import Decision
from ..._core.refresh import OriginRefresh

_HOSTS_KEPT = 50_000
_RECORD_EVERY = 100  # requests to a host: no more are missing from the log of a killed crawl


@dataclass(slots=True)
class Cost:
    """The requests that would wait at one host, and the file that asks for its longest delay."""

    host: str
    delay: float
    agent: str
    digest: str | None
    requests: int = 0
    recorded: int = 0

    @property
    def seconds(self) -> float:
        return self.requests * self.delay  # the first waits too, after robots.txt


class Costs:
    """Keeps a `Cost` for each host that asks for a delay, and passes it to `record` as it grows."""

    def __init__(self, record: Callable[[Cost], None] | None) -> None:
        self._record = record
        self._by_host: dict[str, Cost] = {}

    def __len__(self) -> int:
        return len(self._by_host)

    def add(self, host: str, decision: Decision, known: OriginRefresh | None) -> None:
        """Count a request that enforcing would send. A host's longest delay holds for all."""
        before = self._by_host.get(host)
        if known and decision.delay > (before.delay if before else 0):
            requests = before.requests if before else 0
            agent = decision.ruling.agent
            self._by_host[host] = Cost(host, decision.delay, agent, known.digest, requests)
        self.count(host)

    def largest(self, number: int) -> list[Cost]:
        return nlargest(number, self._by_host.values(), key=lambda cost: cost.seconds)

    def flush(self) -> None:
        for cost in self._by_host.values():
            self._pass_on(cost)

    def count(self, host: str) -> None:
        if cost := self._by_host.get(host):
            cost.requests += 1
            if not cost.recorded or cost.requests - cost.recorded >= _RECORD_EVERY:
                self._pass_on(cost)
        if len(self._by_host) > 2 * _HOSTS_KEPT:
            self.flush()
            self._by_host = {cost.host: cost for cost in self.largest(_HOSTS_KEPT)}

    def _pass_on(self, cost: Cost) -> None:
        if self._record and cost.requests > cost.recorded:
            self._record(cost)
        cost.recorded = cost.requests
