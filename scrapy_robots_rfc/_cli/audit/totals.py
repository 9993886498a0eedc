"""The sums of audit logs, which the tables, the JSON and the overview page all show."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from sys import intern
from typing import NamedTuple

from ..._reporting.tally import Cause, Tally
from .changes import CausingChange, FileChanges
from .events import UNDATED, Answered, Delayed, Event, Judged, Paused, Started
from .pauses import Throttled

HOUR = 3600
_NO_SPIDER = "(unnamed)"  # as in the later parts of a rotated log, which have no `run` record


class Loss(NamedTuple):
    """The key by which the requests that a site forbids are counted."""

    effect: str  # "disallow", "would_disallow" or "overridden"
    cause: Cause
    origin: str
    spider: str
    hour: int  # as a Unix time
    blame: CausingChange | None


class AddedTime(NamedTuple):
    """The time that a host's Crawl-delay would add to a crawl in report mode, if it were obeyed."""

    seconds: float = 0.0
    requests: int = 0
    delay: float = 0.0


class EnforcingCost(NamedTuple):
    """What enforcing would cost one run. These are the fields that `--json` prints."""

    run: str
    spider: str | None
    would_disallow: int
    seconds: float


class Totals:
    """Counts every event once. With `changes`, it also says which requests those have cost."""

    def __init__(
        self,
        others: Iterable[tuple[int, Event]],
        requests: Iterable[tuple[int, Judged]],
        changes: FileChanges | None = None,
    ) -> None:
        self.spiders: dict[str, str | None] = {}  # by run
        self.hours: set[int] = set()  # in which there is any record
        self.answers = 0
        self.modes: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by host and run
        self.verdicts: Tally[tuple[str, str]] = Tally()  # by host and verdict
        self.losses: Tally[Loss] = Tally()
        self.pauses: defaultdict[str, list[Paused]] = defaultdict(list)  # by host
        self._causes: dict[Cause, Cause] = {}  # one object for each, since every hour repeats them
        self._would_drop: Counter[str] = Counter()  # by run
        self._waits: dict[tuple[str, str], AddedTime] = {}  # by run and host
        for _, event in others:
            self._note_hour(event.time)
            if isinstance(event, Started):
                self.spiders[event.run] = event.spider
            elif isinstance(event, Answered):
                self.answers += 1
            elif isinstance(event, Paused):
                self.pauses[event.host].append(event)
            elif isinstance(event, Delayed):
                # A run's records for a host are running totals, so the largest counts.
                wait = AddedTime(
                    round(event.requests * event.delay, 3), event.requests, event.delay
                )
                key = event.run, event.host
                self._waits[key] = max(wait, self._waits.get(key, wait))
        for place, request in requests:
            self._count(request, changes.blame(place, request) if changes else None)
        hosts = (Throttled.of(host, records) for host, records in self.pauses.items())
        self.throttled = sorted(hosts, key=lambda one: -one.seconds)

    def spider_of(self, run: str) -> str:
        return self.spiders.get(run) or _NO_SPIDER

    def _note_hour(self, time: float) -> int:
        hour = int(time // HOUR * HOUR)
        if time != UNDATED:
            self.hours.add(hour)
        return hour

    def _count(self, request: Judged, blame: CausingChange | None) -> None:
        hour = self._note_hour(request.time)
        if request.weight > 0:
            mode = "report" if request.is_reported else "enforce"
            self.modes[request.origin.host][intern(request.run)] = mode
        self.verdicts.add((request.origin.host, request.verdict), request.weight)
        if request.effect and request.cause:
            spider = self.spider_of(request.run)
            cause = self._causes.setdefault(request.cause, request.cause)
            loss = Loss(
                intern(request.effect), cause, intern(request.origin.name), spider, hour, blame
            )
            self.losses.add(loss, request.weight)
        if request.effect == "would_disallow":
            self._would_drop[request.run] += request.weight

    def waits(self) -> dict[str, AddedTime]:
        """Return each host's wait over all runs, the longest first."""
        sums: dict[str, AddedTime] = {}
        for (_, host), wait in self._waits.items():
            seconds, requests, delay = sums.get(host, AddedTime())
            seconds = round(seconds + wait.seconds, 3)
            sums[host] = AddedTime(seconds, requests + wait.requests, max(delay, wait.delay))
        return dict(sorted(sums.items(), key=lambda item: item[1], reverse=True))

    def previews(self) -> list[EnforcingCost]:
        """Hosts wait side by side, so a run takes as long as its slowest."""
        slowest = dict.fromkeys(self._would_drop, 0.0)
        for (run, _), wait in self._waits.items():
            slowest[run] = max(slowest.get(run, 0.0), wait.seconds)
        runs = (
            EnforcingCost(run, self.spiders.get(run), self._would_drop[run], seconds)
            for run, seconds in slowest.items()
        )
        return sorted(runs, key=lambda one: (one.seconds, one.would_disallow), reverse=True)
