"""The errors of a crawl that robots.txt left with nothing, or without one of its hosts."""

import logging
import math

from ..._admission.events import Listener
from ..._admission.owners import Trip
from ..._core.decision import Decision
from ..._core.lifetime import DAY
from ..._core.refresh import OriginRefresh
from .causes import Cause, Causes
from .output import Output, setting_for

OUTAGES = ("unreachable", "backoff")  # the reasons that are no rule of the site's

_HOSTS_SHOWN = 3


class Losses(Listener):
    """What was dropped, and whether that is an error."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self.causes = Causes()
        self._outages = Causes()
        self._longest_delay = 0.0
        self._for_robots_txt = 0  # a spider's own requests for it always pass, and prove nothing

    @property
    def share(self) -> float:
        """The share of the crawl's requests that were dropped."""
        outcomes = ("allowed", "exempt", "overridden", "would_forbid")
        passed = max(sum(map(self._output.total, outcomes)) - self._for_robots_txt, 0)
        # Links are counted before the duplicate filter, and may all be crawled from elsewhere.
        dropped = self.causes.total - self._output.total("forbidden/reason/nofollow")
        return dropped / (dropped + passed) if dropped else 0.0

    def judged(
        self, trip: Trip, decision: Decision, known: OriginRefresh | None, again: bool
    ) -> None:
        if decision.outcome == "forbidden":
            self.causes.add(trip, decision, known)
            if decision.ruling.reason in OUTAGES:
                self._outages.add(trip, decision, known)
            elif decision.ruling.reason == "crawl_delay":
                # Visiting hours come round within a day.
                asked = DAY if decision.ruling.grounds else decision.ruling.crawl_delay or 0
                self._longest_delay = max(self._longest_delay, asked)
        elif trip.url.endswith("/robots.txt") and not again:
            self._for_robots_txt += 1

    def closing(self) -> None:
        """Log before `spider_closed`, at which Scrapy stops counting `log_count/ERROR`."""
        everything = self.share == 1
        if everything:
            [(cause, _)] = self.causes.top(1)
            message = "Every request was forbidden by robots.txt, most of them on %s: %s. %s"
            self._output.log(logging.ERROR, message, cause.host, cause.text, self._way_out(cause))
        outages = self._outages.top(_HOSTS_SHOWN + 1)
        if outages and not (everything and outages == self.causes.top(1)):
            rows = [f"{count} on {cause.host}: {cause.text}" for cause, count in outages]
            self._output.log(
                logging.ERROR,
                "Lost %d request(s) to outages: %s. %s",
                self._outages.total,
                "; ".join(rows[:_HOSTS_SHOWN] + ["and more"] * (len(rows) > _HOSTS_SHOWN)),
                self._way_out(outages[0][0]),
            )

    def _way_out(self, cause: Cause) -> str:
        host = cause.host
        if cause.reason == "unreachable":
            return "To crawl it without its rules: " + setting_for(host, unreachable="allow")
        if cause.reason == "backoff":
            return "To leave its refusals to Scrapy: " + setting_for(host, backoff_codes=[])
        if cause.reason == "purpose":
            return "If you have the site's leave: " + setting_for(host, purpose=[])
        if cause.reason == "crawl_delay":
            limit = min(math.ceil(self._longest_delay), 10**9)
            return "To keep its delay: " + setting_for(host, max_crawl_delay=limit)
        return "If you have the site's leave: " + setting_for(host, obey_rules=False)
