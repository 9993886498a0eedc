"""The log lines of a running crawl. One that drops a host ends with the setting to change."""

import logging
import math

from ..._admission.events import Listener
from ..._admission.owners import Host, Job, Trip
from ..._core.answers import Answer
from ..._core.backoff import Refusal, Setback
from ..._core.decision import Decision
from ..._core.refresh import OriginRefresh
from ..._core.text import describe
from ..._rfc.matcher import WILDCARD_LIMIT
from ..._runtime.clock import Clock
from ..._stores.protocol import Store, StoreError
from ..config import PREFIX
from .once import Once
from .output import Output, cause_of, logger, setting_for, shown


class Log(Listener):
    """Says what a user may want to act on, once for each subject."""

    def __init__(self, output: Output, clock: Clock) -> None:
        self._log = output.log
        self._clock = clock
        self._first = Once().is_first

    def answered(self, job: Job, answer: Answer, known: OriginRefresh) -> None:
        if not known.robots:
            return
        url = job.origin.robots_url
        if answer.problem and known.outage and known.outage.attempts == 1:
            message = "%s is unreachable (%s). Using the last good copy."
            self._log(logging.WARNING, message, url, answer.problem)
        if known.robots.truncated and self._first("cut", url):
            message = "%s is longer than 2 MiB. Only the lines before that limit are read."
            self._log(logging.WARNING, message, url)

    def holding(self, job: Job, known: OriginRefresh) -> None:
        assert known.outage
        refused = known.outage.refused
        self._log(
            logging.WARNING,
            "%s is unreachable (%s).%s Holding its requests for up to %g s while trying again"
            " (%sHOLD).",
            job.origin.robots_url,
            known.outage.problem,
            " Nothing listens there: is the port right, and the server running?" if refused else "",
            round(max(known.outage.hold_ends - self._clock.now(), 0), 1),
            PREFIX,
        )

    def settled(self, job: Job) -> None:
        known, url, held = job.result, job.origin.robots_url, job.hold_ends is not None
        if not isinstance(known, OriginRefresh):
            return
        if known.robots or not known.outage:
            if held:
                self._log(logging.INFO, "%s answers again.", url)
            return
        # An outage gets one warning, and none if it changes nothing.
        level = logging.INFO if held or not job.options.enforces else logging.WARNING
        if job.options.unreachable == "allow" or not job.options.enforces:
            message = "%s is unreachable (%s). Crawling on without its rules."
            self._log(level, message, url, known.outage.problem)
            return
        self._log(
            level,
            "%s is unreachable (%s). Dropping its requests until the next attempt in %.0f s,"
            " which is later than %sHOLD (%g) lets them wait. To crawl it without its rules: %s",
            *(url, known.outage.problem, known.until - self._clock.now(), PREFIX, job.hold),
            setting_for(job.cause.host.name, unreachable="allow"),
        )

    def judged(
        self, trip: Trip, decision: Decision, known: OriginRefresh | None, again: bool
    ) -> None:
        ruling, host = decision.ruling, trip.host
        asked = ruling.crawl_delay or 0
        if 0 < decision.delay < asked and host.options.enforces and self._first("clamp", host.name):
            message = "%s asks for a Crawl-delay of %g s. Keeping %g s (%sCLAMP_CRAWL_DELAY)."
            self._log(logging.WARNING, message, host.name, asked, decision.delay, PREFIX)
        if not ruling.reason or decision.override:
            return
        if logger.isEnabledFor(logging.DEBUG):
            verdict = ruling.verdict()
            what = "Forbidden" if decision.outcome == "forbidden" else "Would be forbidden"
            cause = cause_of(ruling.reason, verdict.rule, verdict.line)
            self._log(logging.DEBUG, "%s by robots.txt: <%s>: %s", what, shown(ruling.url), cause)
        if decision.outcome == "forbidden" and not ruling.grounds:
            self._explain_dropped_host(trip, decision)

    def _explain_dropped_host(self, trip: Trip, decision: Decision) -> None:
        host, reason, asked = trip.host, decision.ruling.reason, decision.ruling.crawl_delay or 0
        if reason == "crawl_delay" and self._first("slow", host.name):
            self._log(
                logging.WARNING,
                "%s asks for a Crawl-delay of %g s, more than %sMAX_CRAWL_DELAY (%g). Dropping"
                " its requests. %sCLAMP_CRAWL_DELAY crawls at that limit. To keep its delay: %s",
                *(host.name, asked, PREFIX, host.options.max_crawl_delay, PREFIX),
                setting_for(host.name, max_crawl_delay=min(math.ceil(asked), 10**9)),
            )
        elif reason == "too_complex" and self._first("complex", trip.origin.name):
            self._log(
                logging.WARNING,
                "%s is past the limit of %d wildcards for one agent. Dropping its requests."
                " To crawl it without its rules: %s",
                *(trip.origin.robots_url, WILDCARD_LIMIT, setting_for(host.name, obey_rules=False)),
            )

    def delay_changed(self, host: Host, before: float) -> None:
        self._log(logging.DEBUG, "Keeping a Crawl-delay of %g s for %s", host.delay, host.name)

    def refused(self, trip: Trip, refusal: Refusal, setback: Setback) -> None:
        host, options, asked = trip.host.name, trip.host.options, refusal.retry_after or 0
        if setback.dropping and asked > options.max_crawl_delay and not options.clamp_crawl_delay:
            self._log(
                logging.WARNING,
                "%s answers %d and asks for a pause of %.0f s, more than %sMAX_CRAWL_DELAY (%g)."
                " Dropping its requests until then. To wait: %s",
                *(host, refusal.status, setback.dropping, PREFIX, options.max_crawl_delay),
                setting_for(host, max_crawl_delay=math.ceil(min(asked, 10**9))),
            )
        elif setback.dropping:
            self._log(
                logging.WARNING,
                "%s has answered %d to everything for longer than %sHOLD (%g). Dropping its"
                " requests for %.0f s. To wait longer: %s",
                *(host, refusal.status, PREFIX, options.hold, setback.dropping),
                setting_for(host, hold=math.ceil(max(5 * options.hold, 600))),
            )
        elif setback.new_episode:
            self._log(
                logging.INFO,
                "%s answers %d. Pausing it for %.3g s%s, and then going slower (%sBACKOFF_CODES).",
                *(host, refusal.status, setback.pause, " (Retry-After)" if asked else "", PREFIX),
            )

    def store_failed(self, store: Store, error: Exception, first: bool) -> None:
        if first:
            is_ours = not isinstance(error, StoreError)
            self._log(
                logging.ERROR if is_ours else logging.WARNING,
                "Lost %s (%s). Until it is back, this process keeps robots.txt copies and each"
                " host's pace on its own.",
                *(store.name, describe(error) if is_ours else error),
                error=error if is_ours else None,
            )

    def store_is_back(self, store: Store) -> None:
        self._log(logging.INFO, "%s is back.", store.name[:1].upper() + store.name[1:])

    def crashed(self, url: str, error: Exception) -> None:
        message = "Error in scrapy_robots_rfc while serving %s. What waited for it fails."
        self._log(logging.ERROR, message, shown(url), error=error)
