"""A request enters the downloader, and leaves it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn
from weakref import WeakSet

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http.request import NO_CALLBACK
from twisted.internet.defer import CancelledError

from .._admission.errors import Closing, Forbidden, HandBack, InternalError, Interruption
from .._admission.events import Listener
from .._admission.owners import Sender, Trip
from .._admission.trips import Trips
from .._rfc.origins import Origin
from . import handback
from .forbidden import RobotsForbidden, request_forbidden
from .hops import HOP
from .requests import OPT_OUT
from .stacks import relays

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


class Arrivals:
    """Begins each request's trip, and says in Scrapy's terms why one goes no further."""

    def __init__(self, crawler: Crawler, trips: Trips, listener: Listener) -> None:
        self._signals = crawler.signals
        self._trips = trips
        self._listener = listener
        self._handed_back: WeakSet[Request] = WeakSet()
        self.just_popped: Request | None = None  # by our queue, which sets this

    def begin(self, request: Request, origin: Origin) -> Trip:
        hop = request.meta.get(HOP)
        if hop:
            sender = Sender.JOB
        elif request is self.just_popped:
            sender, self.just_popped = Sender.OUR_QUEUE, None
        # Media requests say that they are direct. Any other shows it by coming back at close.
        elif request.callback is NO_CALLBACK or request in self._handed_back:
            sender = Sender.DIRECT
        else:
            sender = Sender.SCHEDULER
        exemption = OPT_OUT if request.meta.get(OPT_OUT) else None
        job = hop.job if hop else None
        trip = self._trips.begin(
            request, request.url, origin, sender, request.priority, exemption, job
        )
        if relays.SITE in request.meta:
            relays.continue_as(trip)
        if handback.unmark(request):
            trip.handed_back_before = True
        return trip

    def twin_of(self, request: Request) -> Request:
        twin = request.copy()
        if self.just_popped is request:
            self.just_popped = twin
        return twin

    def turn_back(self, trip: Trip, error: Exception) -> Request:
        """Return the request if the scheduler is to have it, or raise what its errback gets."""
        request: Request = trip.request
        if isinstance(error, Forbidden):
            self._forbid(request, error)
        if trip.outcome:
            self._listener.withdrawn(trip)
            trip.outcome = None
        if not isinstance(error, (Closing, HandBack)) or trip.job:
            self.fail(trip, error)
        if trip.sender in (Sender.DIRECT, Sender.QUESTION):
            self._listener.abandoned(trip)
            raise handback.Abandoned from None
        if isinstance(error, Closing):
            self._handed_back.add(request)
        return handback.mark(request)

    def fail(self, trip: Trip, error: Exception) -> NoReturn:
        """Raise an error that was meant. Report any other as a fault of ours."""
        if isinstance(error, (Interruption, IgnoreRequest, CancelledError)):
            raise error
        self._listener.crashed(trip.url, error)
        raise InternalError("an error in scrapy_robots_rfc: see the log") from error

    def _forbid(self, request: Request, forbidden: Forbidden) -> NoReturn:
        ruling = forbidden.decision.ruling
        verdict = ruling.verdict()
        error = RobotsForbidden(ruling.reason or "", ruling.agent, verdict.rule, verdict.line)
        error.__cause__ = forbidden.cause
        self._signals.send_catch_log(request_forbidden, request=request, error=error)
        raise error from forbidden.cause
