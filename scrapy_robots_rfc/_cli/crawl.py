"""How a command uses the project's settings and a running crawl. Only this imports `_crawl`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from itertools import chain, islice
from math import inf
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from .._admission.identity import Identity
from .._admission.requests import origin_for
from .._admission.trips import Listener, RobotsCopy
from .._clock import Sleeper
from .._core import copies
from .._core.answers import Answer
from .._core.decision import Decision, decide
from .._core.errors import SetupError
from .._core.options import PREFIX, Options
from .._crawl.addon import NO_OPTIONAL_MIDDLEWARES, Addon
from .._crawl.config import Config
from .._crawl.parts import parts_of
from .._crawl.values import choices, host, mapping
from .._fetch.records import Fetch, FetchListener
from .._pacing.limits import PATIENCE, Places
from .._rfc.origins import Origin, origin_of
from .._rfc.purposes import PURPOSES
from .._rfc.robots import RobotsTxt
from .._stores.protocol import StoreError
from .._usage.checks import TdmRepFiles
from .._usage.tdmrep import PATH, TdmRep
from .inputs import quoted
from .terminal import InputError, complain

__all__ = ["FORCED", "Addon", "Copy", "Crawl", "SetupError", "Terms", "enforcing", "set_purposes"]

T = TypeVar("T")

_SIDE_BY_SIDE = 1000  # most of these only wait, for a Crawl-delay or for a site that hangs
_TICK = 0.2

# A command enforces robots.txt on its own requests, waits out no outage and stores nothing.
FORCED: dict[str, Any] = {
    "ROBOTSTXT_OBEY": True,
    NO_OPTIONAL_MIDDLEWARES: True,
    PREFIX + "HOLD": 0,
    PREFIX + "AUDIT_FILE": None,
    PREFIX + "REDIS_URL": None,
    PREFIX + "STATE_FILE": None,
}


def enforcing(settings: BaseSettings) -> dict[str, Any]:
    """Return what to set so that no mode, and no host's own hold, applies to a command's requests.

    `Terms` must have read the settings, and so checked them.
    """
    name = PREFIX + "HOSTS"
    hosts = {
        host: {
            key: value
            for key, value in mapping(name, changes, "a dict").items()
            if key.strip().lower() not in ("mode", "hold")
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
    raise InputError(f"{quoted(text)} is no host name such as example.com")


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


class Terms:
    """The project's agent, and what its settings make of a robots.txt. Needs no network."""

    def __init__(self, settings: BaseSettings, spider: Spider) -> None:
        config = Config.read(settings)
        self._options, self.cache_ttl = config.options, config.cache_ttl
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


class _TdmRepAccount(FetchListener):
    """Says on stderr how a site answered for tdmrep.json, unless it simply gave a file."""

    def answered(self, fetch: Fetch, answer: Answer, copy: copies.Copy[TdmRep]) -> None:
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
        self._parts = parts_of(crawler)
        self._tdmrep = TdmRepFiles(self._parts, _TdmRepAccount())
        self._asking = Places()

    def watch(self, listener: Callable[[Origin, Answer], None]) -> None:
        """Tell `listener` of each answer that the crawl gets, whichever request caused it."""
        self._parts.events.add(_Watcher(listener))

    def sleeper(self) -> Sleeper:
        return Sleeper(self._parts.clock)

    async def side_by_side(
        self,
        work: Callable[[T], Awaitable[None]],
        items: Iterable[T],
        tick: Callable[[], None] = lambda: None,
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
        with self._parts.admission.lookup(cause, origin) as trip:
            tdmrep = await self._tdmrep.file_for(trip, copy)
        return Copy(copy.file, copy.outage.problem if copy.outage else None, tdmrep)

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
