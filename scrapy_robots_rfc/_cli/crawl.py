"""How a command uses the project's settings and a running crawl. Only this imports `_crawl`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from itertools import chain, islice
from math import inf
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import StopDownload
from scrapy.http import Headers, Response
from scrapy.settings import BaseSettings
from scrapy.spidermiddlewares.httperror import HttpError

from .._admission.identity import AGENT, Identity
from .._admission.requests import origin_for
from .._admission.trips import Listener, RobotsCopy, Trip
from .._clock import Sleeper
from .._core import copies
from .._core.answers import Answer
from .._core.decision import Decision, decide
from .._core.errors import GivenUp, SetupError
from .._core.headers import is_challenge
from .._core.options import PREFIX, Options
from .._core.text import describe
from .._crawl.addon import NO_OPTIONAL_MIDDLEWARES, Addon
from .._crawl.config import Config
from .._crawl.forbidden import Abandoned, RobotsForbidden
from .._crawl.parts import parts_of
from .._crawl.values import choices, host, mapping
from .._fetch.records import Fetch, FetchListener
from .._pacing.limits import PATIENCE, Places
from .._reporting.words import shown
from .._rfc.origins import Origin, origin_of
from .._rfc.purposes import PURPOSES
from .._rfc.robots import RobotsTxt
from .._stores.protocol import Store, StoreError
from .._usage.checks import TdmRepFiles
from .._usage.tdmrep import PATH, TdmRep
from .inputs import quoted
from .terminal import InputError, complain

__all__ = ["AGENT", "FORCED", "Addon", "Copy", "Crawl", "SetupError", "Terms", "enforcing"]

T = TypeVar("T")

_SIDE_BY_SIDE = 1000  # most of these only wait, for a Crawl-delay or for a site that hangs
_TICK = 0.2
_GIVEN_UP = "the host has asked for a long pause"
_CACHE_WITHOUT_PAGES = 2 * _SIDE_BY_SIDE  # the caller keeps a copy for as long as it needs it
_DECISION = "_robotstxt_rfc_decision"  # a meta key: the latest verdict on a visit, or None
_WITHOUT_TAGS = (b"image/", b"audio/", b"video/", b"application/pdf", b"application/zip")

# A command enforces robots.txt on its own requests, waits out no outage and stores nothing.
FORCED: dict[str, Any] = {
    "ROBOTSTXT_OBEY": True,
    NO_OPTIONAL_MIDDLEWARES: True,
    PREFIX + "HOLD": 0,
    PREFIX + "AUDIT_FILE": None,
    PREFIX + "REDIS_URL": None,
    PREFIX + "STATE_FILE": None,
}


def forced_for_recheck(with_pages: bool) -> dict[str, Any]:
    """`recheck` shares the project's state, and requests a page just as a crawl does."""
    forced = {name: FORCED[name] for name in ("ROBOTSTXT_OBEY", PREFIX + "AUDIT_FILE")}
    if with_pages:  # of Scrapy's extensions only AutoThrottle stays, since it sets a site's pace
        return {**forced, "EXTENSIONS_BASE": {"scrapy.extensions.throttle.AutoThrottle": 0}}
    return {**forced, NO_OPTIONAL_MIDDLEWARES: True, PREFIX + "CACHE_SIZE": _CACHE_WITHOUT_PAGES}


def enforcing(settings: BaseSettings) -> dict[str, Any]:
    """Return the settings that keep a single host's `mode` and `hold` from undoing `FORCED`.

    `Terms` must have read the settings, and so checked them.
    """
    name = PREFIX + "HOSTS"
    ignored = ("mode", "hold") if settings.get(PREFIX + "HOLD") == 0 else ("mode",)
    hosts = {
        host: {
            key: value
            for key, value in mapping(name, changes, "a dict").items()
            if key.strip().lower() not in ignored
        }
        for host, changes in mapping(name, settings.get(name) or {}, "a dict").items()
    }
    return {PREFIX + "MODE": "enforce", name: hosts}


def set_purposes(settings: BaseSettings, given: list[str]) -> None:
    """Take `--purpose` as `-s` would take the setting."""
    try:
        purposes = choices("--purpose", ",".join(given) or ",", among=PURPOSES)
    except SetupError as error:
        raise InputError(str(error)) from None
    settings.set(PREFIX + "PURPOSE", purposes, "cmdline")


