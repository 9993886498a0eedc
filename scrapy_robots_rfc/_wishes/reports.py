"""The stats and log lines that only these features have."""

import logging
import math

from cachetools import LRUCache

from .._admission.events import Listener
from .._admission.owners import Job, Trip
from .._core.decision import Decision
from .._core.lifetime import DAY
from .._core.refresh import OriginRefresh
from .._crawl.config import PREFIX
from .._crawl.reporting.output import Output, about, cause_of, setting_for
from .._rfc.answers import Answer
from .._signals.hours import TooSlow
from .._signals.tdmrep import PATH
from .reservations import Reserved

_HOSTS_REMEMBERED = 100_000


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
    """Says once for each host why its hours drop it, and which setting would wait for it."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._said: LRUCache[int, bool] = LRUCache(_HOSTS_REMEMBERED)

    def judged(
        self, trip: Trip, decision: Decision, known: OriginRefresh | None, again: bool
    ) -> None:
        grounds, host = decision.ruling.grounds, trip.host.name
        if not isinstance(grounds, TooSlow) or decision.outcome != "forbidden":
            return
        if not self._said.get(hash(host)):
            self._said[hash(host)] = True
            self._output.log(
                logging.WARNING,
                "%s asks for a wait of %s with %s, more than %sMAX_CRAWL_DELAY (%g). Dropping its"
                " requests while that is so. To wait: %s",
                *(host, about(grounds.seconds), cause_of("", grounds.rule, grounds.line)),
                *(PREFIX, grounds.limit),
                setting_for(host, max_crawl_delay=math.ceil(min(max(grounds.seconds, DAY), 10**9))),
            )
