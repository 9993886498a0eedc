"""Getting the crawl's own copy of a robots.txt for a caller that sends no request."""

from collections.abc import Iterator
from contextlib import contextmanager

from scrapy import Request

from .._admission.copies import Copies
from .._admission.errors import Closing, GivenUp
from .._admission.origins import Origins
from .._admission.owners import Sender, Trip
from .._admission.trips import Trips
from .._core.options import OptionsByHost
from .._core.refresh import OriginRefresh
from .._rfc.origins import Origin
from .._rfc.robots import RobotsTxt
from .._scrapy.shell import CrawlThread
from .handback import Abandoned
from .hops import HOP
from .identity import Identity
from .parser import RfcRobotParser
from .requests import OPT_OUT, origin_for

# The built-in's callers take None for "allowed", so an unreachable file cannot be that.
_NOTHING_ALLOWED = "User-agent: *\nDisallow: /"


class Questions:
    """Waits for copies as a request would, and counts as none."""

    def __init__(
        self,
        identity: Identity,
        copies: Copies,
        origins: Origins,
        trips: Trips,
        options: OptionsByHost,
    ) -> None:
        self._options = options
        self._identity = identity
        self._copies = copies
        self._origins = origins
        self._trips = trips
        self.thread = CrawlThread()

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

    async def copy(
        self, cause: Request, origin: Origin, tokens: tuple[str, ...] = ()
    ) -> OriginRefresh:
        """Return what is known of an origin, fetched in the way that `cause` would travel.

        `tokens` is whom the caller asks about. The crawl learns only the delay of `cause`.
        """
        known = self._copies.current(origin) or await self._wait_for(cause, origin)
        tokens = tokens or self._identity.tokens(cause)
        if self._copies.needs_preparing(known.robots, tokens):
            await self._copies.prepare(known.robots, tokens)
        if known.robots and (policy := known.robots.policy(tokens)) is not known.weighed:
            self._copies.weigh_again(origin, known, policy)
        return known

    async def _wait_for(self, cause: Request, origin: Origin) -> OriginRefresh:
        if HOP in cause.meta:  # a middleware asks about our own fetch, which would wait for itself
            return OriginRefresh()
        if self._trips.closing:
            raise Abandoned
        with self.trip(cause, origin) as trip:
            try:
                return await self._origins.wait_for(trip)
            except Closing:
                raise Abandoned from None
            except GivenUp:
                return OriginRefresh()

    async def parser(self, request: Request) -> RfcRobotParser | None:
        if (origin := origin_for(request)) is None:
            return None
        known = await self.copy(request, origin)
        if known.robots is None and (HOP in request.meta or self._lets_unreachable_pass(origin)):
            return None
        return RfcRobotParser(known.robots or RobotsTxt.parse(_NOTHING_ALLOWED))

    def _lets_unreachable_pass(self, origin: Origin) -> bool:
        options = self._options.of(origin.host)
        return options.unreachable == "allow" or options.exempt or not options.enforces
