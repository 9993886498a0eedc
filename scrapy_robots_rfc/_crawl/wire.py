"""A request on the network, from the last look at it until its response or failure."""

from functools import partial
from weakref import WeakSet

from scrapy import Request
from scrapy.exceptions import DownloadTimeoutError, IgnoreRequest
from scrapy.http import Headers, Response

from .._admission.admission import Admission
from .._admission.events import Listener
from .._admission.fetches import Fetches, TimedOut
from .._admission.owners import Trip
from .._admission.trips import Trips
from .._scrapy.downloader import Download
from .._scrapy.handlers import Handlers
from .arrivals import Arrivals
from .hops import HOP
from .refusals import Refusals
from .stacks.page_loads import PageLoads
from .stacks.rewrites import Rewrites
from .travel import Travel

# A handler's own time-out cleans up best, so it gets the first chance.
_TIMEOUT_LAG = 0.25


class Wire:
    """Sends what has been cleared, and tells the host's pace how it went."""

    def __init__(
        self,
        handlers: Handlers,
        travel: Travel,
        rewrites: Rewrites,
        page_loads: PageLoads | None,
        admission: Admission,
        trips: Trips,
        fetches: Fetches,
        arrivals: Arrivals,
        refusals: Refusals,
        listener: Listener,
    ) -> None:
        self._handlers = handlers
        self._travel = travel
        self._rewrites = rewrites
        self._page_loads = page_loads
        self._admission = admission
        self._trips = trips
        self._fetches = fetches
        self._arrivals = arrivals
        self._refusals = refusals
        self._listener = listener
        self._cancelled: WeakSet[Request] = WeakSet()

    def forget(self, trip: Trip, result: object = None) -> None:
        """Note that a request has come out of the downloader."""
        self._refusals.settle(trip.request, result)
        if not trip.has_left:  # if it was cancelled, its slot may have just let it go
            self._cancelled.add(trip.request)

    async def download(self, trip: Trip | None, send: Download, request: Request) -> Response:
        if trip is None:
            if request in self._cancelled:
                raise IgnoreRequest("Not sent: the download was cancelled")
            return await send(request)
        if trip.job:
            return await self._download_robots(trip, send, request)
        if self._page_loads:
            send = partial(self._page_loads.download, trip, send)
        self._depart(trip)
        response = None
        try:
            response = await send(request)
            return response
        finally:
            self._land(trip, response)

    def headers_received(self, headers: Headers, request: Request) -> None:
        trip = self._trips.by_request.get(request)
        if trip and trip.sent is not None:
            self._admission.response_begins(trip, self._refusals.retry_after(headers))

    async def _download_robots(self, trip: Trip, send: Download, request: Request) -> Response:
        timeout, response = request.meta[HOP].timeout, None
        try:
            await self._fetches.take_socket(trip)
            self._depart(trip)
            try:
                work = partial(self._travel.download, partial(self._handlers.send, send), request)
                response = await self._fetches.download(trip, work, timeout + _TIMEOUT_LAG)
                return response
            except TimedOut:
                raise DownloadTimeoutError(f"no whole answer within {timeout:g} s") from None
            finally:
                self._land(trip, response)
        finally:
            self._fetches.leave_socket(trip)

    def _depart(self, trip: Trip) -> None:
        try:
            self._admission.depart(trip)
        except Exception as error:
            trip.sent = None
            self._arrivals.fail(trip, error)

    def _land(self, trip: Trip, response: Response | None) -> None:
        try:
            refusal = None if response is None else self._refusals.read(trip, response)
            setback = self._admission.land(trip, response is not None, refusal)
            if refusal and setback and setback.retries_used != 1:
                is_retried = self._refusals.charge(trip.request, refusal.status, setback)
                if is_retried and not setback.retries_used:
                    self._listener.retried_free(trip)
            if response is None or response.status > 401:  # after 401, a middleware would log in
                self._rewrites.failed(trip.request)
            self._handlers.close_idle()
        except Exception as error:
            self._arrivals.fail(trip, error)
        finally:
            trip.sent = None
            if trip.ended:  # it was cancelled on the network
                self.forget(trip)
                self._trips.end(trip)
