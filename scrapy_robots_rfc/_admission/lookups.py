"""Getting the crawl's own copy of a robots.txt for a caller that sends no request."""

from collections.abc import Awaitable, Callable

from scrapy import Request

from .._clock import Clock
from .._core.copies import Copy
from .._core.decision import Decision
from .._core.errors import Closing, GivenUp
from .._core.options import OptionsByHost
from .._fetch.downloads import is_asking_from_within
from .._fetch.files import RobotsFiles
from .._fetch.records import HOP
from .._optouts.sources import Said
from .._rfc.origins import Origin
from .._scrapy.shell import CrawlThread
from .forbidden import Abandoned
from .identity import Identity
from .trips import RobotsCopy, Trip
from .under_way import Trips

# Its last arguments are a purpose, and whether it may fetch a file.
ReadFiles = Callable[[Trip, RobotsCopy, Decision, str, bool], Awaitable[Said]]


class Lookups:
    """Waits for a copy as a request would, but counts in no stat of requests."""

    def __init__(
        self,
        clock: Clock,
        options: OptionsByHost,
        identity: Identity,
        robots: RobotsFiles,
        trips: Trips,
        read_files: ReadFiles | None,
    ) -> None:
        """Only a crawl with a purpose has `read_files`."""
        self.clock = clock
        self.options = options
        self._trips = trips
        self._robots = robots
        self.identity = identity
        self.thread = CrawlThread()
        self._read_files = read_files

    async def copy(
        self, cause: Request, origin: Origin, tokens: tuple[str, ...] = ()
    ) -> RobotsCopy:
        """Return an origin's copy. If it must be fetched, that goes the way that `cause` would.

        `tokens` is the agent that the caller asks about. The crawl keeps only the delay for the
        agent of `cause`. The copy may be empty if the host is given up, or if `is_in_the_way`.
        """
        copy = self._robots.cache.current(origin, self.identity.agent(cause))
        copy = copy or await self._wait_for(cause, origin)
        await self._robots.prepare(origin, copy, tokens or self.identity.tokens(cause))
        return copy

    async def files(
        self, cause: Request, origin: Origin, robots: RobotsCopy, decision: Decision, purpose: str
    ) -> Said:
        """Read the files with opt-outs that the crawl would judge `cause` by."""
        if self._read_files is None:
            return ()
        with self._trips.lookup(cause, origin) as trip:
            if trip.exemption:
                return ()
            if self._trips.is_spider_closed:
                trip.stop(Closing())
            may_fetch = not self.is_in_the_way(cause, origin)
            try:
                return await self._read_files(trip, robots, decision, purpose, may_fetch)
            except Closing:
                raise Abandoned from None
            except GivenUp:
                return ()

    def is_in_the_way(self, cause: Request, origin: Origin) -> bool:
        """Whether the caller is a middleware that keeps the very request that it would wait for."""
        return HOP in cause.meta or is_asking_from_within(origin)

    async def _wait_for(self, cause: Request, origin: Origin) -> RobotsCopy:
        if self.is_in_the_way(cause, origin):
            return self._robots.cache.peek(origin, self.identity.agent(cause)) or Copy()
        if self._trips.is_spider_closed:
            raise Abandoned
        with self._trips.lookup(cause, origin) as trip:
            try:
                return await self._robots.wait_for(trip)
            except Closing:
                raise Abandoned from None
            except GivenUp:
                return Copy()
