"""Getting the crawl's own copy of a robots.txt for a caller that sends no request."""

from collections.abc import Iterator
from contextlib import contextmanager

from scrapy import Request

from .._admission.copies import Copies
from .._admission.errors import Closing, GivenUp
from .._admission.origins import Origins
from .._admission.owners import Sender, Trip
from .._admission.trips import Trips
from .._core.refresh import OriginRefresh
from .._rfc.origins import Origin
from .._rfc.robots import RobotsTxt
from .handback import Abandoned
from .identity import Identity
from .parser import RfcRobotParser
from .requests import OPT_OUT, origin_for

# The built-in's callers take None for "allowed", so an unreachable file cannot be that.
_NOTHING_ALLOWED = "User-agent: *\nDisallow: /"


class Questions:
    """Waits for copies as a request would, and counts as none."""

    def __init__(self, identity: Identity, copies: Copies, origins: Origins, trips: Trips) -> None:
        self._identity = identity
        self._copies = copies
        self._origins = origins
        self._trips = trips

    @contextmanager
    def trip(self, request: Request, origin: Origin) -> Iterator[Trip]:
        tokens = self._identity.tokens(request)
        exemption = OPT_OUT if request.meta.get(OPT_OUT) else None
        trip = self._trips.begin(request, request.url, origin, Sender.QUESTION, 0, exemption)
        trip.tokens = tokens
        try:
            yield trip
        finally:
            self._trips.end(trip)

    async def copy(self, cause: Request, origin: Origin) -> OriginRefresh:
        """Return what is known of an origin, fetched in the way that `cause` would travel."""
        with self.trip(cause, origin) as trip:
            try:
                known = self._copies.current(origin) or await self._origins.wait_for(trip)
            except Closing:
                raise Abandoned from None
            except GivenUp:
                return OriginRefresh()
            if self._copies.needs_preparing(known.robots, trip.tokens):
                await self._copies.prepare(known.robots, trip.tokens)
            return known

    async def parser(self, request: Request) -> RfcRobotParser | None:
        if (origin := origin_for(request)) is None:
            return None
        known = await self.copy(request, origin)
        return RfcRobotParser(known.robots or RobotsTxt.parse(_NOTHING_ALLOWED))
