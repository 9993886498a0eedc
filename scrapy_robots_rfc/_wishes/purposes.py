"""Refusing a request before it is sent, for what the crawl is for."""

from dataclasses import replace
from functools import partial

from .._admission.errors import GivenUp
from .._admission.owners import Trip
from .._core.decision import Decision, refuse
from .._core.refresh import OriginRefresh
from .._rfc.internal import statement_for
from .._rfc.rulings import Ruling
from .._usage.opt_outs import PURPOSE, OptOut, first_opt_out, is_robots_txt
from .readings import Readings
from .reservations import Reservations


class PurposeCheck:
    """Asks robots.txt, and then tdmrep.json, about each purpose of a request's host."""

    def __init__(self, readings: Readings, reservations: Reservations) -> None:
        self._readings = readings
        self._reservations = reservations

    async def __call__(self, trip: Trip, decision: Decision, known: OriginRefresh) -> Decision:
        options, ruling = trip.host.options, decision.ruling
        if not options.purpose or decision.outcome not in ("allowed", "overridden"):
            return decision
        try:
            refusal = await self.refusal(trip, ruling, known, options.purpose)
        except GivenUp:
            return Decision(Ruling(trip.url, trip.tokens, None, "backoff"), "forbidden")
        if refusal is None:
            return decision
        return refuse(options, replace(ruling, reason=PURPOSE, grounds=refusal), decision.delay)

    async def refusal(
        self, trip: Trip, ruling: Ruling, known: OriginRefresh, purposes: tuple[str, ...]
    ) -> OptOut | None:
        if is_robots_txt(ruling.url):
            return None
        if policy := ruling.policy:
            await self._readings.prepare_purposes(trip, known, policy, purposes)
            if refusal := first_opt_out(purposes, partial(statement_for, policy, url=ruling.url)):
                return refusal
        if file := await self._reservations.file_for(trip, known, purposes):
            return first_opt_out(purposes, partial(file.statement, url=ruling.url))
        return None