def host_named(text: str) -> str:
    """Return the host in a name or a URL, spelled as a crawl spells it."""
    with suppress(ValueError):
        name = text.strip()
        if name.count(":") < 2 or "/" in name or "[" in name:  # else it is a bare IPv6 address
            name = urlsplit(name if "://" in name else f"//{name}").hostname or ""
        if "*" not in name:
            return host("HOST", name)
    raise InputError(f"{quoted(text)} is not a host name such as example.com")


def store_named(settings: BaseSettings) -> tuple[str | None, str | None]:
    """Return the Redis URL and the state file that settings name, which `FORCED` will hide."""
    given = {name: settings[name] for name in (PREFIX + "REDIS_URL", PREFIX + "STATE_FILE")}
    try:
        config = Config.read(BaseSettings(given))
    except SetupError as error:
        raise StoreError(str(error)) from None
    return config.redis_url, config.state_file


class Copy(NamedTuple):
    """An origin's rules, or why there are none."""

    robots: RobotsTxt | None
    problem: str | None = None
    tdmrep: TdmRep | None = None  # if a purpose needs it
    tdmrep_problem: str | None = None  # why that is unreachable
    is_denial: bool = False  # the site turned us away from robots.txt, which counts as no file


class Visit(NamedTuple):
    """How the request for a page has ended."""

    url: str  # after redirects
    status: int = 0
    is_challenge: bool = False
    dropped: Decision | None = None  # before it was sent, or by its own headers and tags
    error: BaseException | None = None


class Terms:
    """The project's agent, and what its settings make of a robots.txt. Needs no network."""

    def __init__(self, settings: BaseSettings, spider: Spider) -> None:
        config = Config.read(settings)
        self._options, self.cache_ttl = config.options, config.cache_ttl
        self.state_file = config.state_file
        self.has_purposes = config.options.anywhere("purpose")
        self.settings = {name: settings[name] for name in sorted(settings) if PREFIX in name}
        self.tokens = Identity(settings, SimpleNamespace(spider=spider)).tokens()

    def options(self, host: str) -> Options:
        return self._options.of(host)

    def exempts(self, host: str) -> bool:
        return self._options.of(host).exempt

    def purposes(self, host: str) -> tuple[str, ...]:
        return self._options.of(host).purpose

    def only_reports(self, url: str) -> bool:
        return not self._options_for(url).enforces

    def rule(self, robots: RobotsTxt | None, tokens: tuple[str, ...], url: str) -> Decision:
        """Return what a file says, whatever permission the project has."""
        ours = self._options_for(url)
        limit = inf if ours.delay_limit is None else ours.delay_limit
        return decide(Options(max_crawl_delay=limit, also_obey=ours.also_obey), robots, tokens, url)

    def decide(self, robots: RobotsTxt | None, tokens: tuple[str, ...], url: str) -> Decision:
        """Return what the project's crawl would do."""
        return decide(self._options_for(url), robots, tokens, url)

    def _options_for(self, url: str) -> Options:
        origin = origin_of(url)
        return self._options.of(origin.host) if origin else self._options.project


class _Watcher(Listener):
    def __init__(self, tell: Callable[[Origin, Answer], None]) -> None:
        self._tell = tell

    def answered(self, fetch: Fetch, answer: Answer, copy: RobotsCopy) -> None:
        self._tell(fetch.origin, answer)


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


class _VisitFollower(Listener):
    """Follows the request for a page through redirects and rewrites, up to its callback."""

    def judged(self, trip: Trip, decision: Decision, copy: RobotsCopy | None, again: bool) -> None:
        if _DECISION in trip.request.meta:
            trip.request.meta[_DECISION] = decision

    def exempted(self, trip: Trip) -> None:
        if _DECISION in trip.request.meta:
            trip.request.meta[_DECISION] = None

    def replaced(self, trip: Trip, successor: Request) -> None:
        """A middleware may build a request from scratch, and we would wait for its end for ever."""
        request = trip.request
        if _DECISION in request.meta and successor.callback in (None, request.callback):
            successor.callback, successor.errback = request.callback, request.errback
            successor.dont_filter = True
            for key in request.meta.keys() & {_DECISION, AGENT, "allow_offsite"}:
                successor.meta.setdefault(key, request.meta[key])


