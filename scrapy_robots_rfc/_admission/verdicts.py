"""Giving a request its verdict.

A verdict goes into the audit log at once, before the request can leave, and is withdrawn there if
another replaces it. Everything else counts only the last one, when the trip ends (under_way.py).
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from .._core.decision import Decision, Grounds, Outcome, decide
from .._core.errors import ApiError
from .._fetch.files import RobotsFiles
from .._optouts.sources import Said
from .._pacing.hosts import REFRESHED_PAGE
from .events import Events
from .forbidden import RobotsForbidden, request_forbidden
from .identity import Identity
from .next_run import NextRun
from .rulings import EXEMPT, Ruling
from .trips import RobotsCopy, Trip
from .waiting import WaitingTrips

if TYPE_CHECKING:
    from scrapy.signalmanager import SignalManager


class Findings(NamedTuple):
    """What the rules and the checks so far have found. The fields are those of `Ruling`."""

    decision: Decision
    said: Said = ()
    not_after: float = 0.0


# A further reason to drop or delay a request, asked after the rules. It returns the findings that
# it was given, or stricter ones. Only a crawl runs these, and `scrapy robots check` does not.
Check = Callable[[Trip, Findings, RobotsCopy], Awaitable[Findings]]


class Verdicts:
    """Owns each trip's `Ruling`."""

    def __init__(
        self,
        signals: SignalManager,
        robots: RobotsFiles,
        identity: Identity,
        waiting: WaitingTrips,
        checks: Sequence[Check],
        drop_made_up: Callable[[Trip, Said], bool] | None,
        next_run: NextRun | None,
        events: Events,
    ) -> None:
        """`drop_made_up` is that of the files with opt-outs, if the crawl reads any."""
        self._signals = signals
        self._robots = robots
        self._identity = identity
        self._waiting = waiting
        self._checks = checks
        self._drop_made_up = drop_made_up
        self._next_run = next_run
        self._events = events
        self._is_heard = events.has_listener("judged")  # a crawl without an audit log saves a call

    async def judge(self, trip: Trip, again: bool) -> None:
        """Get the origin's copy, and decide. Raise `RobotsForbidden` if the request is dropped.

        `again` says that an earlier verdict has expired. The request is then past HTTPCACHE and
        bound for the site, so a copy that is good only for an offline replay will not do.
        """
        if trip.exemption:
            self._give(trip, EXEMPT, None)
            return
        robots = self._robots
        host = trip.host
        if not trip.agent:
            identity = self._identity
            trip.agent = (
                identity.agent(trip.request) if trip.request.headers else identity.usual_agent
            )
        pauses_before = None  # set if it waits for the copy
        if (copy := robots.cache.current(trip.origin, trip.agent, again)) is None:
            if again and trip.origin.name not in robots.fetches:
                trip.line_up_as(REFRESHED_PAGE)
            pauses_before = self._waiting.pause.waited_out
            copy = await self._waiting.for_copy(robots, trip, again)
        if copy.prepared_for != trip.tokens:
            await robots.prepare(trip.origin, copy, trip.tokens)
        decision = decide(host.options, copy.file, trip.tokens, trip.url)
        if decision.policy and (decision.delay or host.delay):
            host.learn_delay(f"{trip.origin.name} {trip.agent}", copy.digest, decision.delay)
        said: Said = ()
        not_after = 0.0
        for check in self._checks:
            decision, said, not_after = await check(trip, Findings(decision, said, not_after), copy)
            newer = robots.cache.current(trip.origin, trip.agent)
            if newer and newer.digest != copy.digest:
                await self.judge(trip, again)  # the file changed while the check waited
                return
        # After a pause of the engine, or a wait for visiting hours, an expired copy will not do.
        has_grace = pauses_before == self._waiting.pause.waited_out and not trip.not_before
        basis = copy.provenance
        ruling = Ruling(
            decision.outcome,
            decision.override,
            decision,
            copy.file,
            basis,
            copy.outage._replace(error=None) if copy.outage and copy.file is None else None,
            said,
            -inf if copy.replayed else copy.until if host.options.enforces else inf,
            not_after,
            host.sent if has_grace and not copy.replayed else None,
            bool(said or (basis and (basis.is_denial or basis.is_made_up))),
        )
        self._give(trip, ruling, copy)

    def give_by_rules(self, trip: Trip, decision: Decision, copy: RobotsCopy) -> None:
        """Give a verdict that the caller has taken from a copy. Raise as `judge` does."""
        self._give(trip, Ruling(decision.outcome, decision.override, decision), copy)

    def forbid(self, trip: Trip, reason: str, grounds: Grounds) -> None:
        """Drop a request for what a response says, unless its host is only reported on."""
        before = trip.ruling.decision or Decision(trip.url, trip.tokens)
        self._overrule(trip, before.as_forbidden(trip.host.options, reason, grounds))

    def forbid_for_backoff(self, trip: Trip) -> None:
        """Drop a request whose host is given up."""
        self._overrule(trip, Decision(trip.url, trip.tokens, None, "forbidden", "backoff"))

    def note(self, trip: Trip, said: Said) -> None:
        """Add what a response says to the grounds of its verdict."""
        trip.ruling = trip.ruling._replace(said=trip.ruling.said + said)

    def withdraw(self, trip: Trip) -> None:
        """Take back the verdict of a request that goes no further, unless it was against it."""
        ruling = trip.ruling
        if ruling.outcome in ("allowed", "exempt", "overridden"):
            self._events.withdrawn(trip, ruling)
            trip.ruling = ruling._replace(outcome=None, override=None)

    def doubt(self, trip: Trip) -> None:
        """Let a tentative verdict expire if the request's route or login may open a file to us."""
        basis = trip.ruling.provenance
        has_stub = self._drop_made_up and self._drop_made_up(trip, trip.ruling.said)
        if (basis and self._robots.is_in_doubt(trip, basis)) or has_stub:
            trip.ruling = trip.ruling._replace(until=-inf, grace=None)

    def end_grace(self, trip: Trip) -> None:
        """Have a request that waits on be judged again, once its copy has expired."""
        trip.ruling = trip.ruling._replace(grace=None)

    def hand_on(self, trip: Trip) -> None:
        """Leave the counting of a verdict to another request, which fetches the page instead."""
        trip.ruling = trip.ruling._replace(outcome=None, override=None, is_handed_on=True)

    def take_over(self, trip: Trip, outcome: Outcome | None, override: str | None) -> None:
        """Give a request the outcome that was handed on to it, which the audit log has already."""
        trip.ruling = Ruling(outcome, override)

    def carry_over(self, ended: Trip, final: Trip) -> None:
        """Let what a response says count in the verdict on the URL that it finally came from."""
        final.ruling = Ruling(said=tuple(one for one in ended.ruling.said if one.in_response))

    def _overrule(self, trip: Trip, decision: Decision) -> None:
        ruling = trip.ruling._replace(outcome=decision.outcome, override=None, decision=decision)
        self._give(trip, ruling, None)

    def _give(self, trip: Trip, ruling: Ruling, copy: RobotsCopy | None) -> None:
        earlier = trip.ruling
        trip.ruling = ruling
        # The log has this already if the outcome was taken over, or if it cannot be withdrawn.
        is_on_record = earlier.outcome == ruling.outcome and not (
            earlier.decision and earlier.decision.passes
        )
        if self._is_heard and not is_on_record:
            if earlier.outcome:
                self._events.withdrawn(trip, earlier)
            self._events.judged(trip, ruling, copy)
        if ruling.outcome == "forbidden":
            assert ruling.decision
            self._drop(trip, ruling.decision, copy)

    def _drop(self, trip: Trip, decision: Decision, copy: RobotsCopy | None) -> None:
        verdict = decision.verdict()
        reason = decision.reason or ""
        error = RobotsForbidden(
            reason, decision.agent, verdict.rule, verdict.line, decision.rule_of
        )
        outage = copy.outage if copy and reason == "unreachable" else None
        error.__cause__ = outage.error if outage else None
        if self._next_run:
            self._next_run.dropped(trip, reason, outage)
        self._signals.send_catch_log(request_forbidden, request=trip.request, error=error)
        if outage and outage.is_permanent:  # the API's own middlewares act on its error
            raise ApiError from outage.error
        raise error from error.__cause__
