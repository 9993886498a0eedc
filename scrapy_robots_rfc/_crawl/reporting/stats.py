"""The stats under `robotstxt/`."""

from ..._admission.events import Listener
from ..._admission.intake import Intake
from ..._admission.owners import Host, Job, Sender, Trip
from ..._core.answers import Answer
from ..._core.backoff import Refusal, Setback
from ..._core.decision import Decision
from ..._core.refresh import OriginRefresh
from ..._stores.protocol import Store
from .once import Once
from .output import Output

_HOSTS_NAMED = 100


class Stats(Listener):
    """Counts each event."""

    def __init__(self, output: Output, intake: Intake) -> None:
        self._output = output
        self._count = output.count
        self._intake = intake
        self._named: set[str] = set()
        self._delayed = Once()

    def answered(self, job: Job, answer: Answer, known: OriginRefresh) -> None:
        if answer.source != "site":
            return
        self._count("request_count")
        if answer.status is not None:
            self._count("response_count")
            self._count(f"response_status_count/{answer.status}")
        elif answer.error:
            self._count(f"exception_count/{type(answer.error)}")

    def settled(self, job: Job) -> None:
        if job.hold_ends is not None:
            outside = job.served - (job.cause.sender is Sender.QUESTION)
            self._count("held", outside + self._intake.backlog(job.cause.host.name, job.origin))

    def judged(
        self, trip: Trip, decision: Decision, known: OriginRefresh | None, again: bool
    ) -> None:
        if again and decision.outcome == "would_forbid":
            return  # it was not withdrawn
        self._count(decision.outcome)
        if decision.override:
            self._count(f"overridden/{decision.override}")
        elif reason := decision.ruling.reason:
            host = trip.origin.host
            if len(self._named) < _HOSTS_NAMED:
                self._named.add(host)
            self._count(f"{decision.outcome}/reason/{reason}")
            self._count(f"{decision.outcome}/host/{host if host in self._named else 'other'}")

    def exempted(self, trip: Trip) -> None:
        self._count("exempt")

    def withdrawn(self, trip: Trip) -> None:
        if trip.outcome in ("allowed", "exempt", "overridden"):
            self._count(trip.outcome, -1)
        if trip.override:
            self._count(f"overridden/{trip.override}", -1)

    def abandoned(self, trip: Trip) -> None:
        self._count("abandoned")

    def delay_changed(self, host: Host, before: float) -> None:
        if host.delay:
            self._output.count_most("crawl_delay/max", host.delay)
            if self._delayed.is_first(host.name):
                self._count("crawl_delay/hosts")

    def refused(self, trip: Trip, refusal: Refusal, setback: Setback) -> None:
        self._count("backoff/refusals")
        if setback.pause:
            self._output.count_most("backoff/max_pause", round(setback.pause, 3))
        if setback.new_episode:
            self._count("backoff/episodes")
        if setback.dropping:
            self._count("backoff/hosts_given_up")

    def retried_free(self, trip: Trip) -> None:
        self._count("backoff/free_retries")

    def store_failed(self, store: Store, error: Exception, first: bool) -> None:
        self._count(f"{store.kind}/errors")

    def crashed(self, url: str, error: Exception) -> None:
        self._count("internal_errors")