class _TdmRepAccount(FetchListener):
    """Says on stderr how a site answered for tdmrep.json, unless it simply gave a file."""

    is_on = True

    def answered(self, fetch: Fetch, answer: Answer, copy: copies.Copy[TdmRep]) -> None:
        if not self.is_on:
            return
        account = f"unreachable ({answer.problem})" if answer.problem else f"HTTP {answer.status}"
        if answer.body is None:
            account += ", so it reserves nothing"
        elif copy.file and copy.file.problem:
            account += f", but {copy.file.problem}, so what it may reserve is allowed"
        elif answer.status == 200:
            return
        complain(f"{fetch.origin.name}{PATH}: {account}")


class Crawl:
    """A running crawl's way to robots.txt."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self._parts = parts = parts_of(crawler)
        self._account = _TdmRepAccount()
        # A crawl that judges its pages by purposes has these copies already.
        known = [files for files in parts.files if isinstance(files, TdmRepFiles)]
        self._tdmrep = known[0] if known else TdmRepFiles(parts, self._account)
        parts.robots.ask_once()
        self._tdmrep.ask_once()
        parts.events.add(_Warnings())
        parts.events.add(_VisitFollower())
        crawler.signals.connect(_skip_body_without_tags, signals.headers_received)
        self._asking, self._working = Places(), Places()

    def watch(self, listener: Callable[[Origin, Answer], None]) -> None:
        """Tell `listener` of each answer that the crawl gets, whichever request caused it."""
        self._parts.events.add(_Watcher(listener))

    def say_nothing(self) -> None:
        """Print no line for each origin, since there may be thousands."""
        self._account.is_on = False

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
        firsts = list(islice(todo, _SIDE_BY_SIDE))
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

    async def copy(self, origin: Origin, cause: Request) -> Copy:
        """Return the copy that the crawl's own requests are judged by, fetched if need be."""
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
                return Copy(copy.file, problem, None, _GIVEN_UP)
        problem = problem or (None if copy.file else _GIVEN_UP)
        return Copy(copy.file, problem, tdmrep, self.tdmrep_problem(origin), copy.is_denial)

    def tdmrep_problem(self, origin: Origin) -> str | None:
        copy = self._tdmrep.cache.peek(origin)
        return copy.outage.problem if copy and copy.outage else None

    def visit(self, request: Request, ended: Callable[[Visit], None]) -> None:
        """Hand a page to the scheduler, which takes the hosts in turn and keeps each one's pace."""

        def answered(response: Response) -> None:
            assert response.request
            url = _page_url(response.request)
            ended(Visit(url, response.status, is_challenge(response.headers)))

        def failed(failure: Any) -> None:
            if isinstance(error := failure.value, HttpError):
                answered(error.response)
            elif isinstance(error, RobotsForbidden):
                decision: Decision = failure.request.meta[_DECISION]
                ended(Visit(decision.url, dropped=decision))
            elif not isinstance(error, Abandoned):  # as the crawl closes
                ended(Visit(_page_url(failure.request), error=error))

        request.meta.update({_DECISION: None, "allow_offsite": True})
        request.callback, request.errback, request.dont_filter = answered, failed, True
        assert self.crawler.engine
        self.crawler.engine.crawl(request)

    async def fetch(self, url: str, cause: Request) -> Answer:
        """Fetch any URL in the way of a robots.txt, and keep nothing."""
        origin = origin_of(url) or origin_for(cause)
        assert origin
        with self._parts.admission.lookup(cause, origin) as trip:
            fetch = Fetch(self._parts.clock, trip)
            try:
                return await self._parts.attempts.make(fetch, url, fetch.options.timeout)
            finally:
                fetch.give_back_turn()


def _page_url(request: Request) -> str:
    """A middleware may send a request to a proxy's API, whose own URL holds the user's key."""
    decision: Decision | None = request.meta[_DECISION]
    return decision.url if decision else request.url


def _skip_body_without_tags(headers: Headers, request: Request) -> None:
    """Only a page's headers and meta tags are read, so a film or a PDF need not be downloaded."""
    kind = (headers.get("Content-Type") or b"").lower()
    if _DECISION in request.meta and kind.startswith(_WITHOUT_TAGS) and b"xml" not in kind:
        raise StopDownload(fail=False)
