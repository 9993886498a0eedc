"""Getting the files with opt-outs, such as tdmrep.json and licences, and reading them for a URL."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial

from cachetools import LRUCache, TTLCache

from .._admission.trips import RobotsCopy, Trip
from .._admission.under_way import Trips
from .._backoff.patience import LONGEST_REST
from .._core.answers import Answer
from .._core.copies import FIRST_DENIAL_LASTS, Address, Cache, Copy, FileUrl, Outage
from .._core.decision import Decision, decide
from .._core.errors import GivenUp, PrivateAddress
from .._core.readings import read_from
from .._fetch.attempts import Attempts
from .._fetch.files import LARGEST_ON_THE_LOOP, Files, RobotsFiles, Terms
from .._fetch.records import Fetch, FetchListener, Hop, Likeness
from .._optouts.sources import FILE_SOURCES, Document, FileSource, Reading, Said, Source
from .._pacing.hosts import Hosts, Waiter
from .._rfc.origins import Origin, origin_of

# Waits for a copy that is not in the cache. It returns None if its caller must not wait.
Wait = Callable[["SourceFiles", Trip, bool, FileUrl], Awaitable[Copy[Document] | None]]

# The statuses of an overloaded server, or of a gateway or CDN whose server is down.
_OUTAGES = frozenset({408, 429, 502, 503, 504, *range(520, 531)})
_MISSING = (404, 410)
_NOT_OURS_TO_FETCH = "robots.txt does not let us fetch it"
_IS_PRIVATE = "a public site links to it at a private address"


class _NoFile:
    """What a site has said by having no file, or an empty one."""

    problem: str | None = None
    is_stand_in = False
    has_terms = False

    def statement(self, purpose: str, url: str) -> None:
        return None

    def doubt(self, purpose: str, url: str) -> None:
        return None

    def size(self) -> int:
        return 0


_NO_FILE = _NoFile()


class SourceFiles(Files[Document]):
    """The copies of one source's files. Unlike robots.txt, these need a verdict themselves."""

    def __init__(
        self,
        source: FileSource,
        trips: Trips,
        robots: RobotsFiles,
        hosts: Hosts,
        attempts: Attempts,
        listener: FetchListener,
        most: int,
        terms: Terms,
    ) -> None:
        cache: Cache[Document] = Cache(most, lambda file: file.size(), hosts.clock.now)
        super().__init__(cache, {}, hosts, attempts, listener, terms)
        self.source = source
        self.is_optional = not source.is_linked
        self._likeness = Likeness(self._has_terms, self._has_terms)
        self._trips = trips
        self._robots = robots
        self._in_report_mode: LRUCache[Address, Outage] = LRUCache(most)  # nobody waited for these
        # The sites and their links that led to a private address, so that not each page tries.
        self.barred: TTLCache[tuple[str, str], bool] = TTLCache(most, LONGEST_REST, hosts.clock.now)

    @property
    def is_replay(self) -> bool:
        return self._attempts.is_replay

    def current(self, waiter: Waiter, live: bool, address: Address) -> Copy[Document] | None:
        """Return the copy that a request can be judged by at once, if there is one."""
        copy = self.cache.current(address, waiter.agent, live)
        return None if copy and self._renews(waiter, address, copy) else copy

    async def wait_for(
        self,
        waiter: Waiter,
        live: bool = False,
        address: Address | None = None,
        named_by: Origin | None = None,
    ) -> Copy[Document]:
        assert address
        copy = await super().wait_for(waiter, live, address, named_by)
        if self._renews(waiter, address, copy):
            return await super().wait_for(waiter, live, address, named_by)
        return copy

    def _renews(self, waiter: Waiter, address: Address, copy: Copy[Document]) -> bool:
        """Make an attempt due, if the last was made for a site in report mode and this is not one.

        Report mode waits out no outage, which must not cost the sites that share a licence.
        """
        outage = copy.outage
        if not (outage and waiter.host.options.enforces):
            return False
        if self._in_report_mode.get(address) is not outage:
            return False
        now = self._clock.now()
        copy.make_due(now)
        return copy.until <= now

    def _parse(self, body: bytes | None) -> tuple[Document, str | None]:
        file = self.source.parse(body) if body else _NO_FILE
        return file, None if body is None else hashlib.sha256(body).hexdigest()

    def _has_terms(self, body: bytes) -> bool:
        """This runs on the reactor, and the start of a file is enough to tell."""
        return self.source.parse(body[:LARGEST_ON_THE_LOOP]).has_terms

    def _is_waited_for(self, answer: Answer) -> bool:
        """Many sites answer every unknown path with 403 or 500, but a link is to a known path."""
        if answer.status is None or answer.status in _OUTAGES or answer.retry_after:
            return True
        return answer.may_be_our_side or (self.source.is_linked and answer.status >= 500)

    async def _after_failure(
        self, fetch: Fetch, copy: Copy[Document], answer: Answer, began: float
    ) -> Copy[Document]:
        copy = await super()._after_failure(fetch, copy, answer, began)
        if copy.outage and copy.file is None and not fetch.options.enforces:
            self._in_report_mode[fetch.address] = copy.outage
        if (
            copy.outage
            and copy.outage.is_given_up
            and not (self.source.is_linked or fetch.is_outage)
        ):
            # No page is lost meanwhile, and the site is unlikely to answer otherwise soon.
            return replace(copy, until=max(copy.until, self._clock.now() + LONGEST_REST))
        return copy

    async def _ask(self, fetch: Fetch, timeout: float) -> Answer:
        url = fetch.url
        # A linked file may be on any host, whose own robots.txt then decides. No other worker is
        # told that the file is barred, since its settings may differ.
        if self.source.is_linked and (bar := await self._bar_to(Hop(fetch, url, timeout))):
            rest = max(LONGEST_REST, fetch.hold + 1)
            return Answer(url, problem=bar, may_be_our_side=True, retry_after=rest)
        answer = await self._attempts.make(fetch, url, timeout, self._may_follow)
        if answer.is_challenge:  # to ask again soon would only bring another
            problem = f"HTTP {answer.status}, a bot challenge"
            rest = max(FIRST_DENIAL_LASTS, fetch.hold + 1)
            return answer._replace(body=None, problem=problem, retry_after=rest)
        # Only "not found" and "gone" say that there is no file. The site may show it the next time.
        is_error = (answer.status or 0) >= 400 and answer.status not in _MISSING
        if answer.is_denial or (is_error and not answer.problem):
            return answer._replace(body=None, problem=f"HTTP {answer.status}")
        # We keep just enough to show that a file is too large, and keep it for the whole TTL.
        body = answer.body and answer.body[: self.source.size_limit + 1]
        return answer._replace(body=body, max_age=None)

    async def _may_follow(self, hop: Hop) -> bool:
        return not await self._bar_to(hop)

    async def _bar_to(self, hop: Hop) -> str | None:
        """Return why a request may not be sent, by the robots.txt of its own host."""
        fetch = hop.fetch
        origin = origin_of(hop.url)
        assert origin
        with self._trips.lookup(fetch.cause.request, origin) as trip:
            if trip.host.options.exempt:
                return None
            fetch.waits_in = trip  # so that a stop ends this wait
            trip.stopped = fetch.stopped
            try:
                copy = self._robots.cache.current(origin, trip.agent, live=True)
                copy = copy or await self._robots.wait_for(trip, True, named_by=hop.named_by)
            except GivenUp:
                return "its host refuses us"
            finally:
                fetch.waits_in = None
            await self._robots.prepare(origin, copy, trip.tokens)
            if decide_on_file(trip, copy, hop.url).passes:
                return None
            if copy.file is None and copy.outage:
                return f"its host's robots.txt is unreachable: {copy.outage.problem}"
            return _NOT_OURS_TO_FETCH


