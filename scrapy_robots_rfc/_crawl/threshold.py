"""Ending a crawl that lost too much with a finish reason of its own."""

from scrapy.exceptions import CloseSpider

from .._admission.events import Listener
from .._admission.owners import Trip
from .._core.decision import Decision
from .._core.refresh import OriginRefresh
from .reporting.losses import OUTAGES, Losses


class Threshold(Listener):
    """Knows which share of the hosts was lost, since a lost host may have had one request only."""

    def __init__(self, share: float, losses: Losses) -> None:
        self._share = share
        self._losses = losses
        self._hosts: set[int] = set()
        self._lost: set[int] = set()

    def judged(
        self, trip: Trip, decision: Decision, known: OriginRefresh | None, again: bool
    ) -> None:
        self._hosts.add(key := hash(trip.host.name))
        if decision.outcome == "forbidden" and decision.ruling.reason in OUTAGES:
            self._lost.add(key)

    def exempted(self, trip: Trip) -> None:
        self._hosts.add(hash(trip.host.name))

    def spider_idle(self) -> None:
        """Scrapy takes this reason only if nothing else keeps the crawl going."""
        if max(self._losses.share, len(self._lost) / (len(self._hosts) or 1)) >= self._share:
            raise CloseSpider("robotstxt_blocked")
