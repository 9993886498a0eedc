"""A browser or an API follows redirects where no middleware sees them."""

from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro

from ..._admission.admission import Admission
from ..._admission.owners import Sender, Trip
from ..._admission.trips import Trips
from ..._rfc.origins import origin_of
from ..._rfc.spelling import target_of
from ..._scrapy.engine import Engine
from ..arrivals import Arrivals
from ..requests import OPT_OUT


class FinalUrls:
    """Judges the URL that a response really came from, before anything else can read it."""

    def __init__(
        self, engine: Engine, trips: Trips, admission: Admission, arrivals: Arrivals
    ) -> None:
        self._engine = engine
        self._trips = trips
        self._admission = admission
        self._arrivals = arrivals

    def check(self, ended: Trip, response: Response) -> Any:
        """Return the response, or a Deferred of what becomes of it."""
        request, url = ended.request, response.url
        if ended.job or ended.exemption == OPT_OUT or url == request.url:
            return response
        try:
            origin = origin_of(url)
            if origin is None or is_same_address(url, ended.url):
                return response
        except ValueError:  # no site has such an address
            return response
        sender = Sender.DIRECT if ended.sender is Sender.DIRECT else Sender.SCHEDULER
        trip = self._trips.begin(request, url, origin, sender, request.priority)
        trip.tokens = ended.tokens
        self._engine.keep_active(request)  # or the crawl would look idle while it waits
        # Not in a `finally`: a coroutine that is cancelled before its first step runs none.
        return deferred_from_coro(self._judge(trip, response)).addBoth(self._end, trip)

    async def _judge(self, trip: Trip, response: Response) -> Response | Request:
        try:
            await self._admission.judge(trip)
        except Exception as error:
            return self._arrivals.turn_back(trip, error)
        return response

    def _end(self, result: Any, trip: Trip) -> Any:
        self._engine.release(trip.request)
        self._trips.end(trip)
        return result


def is_same_address(one: str, other: str) -> bool:
    """Whether two URLs differ only in a browser's respelling, which changes no verdict."""
    return origin_of(one) == origin_of(other) and target_of(one) == target_of(other)
