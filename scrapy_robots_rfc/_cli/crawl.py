"""What a command does inside the crawl that `Project.run_in_crawl` starts for it."""

from collections.abc import Awaitable, Callable, Iterable
from itertools import chain, islice
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.crawler import Crawler

from .._admission.events import Listener
from .._admission.trips import RobotsCopy, Trip
from .._clock import Sleeper
from .._core.answers import Answer
from .._core.copies import Copy, FileUrl
from .._core.decision import Decision, decide
from .._core.errors import GivenUp
from .._core.readings import said_in_robots
from .._core.text import describe, public_url
from .._crawl.parts import parts_of
from .._fetch.records import Fetch
from .._optouts.sources import Document, Reading, Said, files_for
from .._pacing.limits import PATIENCE, Places
from .._reporting.words import shown
from .._rfc.origins import Origin
from .._rfc.robots import RobotsTxt
from .._stores.protocol import Store, StoreError
from .._usage.files import SourceFiles
from .inputs import target_at
from .terminal import InputError, complain

T = TypeVar("T")

SIDE_BY_SIDE = 1000  # origins; most of them only wait, for a Crawl-delay or for a site that hangs
_TICK = 0.2
_GIVEN_UP = "the host has asked for a long pause"


class SiteFiles(NamedTuple):
    """An origin's robots.txt and its files with opt-outs, or why we do not have them."""

    robots: RobotsTxt | None
    problem: str | None = None  # why robots.txt is unreachable
    others: Said = ()  # the files that a purpose needs
    copy: RobotsCopy | None = None  # that `robots` is from, unless that is a stored or local file

    def said(self, origin: Origin, decision: Decision, purposes: tuple[str, ...]) -> Said:
        """Return what these files say to the agent of a decision."""
        is_by_copy = self.copy and self.copy.file is self.robots
        said = said_in_robots(decision, self.copy) if self.copy and is_by_copy else decision.said
        read = {(one.source, one.url): one for one in self.others}
        return said + tuple(
            file._replace(rule_of=wanted.rule_of)
            for wanted in files_for(origin, decision.groups, purposes)
            if (file := read.get((wanted.source, wanted.url)))
        )


class PaceWarnings(Listener):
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

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        parts = parts_of(crawler)
        assert parts.opt_out_files
        self._clock = parts.clock
        self._engine = parts.engine
        self._options = parts.options
        self._attempts = parts.attempts
        self._trips = parts.trips
        self._lookups = parts.lookups
        self._others = parts.opt_out_files
        self._asking = Places(self._engine.concurrency)
        self._working = Places(lambda: 1)

    def sleeper(self) -> Sleeper:
        return Sleeper(self._clock)

    async def let_downloads_go_on(self) -> None:
        """Wait before judging many URLs. One caller goes on in each round of the event loop.

        If all went on together, a round could take so long that downloads would time out.
        """
        asker = self.sleeper()
        while not self._working.take(asker):
            await asker.sleep()
        await asker.sleep(0)
        self._working.leave(asker)

    async def side_by_side(
        self, work: Callable[[T], Awaitable[None]], items: Iterable[T], tick: Callable[[], None]
    ) -> None:
        """Do `work` for each item. An error in it, or in the regular `tick`, ends the crawl."""
        todo = iter(items)
        sleeper = self.sleeper()
        clock = self._clock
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

    async def files_of(
        self,
        origin: Origin,
        cause: Request,
        agents: Iterable[tuple[str, ...]],
        other: RobotsTxt | None = None,
    ) -> SiteFiles:
        """Return the files that the crawl would judge `cause` by, fetched if need be.

        They include the licences for each of `agents`, and those that an `other` robots.txt names.
        """
        # CONCURRENT_REQUESTS origins are asked at once. One that hangs soon stops counting.
        asker = self.sleeper()
        while not self._asking.take(asker):
            await asker.sleep()
        cancel = self._clock.call_later(PATIENCE, lambda: self._asking.leave(asker))
        try:
            copy = await self._lookups.copy(cause, origin)
        finally:
            cancel()
            self._asking.leave(asker)
        problem = copy.outage.problem if copy.outage else None if copy.file else _GIVEN_UP
        options = self._options.of(origin.host)
        groups = [
            group
            for tokens in (agents if options.purpose else ())
            for robots in filter(None, (copy.file, other))
            for group in decide(options, robots, tokens, origin.robots_url).groups
        ]
        wanted = files_for(origin, groups, options.purpose)
        return SiteFiles(copy.file, problem, await self._read(cause, origin, wanted, copy), copy)

    async def read(self, site: str, wanted: Iterable[Reading]) -> Said:
        """Fetch the files that a site, given by any of its URLs, links to."""
        _, request, origin = target_at(site)
        return await self._read(request, origin, wanted, None)

    async def _read(
        self, cause: Request, origin: Origin, wanted: Iterable[Reading], robots: RobotsCopy | None
    ) -> Said:
        async def wait(files: SourceFiles, trip: Trip, live: bool, url: FileUrl) -> Copy[Document]:
            try:
                return await files.wait_for(trip, live, url)
            except GivenUp:
                return Copy()

        with self._trips.lookup(cause, origin) as trip:
            return await self._others.read(wanted, trip, robots, wait)

    async def fetch_file(self, source: str) -> tuple[str, Answer]:
        """Fetch the robots.txt that a URL stands for, and return its URL with the answer."""
        try:
            _, request, origin = target_at(source)
        except ValueError as error:
            raise InputError(f"that is not a URL: {error}") from None
        # A URL that ends in .txt may be a draft, and is fetched as it is. Any other names a site.
        is_file = urlsplit(request.url).path.endswith(".txt")
        url = public_url(request.url) if is_file else origin.robots_url
        with self._trips.lookup(request, origin) as trip:
            fetch = Fetch(self._clock, trip)
            try:
                answer = await self._attempts.make(fetch, url, fetch.options.timeout)
            finally:
                fetch.give_back_turn()
        if answer.problem:
            raise InputError(f"{url} is unreachable ({answer.problem})")
        return url, answer