def decide_on_file(trip: Trip, robots: RobotsCopy, url: str) -> Decision:
    """Judge a request for such a file. ALSO_OBEY is left out, since it could hide an opt-out."""
    options = trip.host.options
    ours = replace(options, also_obey=()) if options.also_obey else options
    return decide(ours, robots.file, trip.tokens, url)


class OptOutFiles:
    """One crawler's copies of the files of every source."""

    def __init__(
        self,
        trips: Trips,
        robots: RobotsFiles,
        hosts: Hosts,
        attempts: Attempts,
        listener_for: Callable[[FileSource], FetchListener],
        most: int,
        terms: Terms,
    ) -> None:
        self.by_source: dict[Source, SourceFiles] = {
            one: SourceFiles(one, trips, robots, hosts, attempts, listener_for(one), most, terms)
            for one in FILE_SOURCES
        }

    async def read(
        self,
        wanted: Iterable[Reading],
        trip: Trip,
        robots: RobotsCopy | None,
        wait: Wait,
        is_enough: Callable[[Said], object] = lambda said: False,
    ) -> Said:
        """Fill in the readings of some files, one after another, until one `is_enough`.

        `robots` is the copy for the trip's origin. It is needed only for a file that has no link.
        """
        said: list[Reading] = []
        for file in wanted:
            said.append(await self._read(file, trip, robots, wait))
            if is_enough((said[-1],)):
                break
        # While we waited for one file, another request may have renewed an earlier one.
        return (*map(partial(self._latest, trip), said[:-1]), *said[-1:])

    def drop_made_up(self, trip: Trip, said: Said) -> bool:
        """Drop the files that a middleware may have made up, and return whether there are any.

        The trip has passed every middleware, so none of them fetches this site's URLs itself.
        """
        made_up = [(one.source, one.url) for one in said if one.is_made_up and one.url]
        for source, url in made_up:
            self.by_source[source].drop_made_up(trip, FileUrl(url))
        return bool(made_up)

    async def _read(
        self, file: Reading, trip: Trip, robots: RobotsCopy | None, wait: Wait
    ) -> Reading:
        if file.problem or not file.url:
            return file
        files = self.by_source[file.source]
        address = FileUrl(file.url)
        live = not (robots.replayed if robots else files.is_replay)
        if (copy := files.current(trip, live, address)) is None:
            if robots and files.source.path and not decide_on_file(trip, robots, file.url).passes:
                return file._replace(problem=_NOT_OURS_TO_FETCH)
            link = trip.origin.host, file.url
            if link in files.barred:
                return file._replace(problem=_IS_PRIVATE)
            try:
                copy = await wait(files, trip, live, address)
            except PrivateAddress:
                files.barred[link] = True
                return file._replace(problem=_IS_PRIVATE)
        return read_from(copy, file) if copy else file._replace(is_checked=False)

    def _latest(self, trip: Trip, file: Reading) -> Reading:
        if not (file.url and file.provenance):
            return file
        copy = self.by_source[file.source].cache.peek(FileUrl(file.url), trip.agent)
        is_newer = copy and copy.file and copy.provenance is not file.provenance
        return read_from(copy, file) if copy and is_newer else file
