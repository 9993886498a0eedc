"""Judging what a page loads in a browser: its scripts, images and frames.

Unless a stack asks for each load to be judged in full, as a request is, only a rule forbids one.
Nobody has chosen to crawl the third parties that a page needs, so one whose robots.txt is down must
not leave the page empty.
"""

from contextlib import suppress

from scrapy import Request
from scrapy.exceptions import IgnoreRequest

from .._clock import Clock, Sleeper
from .._core.decision import decide
from .._core.errors import Interruption
from .._fetch.files import RobotsFiles
from .._fetch.logins import LOADED_BY
from .._rfc.origins import Origin, origin_of
from .._scrapy.engine import Engine
from .._stacks.base import LoadTerms
from .admission import Admission
from .events import Listener
from .forbidden import Abandoned, RobotsForbidden
from .lookups import Lookups
from .requests import is_same_address
from .trips import RobotsCopy, Sender, Trip
from .under_way import Trips
from .verdicts import Verdicts

# How long a load waits for its robots.txt. The page has only 30 s in all, and meanwhile it has
# its host's turn, which that very fetch may need.
_LONGEST_WAIT = 5.0
_LOOK_AGAIN = 0.5  # for whether the crawl still has a use for such a fetch
_EXEMPTION = "browser_load"  # the audit log's reason for a load that passes with no rules to ask


class _Fetching:
    """A lookup of a robots.txt that goes on after the loads that needed it have stopped waiting."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._sleepers: set[Sleeper] = set()
        self.began = clock.now()
        self.is_done = False

    async def wait(self, seconds: float) -> bool:
        """Return whether it is done within that time."""
        if not self.is_done:
            self._sleepers.add(sleeper := Sleeper(self._clock))
            try:
                await sleeper.sleep(seconds)
            finally:
                self._sleepers.remove(sleeper)
        return self.is_done

    def end(self) -> None:
        self.is_done = True
        for sleeper in self._sleepers:
            sleeper.wake()


class PageLoads:
    """Owns the lookups for one crawler's loads. A load shares its page's agent and exemption."""

    def __init__(
        self,
        engine: Engine,
        clock: Clock,
        robots: RobotsFiles,
        trips: Trips,
        verdicts: Verdicts,
        admission: Admission,
        lookups: Lookups,
        events: Listener,
    ) -> None:
        self._engine = engine
        self._clock = clock
        self._robots = robots
        self._trips = trips
        self._verdicts = verdicts
        self._admission = admission
        self._lookups = lookups
        self._events = events
        self._fetching: dict[tuple[Origin, str], _Fetching] = {}  # by origin and agent

    async def error_for(
        self,
        page: Request,
        tokens: tuple[str, ...],
        agent: str,
        terms: LoadTerms,
        url: str,
        is_document: bool,
    ) -> Exception | None:
        """Return why a page may not load a URL, or None if it may."""
        try:
            origin = origin_of(url)
            if origin is None or is_same_address(url, page.url):
                return None  # the page itself has its verdict
            load = page.replace(url=url, method="GET", body=b"")
        except ValueError as error:  # a browser takes names that no site can have
            return error if terms.in_full else None
        load.headers["Referer"] = page.url
        load.meta[LOADED_BY] = page.url
        with self._trips.lookup(load, origin, tokens, agent) as trip:
            try:
                if trip.exemption:
                    await self._admission.judge(trip)
                elif terms.in_full:
                    await self._judge_in_full(trip)
                else:
                    await self._judge_by_rules(trip, page)
            except (IgnoreRequest, Interruption, TimeoutError) as error:
                if isinstance(error, RobotsForbidden):
                    self._events.load_aborted(trip, page.url, error, is_document, terms)
                return error
            if trip.ruling.outcome:
                self._events.load_passed(trip)
        return None

    async def _judge_by_rules(self, trip: Trip, page: Request) -> None:
        copy = await self._copy_at_hand(trip, page)
        if copy and copy.file:
            await self._robots.prepare(trip.origin, copy, trip.tokens)
            decision = decide(trip.host.options, copy.file, trip.tokens, trip.url)
            if decision.reason in (None, "rule"):
                self._verdicts.give_by_rules(trip, decision, copy)
                return
        trip.exemption = _EXEMPTION
        await self._admission.judge(trip)

    async def _copy_at_hand(self, trip: Trip, page: Request) -> RobotsCopy | None:
        """Return the newest copy that can be had soon. A slow site makes pages wait only once."""
        cache = self._robots.cache
        if copy := cache.current(trip.origin, trip.agent):
            return copy
        copy = cache.peek(trip.origin, trip.agent)
        fetching = self._fetch(trip)
        # The page may have its host's turn, and then the fetch cannot leave before the page ends.
        is_own_host = (own := origin_of(page.url)) is not None and own.host == trip.origin.host
        if copy and copy.file and is_own_host:
            return copy
        # A failed attempt ends the wait, though the fetch goes on trying.
        deadline = fetching.began + _LONGEST_WAIT
        while not (fetching.is_done or (copy and copy.is_held)) and self._clock.now() < deadline:
            await fetching.wait(_LOOK_AGAIN)
            copy = cache.peek(trip.origin, trip.agent)
        return copy

    async def _judge_in_full(self, trip: Trip) -> None:
        options = trip.host.options
        if await self._has_copy(trip):
            await self._admission.judge(trip)
        elif options.enforces and not options.allows_unreachable:
            # Scrapy retries a page that fails with this error, and the copy may come meanwhile.
            raise TimeoutError(f"{trip.origin.robots_url} did not come in time")

    async def _has_copy(self, trip: Trip) -> bool:
        """Wait a little for an origin's copy. Its fetch goes on, for the pages to come."""
        if self._robots.cache.current(trip.origin, trip.agent):
            return True
        copy = self._robots.cache.peek(trip.origin, trip.agent)
        if copy and copy.is_held and (trip.origin, trip.agent) in self._fetching:
            return False
        return await self._fetch(trip).wait(_LONGEST_WAIT)

    def _fetch(self, trip: Trip) -> _Fetching:
        key = trip.origin, trip.agent
        if key not in self._fetching:
            self._fetching[key] = _Fetching(self._clock)
            self._clock.start(self._fetch_while_of_use(trip.request, *key))
        return self._fetching[key]

    async def _fetch_while_of_use(self, load: Request, origin: Origin, agent: str) -> None:
        """Give up once no page is left, so that a third party that hangs keeps no crawl open."""
        fetching = self._fetching[origin, agent]

        async def look_up() -> None:
            try:
                with suppress(Abandoned, Interruption):
                    await self._lookups.copy(load, origin)
            finally:
                fetching.end()

        cancel = self._clock.start(look_up())
        try:
            while not await fetching.wait(_LOOK_AGAIN):
                trips = self._trips.by_request.values()
                has_pages = any(trip.sender is not Sender.LOOKUP for trip in trips)
                if not (has_pages or self._engine.requests_in_scraper()):
                    return
        finally:
            cancel()
            fetching.end()
            del self._fetching[origin, agent]
