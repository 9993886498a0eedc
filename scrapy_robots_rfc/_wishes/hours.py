"""Keeping a request within the visiting hours of its robots.txt."""

from dataclasses import replace

from .._admission.owners import Trip
from .._admission.turns import Turns
from .._core.decision import Decision, refuse
from .._core.refresh import OriginRefresh
from .._rfc.internal import group_of
from .._runtime.clock import Clock
from .readings import Readings


class HoursCheck:
    """Turns the hours into a time to leave, a delay, and a time to judge the request again."""

    def __init__(self, clock: Clock, readings: Readings, turns: Turns) -> None:
        self._clock = clock
        self._readings = readings
        self._turns = turns

    async def __call__(self, trip: Trip, decision: Decision, known: OriginRefresh) -> Decision:
        options, ruling = trip.host.options, decision.ruling
        trip.not_before = trip.not_after = 0.0
        # A replay visits nobody, so its result must not depend on the time of day.
        if not (options.obey_visit_time and known.robots and ruling.policy) or known.replayed:
            return decision
        if decision.outcome not in ("allowed", "overridden"):
            return decision
        hours = await self._readings.hours(known.robots, ruling.policy)
        now, most, delay = self._clock.utc(), options.max_crawl_delay, 0.0
        if hours:
            if not options.clamp_crawl_delay:
                too_slow = hours.too_slow(now, most, options.obey_crawl_delay)
                if too_slow:
                    return refuse(options, replace(ruling, reason="crawl_delay", grounds=too_slow))
            wait, rate = hours.next_visit(now)
            if wait > most:  # clamped, as a delay above the maximum is
                delay, opens, ends = most, 0.0, now + wait - most
            else:
                delay, opens, ends = options.delay_for(rate), now + wait, hours.next_change(now)
            if options.enforces:
                trip.not_before, trip.not_after = opens if wait else 0.0, ends
                if trip.not_before:  # a copy may outlast its age by a delay, but not by a night
                    trip.next_after_copy = None
        # Beside the origin's Crawl-delay, and with the delay as its digest, so that it can fall.
        asker = f"{trip.origin.name} {group_of(ruling.policy)}"
        self._turns.learn(trip.host, asker, str(delay), delay)
        return decision
