"""The stats and log lines that only these features have."""

import logging
import math
import time

from .._admission.events import Listener
from .._admission.owners import Job, Trip
from .._core.answers import Answer
from .._core.decision import Decision
from .._core.lifetime import DAY
from .._core.refresh import OriginRefresh
from .._crawl.config import PREFIX
from .._crawl.reporting.once import Once
from .._crawl.reporting.output import Output, about, cause_of, setting_for
from .._usage.hours import TooSlow
from .._usage.tdmrep import PATH
from .reservations import Reserved


class TdmRepReport(Listener):
    """Hears the jobs for tdmrep.json, which the stats of robots.txt must not count."""

    def __init__(self, output: Output, others: Listener) -> None:
        self._output = output
        self._others = others

    def answered(self, job: Job, answer: Answer, known: OriginRefresh) -> None:
        if answer.source == "site":
            self._output.count("tdmrep/request_count")
        if not answer.problem and isinstance(known, Reserved) and known.file.problem:
            self._output.count("tdmrep/unreadable")
            message = "%s says nothing, because %s."
            self._output.log(logging.INFO, message, job.origin.name + PATH, known.file.problem)

    def settled(self, job: Job) -> None:
        known = job.result
        if isinstance(known, OriginRefresh) and known.outage and not known.robots:
            self._output.count("tdmrep/unreachable")
            message = "%s is unreachable (%s). Crawling on without it until the next attempt."
            self._output.log(logging.WARNING, message, job.origin.name + PATH, known.outage.problem)

    def crashed(self, url: str, error: Exception) -> None:
        self._others.crashed(url, error)


class HoursReport(Listener):
    """Says once that a host's hours make it wait, or that they drop it and how to wait."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._first = Once().is_first

    def judged(
        self, trip: Trip, decision: Decision, known: OriginRefresh | None, again: bool
    ) -> None:
        grounds, host = decision.ruling.grounds, trip.host.name
        if trip.not_before and self._first(host, round(trip.not_before)):
            opens = time.strftime("%H:%M", time.gmtime(round(trip.not_before)))
            message = "%s asks for no visits until %s UTC. Its requests wait (%sOBEY_VISIT_TIME)."
            self._output.log(logging.INFO, message, host, opens, PREFIX)
        if isinstance(grounds, TooSlow) and decision.outcome == "forbidden" and self._first(host):
            self._output.log(
                logging.WARNING,
                "%s asks for a wait of %s with %s, more than %sMAX_CRAWL_DELAY (%g). Dropping its"
                " requests while that is so. To wait: %s",
                *(host, about(grounds.seconds), cause_of("", grounds.rule, grounds.line)),
                *(PREFIX, grounds.limit),
                setting_for(host, max_crawl_delay=math.ceil(min(max(grounds.seconds, DAY), 10**9))),
            )
