"""What a command does inside the crawl that `Project.run_in_crawl` starts for it."""

from collections.abc import Awaitable, Callable, Iterable
from itertools import chain, islice
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.crawler import Crawler

from .._admission.trips import Listener, Trip
from .._clock import Sleeper
from .._core.answers import Answer
from .._core.copies import FileUrl
from .._core.errors import GivenUp
from .._core.text import describe, public_url
from .._crawl.parts import parts_of
from .._fetch.records import Fetch, FetchListener
from .._optouts.tdmrep import PATH, TdmRep
from .._pacing.limits import PATIENCE, Places
from .._reporting.words import shown
from .._rfc.origins import Origin
from .._rfc.robots import RobotsTxt
from .._stores.protocol import Store, StoreError
from .._usage.checks import TdmRepFiles
from .inputs import target_at
from .terminal import InputError, complain

T = TypeVar("T")

SIDE_BY_SIDE = 1000  # origins; most of them only wait, for a Crawl-delay or for a site that hangs
_TICK = 0.2
_GIVEN_UP = "the host has asked for a long pause"


class SiteFiles(NamedTuple):
    """An origin's robots.txt and tdmrep.json, or why we do not have them."""

    robots: RobotsTxt | None
    problem: str | None = None  # why robots.txt is unreachable
    tdmrep: TdmRep | None = None  # if a purpose needs it
    tdmrep_problem: str | None = None  # why that is unreachable
    is_denial: bool = False  # the site turned us away from robots.txt, which counts as no file


class _Warnings(Listener):
    """Says on stderr when sites may be asked too fast, since a command hides the crawl's log."""

    def __init__(self) -> None:
        self._has_named_middleware = False

    def store_failed(self, store: Store, error: Exception, first: bool) -> None:
        if first:
            cause = error if isinstance(error, StoreError) else describe(error)
            complain(
                f"lost {store.name} ({cause}). Until it is back, this run keeps each host's delay"
                " and pauses to itself, so it and a crawl may together be too fast for a site"
            )

    def store_is_back(self, store: Store) -> None:
        complain(f"{store.name} is back")

    def not_paced(self, trip: Trip) -> None:
        if not self._has_named_middleware:
            self._has_named_middleware = True
            complain(
                f"a downloader middleware has fetched {shown(trip.url)} itself, so for such"
                " requests the Crawl-delay is not kept"
            )


class Crawl:
    """Fetches sites' files as the project's crawl would, many origins at a time."""

    def __init__(self, crawler: Crawler, tdmrep_listener: FetchListener | None = None) -> None:
        self.crawler = crawler
        self._parts = parts = parts_of(crawler)
        self.events = parts.events
        self.events.add(_Warnings())
        # A crawl that judges its pages by purposes already has a cache of tdmrep.json files.
        known = [files for files in parts.files if isinstance(files, TdmRepFiles)]
        self._tdmrep = known[0] if known else TdmRepFiles(parts, tdmrep_listener or FetchListener())
        parts.robots.ask_once()
        self._tdmrep.ask_once()
        self._asking, self._working = Places(), Places()

    def sleeper(self) -> Sleeper:
        return Sleeper(self._parts.clock)

    async def let_downloads_go_on(self) -> None:
        """Wait before judging many URLs. One caller goes on in each round of the event loop.

        If all went on together, a round could take so long that downloads would time out.
        """
        asker = self.sleeper()
        while not self._working.take(asker, 1):
            await asker.sleep()
        await asker.sleep(0)
        self._working.leave(asker, 1)

    async def side_by_side(
        self, work: Callable[[T], Awaitable[None]], items: Iterable[T], tick: Callable[[], None]
    ) -> None:
        """Do `work` for each item. An error in it, or in the regular `tick`, ends the crawl."""
        todo, sleeper, clock = iter(items), self.sleeper(), self._parts.clock
        firsts = list(islice(todo, SIDE_BY_SIDE))
        running = len(firsts)

        async def worker(first: T) -> None:
            nonlocal running
            try:
                for item in chain([first], todo):
                    await work(item)
            except Exception as error:
                sleeper.stop(error)
            running -= 1
            sleeper.wake()

        cancels = [clock.start(worker(item)) for item in firsts]
        try:
            while running:
                await sleeper.sleep(_TICK)
                tick()
        except Exception:
            for cancel in cancels:
                cancel()
            assert self.crawler.engine
            clock.start(self.crawler.engine.close_spider_async(reason="shutdown"))
            raise

    async def files_of(self, origin: Origin, cause: Request) -> SiteFiles:
        """Return the files that the crawl would judge `cause` by, fetched if need be."""
        # CONCURRENT_REQUESTS origins are asked at once. One that hangs soon stops counting.
        asker, limit = self.sleeper(), self._parts.engine.concurrency
        while not self._asking.take(asker, limit):
            await asker.sleep()
        cancel = self._parts.clock.call_later(PATIENCE, lambda: self._asking.leave(asker, limit))
        try:
            copy = await self._parts.lookups.copy(cause, origin)
        finally:
            cancel()
            self._asking.leave(asker, limit)
        problem = copy.outage.problem if copy.outage else None
        with self._parts.admission.lookup(cause, origin) as trip:
            try:
                tdmrep = await self._tdmrep.file_for(trip, copy)
            except GivenUp:
                return SiteFiles(copy.file, problem, None, _GIVEN_UP)
        problem = problem or (None if copy.file else _GIVEN_UP)
        return SiteFiles(copy.file, problem, tdmrep, self.tdmrep_problem(origin), copy.is_denial)

    def tdmrep_problem(self, origin: Origin) -> str | None:
        copy = self._tdmrep.cache.peek(
            FileUrl(origin.name + PATH), self._parts.identity.usual_agent
        )
        return copy.outage.problem if copy and copy.outage else None

    async def fetch_file(self, source: str) -> tuple[str, Answer]:
        """Fetch the robots.txt that a URL stands for, and return its URL with the answer."""
        try:
            _, request, origin = target_at(source)
        except ValueError as error:
            raise InputError(f"that is not a URL: {error}") from None
        # A URL that ends in .txt may be a draft, and is fetched as it is. Any other names a site.
        is_file = urlsplit(request.url).path.endswith(".txt")
        url = public_url(request.url) if is_file else origin.robots_url
        with self._parts.admission.lookup(request, origin) as trip:
            fetch = Fetch(self._parts.clock, trip)
            try:
                answer = await self._parts.attempts.make(fetch, url, fetch.options.timeout)
            finally:
                fetch.give_back_turn()
        if answer.problem:
            raise InputError(f"{url} is unreachable ({answer.problem})")
        return url, answer
