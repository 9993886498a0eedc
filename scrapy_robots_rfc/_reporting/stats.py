"""The stats under `robotstxt/`. docs/reference.md must list each one, as a test checks."""

from collections import Counter
from collections.abc import Callable

from scrapy.statscollectors import StatsCollector

from .._admission.events import Listener
from .._admission.forbidden import RobotsForbidden
from .._admission.rulings import Ruling
from .._admission.trips import RobotsCopy, Sender, Trip
from .._backoff.blame import Blame, Failure
from .._backoff.pauses import Setback
from .._core.answers import Answer
from .._core.decision import Decision
from .._core.once import Once
from .._fetch.records import Fetch
from .._pacing.hosts import Host
from .._rfc.origins import Origin
from .._stacks.base import LoadTerms
from .._stores.protocol import Store

_HOSTS_NAMED = 100


class Stats(Listener):
    """Counts each event. To add a stat, override an event of `Listener` and call `count`."""

    def __init__(self, collector: StatsCollector, backlog: Callable[[str, Origin], int]) -> None:
        """`backlog` counts the requests of a host's origin that wait in our queue."""
        self._collector = collector
        self._add = collector.inc_value
        self._backlog = backlog
        # This run's own counts. A collector may keep nothing, or add up several runs and workers.
        self.totals: Counter[str] = Counter()
        self.passed_for_robots_txt = 0  # a spider's own requests for that file, which always pass
        self._named_hosts: set[str] = set()
        self._delayed_hosts = Once()
        self._denying_hosts = Once()

    def count(self, key: str, by: int = 1) -> None:
        self.totals[key] += by
        self._add("robotstxt/" + key, by)

    def keep_largest(self, key: str, value: float) -> None:
        self._collector.max_value("robotstxt/" + key, value)

    def answered(self, fetch: Fetch, answer: Answer, copy: RobotsCopy) -> None:
        if answer.is_denial and self._denying_hosts.is_first(fetch.origin.host):
            self.count("denied_hosts")
        if answer.source != "site":
            return
        self.count("request_count")
        if answer.status is not None:
            self.count("response_count")
            self.count(f"response_status_count/{answer.status}")
        elif answer.error:
            self.count(f"exception_count/{type(answer.error)}")

    def settled(self, fetch: Fetch) -> None:
        if fetch.hold_ends is not None:
            cause = fetch.cause
            is_lookup = isinstance(cause, Trip) and cause.sender is Sender.LOOKUP
            in_queue = self._backlog(cause.host.name, fetch.origin)
            self.count("held", fetch.most_waiters - is_lookup + in_queue)

    def counted(self, trip: Trip, ruling: Ruling) -> None:
        assert ruling.outcome
        self.count(ruling.outcome)
        if ruling.override:
            self.count(f"overridden/{ruling.override}")
        if trip.url.endswith("/robots.txt") and ruling.outcome not in ("forbidden", "exempt"):
            self.passed_for_robots_txt += 1

    def blocked(self, trip: Trip, decision: Decision) -> None:
        outcome = decision.outcome
        host = trip.origin.host
        if len(self._named_hosts) < _HOSTS_NAMED:
            self._named_hosts.add(host)
        self.count(f"{outcome}/reason/{decision.reason}")
        self.count(f"{outcome}/host/{host if host in self._named_hosts else 'other'}")
        if name := decision.rule_of:
            self.count(f"{outcome}/rule_of/{name}")

    def kept(self, trip: Trip) -> None:
        self.count("kept")

    def noindex(self, trip: Trip) -> None:
        self.count("noindex")

    def abandoned(self, trip: Trip) -> None:
        self.count("abandoned")

    def delay_changed(self, host: Host) -> None:
        if host.delay:
            self.keep_largest("crawl_delay/max", host.delay)
            if self._delayed_hosts.is_first(host.name):
                self.count("crawl_delay/hosts")

    def not_paced(self, trip: Trip) -> None:
        self.delay_changed(trip.host)  # another crawler of this process may have learnt the delay
        if self._delayed_hosts.is_first(trip.host.name, "not paced"):
            self.count("crawl_delay/hosts", -1)
            self.count("crawl_delay/hosts_not_paced")

    def load_passed(self, trip: Trip) -> None:
        self.count("browser/passed")

    def load_aborted(
        self, trip: Trip, page_url: str, error: RobotsForbidden, is_document: bool, terms: LoadTerms
    ) -> None:
        self.count("browser/aborted")

    def failed(self, trip: Trip, failure: Failure) -> None:
        self.count("backoff/refusals")

    def paused(self, trip: Trip, failure: Failure, setback: Setback) -> None:
        if setback.pause:
            self.keep_largest("backoff/max_pause", round(setback.pause, 3))
        if setback.is_new_episode:
            self.count("backoff/episodes")
        if setback.dropping:
            self.count("backoff/hosts_given_up")

    def blamed(self, trip: Trip, blame: Blame, is_retried: bool) -> None:
        if blame is Blame.HOST:
            self.count("backoff/free_retries")

    def canary_sent(self, trip: Trip) -> None:
        self.count("backoff/canaries")

    def challenged(self, trip: Trip) -> None:
        self.count("challenges")

    def store_failed(self, store: Store, error: Exception, first: bool) -> None:
        self.count(f"{store.kind}/errors")

    def crashed(self, url: str, error: Exception) -> None:
        self.count("internal_errors")
