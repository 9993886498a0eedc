"""Saying why a request was dropped under `scrapy check`, which has the log switched off."""

import os
import sys

from ..._admission.events import Listener
from ..._admission.owners import Trip
from ..._core.decision import Decision
from ..._core.refresh import OriginRefresh
from .causes import cause_for
from .output import shown


class Contracts(Listener):
    """Names the cause beside Scrapy's own report, which fails the contract and gives none."""

    @staticmethod
    def are_checked() -> bool:
        return bool(os.environ.get("SCRAPY_CHECK"))

    def judged(
        self, trip: Trip, decision: Decision, known: OriginRefresh | None, again: bool
    ) -> None:
        if decision.outcome == "forbidden":
            cause = cause_for(trip, decision, known).text
            print(f"Forbidden by robots.txt: <{shown(trip.url)}>: {cause}", file=sys.stderr)
