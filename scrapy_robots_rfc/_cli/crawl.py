"""All that the commands take from the crawl's code. No other module here imports `_crawl`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from .._admission.events import Listener
from .._admission.owners import Job
from .._core.answers import Answer
from .._core.decision import Decision, decide
from .._core.options import Options
from .._core.refresh import OriginRefresh
from .._crawl.addon import Addon
from .._crawl.config import PREFIX, Config
from .._crawl.extras import LEFT_OUT
from .._crawl.identity import Identity
from .._crawl.reporting.output import about, cause_of
from .._crawl.requests import origin_for
from .._crawl.values import SetupError, choices, mapping
from .._crawl.wiring import wiring_of
from .._rfc.origins import Origin, origin_of
from .._rfc.purposes import PURPOSES
from .._rfc.robots import RobotsTxt
from .._rfc.rulings import Ruling, rule_on
from .._usage.tdmrep import TdmRep
from .._wishes.checks import reservations_for
from .tdmrep import TdmRepAccount
from .terminal import InputError

__all__ = [
    "FORCED",
    "Addon",
    "Copy",
    "Crawl",
    "SetupError",
    "Terms",
    "about",
    "cause_of",
    "enforcing",
    "set_purposes",
]

# A command enforces robots.txt on its own requests, waits out no outage and stores nothing.
FORCED: dict[str, Any] = {
    "ROBOTSTXT_OBEY": True,
    LEFT_OUT: True,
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


class Copy(NamedTuple):
    """An origin's rules, or why there are none."""

    robots: RobotsTxt | None
    problem: str | None = None
    tdmrep: TdmRep | None = None  # if a purpose needs it


class Terms:
    """The project's agent, and what its settings make of a robots.txt. Needs no network."""

    def __init__(self, settings: BaseSettings, spider: Spider) -> None:
        self._options = Config.read(settings).options
        self.tokens = Identity(settings, lambda: spider).tokens()

    def exempts(self, host: str) -> bool:
        return self._options.of(host).exempt

    def purposes(self, host: str) -> tuple[str, ...]:
        return self._options.of(host).purpose

    def only_reports(self, url: str) -> bool:
        return not self._options_for(url).enforces

    def rule(self, robots: RobotsTxt | None, tokens: tuple[str, ...], url: str) -> Ruling:
        """Return what a file says, whatever leave the project has."""
        return rule_on(robots, tokens, url, self._options_for(url).delay_limit)

    def decide(self, robots: RobotsTxt | None, tokens: tuple[str, ...], url: str) -> Decision:
        """Return what the project's crawl would do."""
        return decide(self._options_for(url), robots, tokens, url)

    def _options_for(self, url: str) -> Options:
        origin = origin_of(url)
        return self._options.of(origin.host) if origin else self._options.project


class _Watcher(Listener):
    def __init__(self, tell: Callable[[Origin, Answer], None]) -> None:
        self._tell = tell

    def answered(self, job: Job, answer: Answer, known: OriginRefresh) -> None:
        self._tell(job.origin, answer)


class Crawl:
    """A running crawl's way to robots.txt."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self._wiring = wiring_of(crawler)
        self._reservations = reservations_for(self._wiring, TdmRepAccount())

    def watch(self, listener: Callable[[Origin, Answer], None]) -> None:
        """Tell `listener` of each answer that the crawl gets, whichever request caused it."""
        self._wiring.parts.events.add(_Watcher(listener))

    async def copy(self, origin: Origin, cause: Request) -> Copy:
        """Return the copy that the crawl's own requests are judged by, fetched if need be."""
        known = await self._wiring.questions.copy(cause, origin)
        with self._wiring.questions.trip(cause, origin) as trip:
            tdmrep = await self._reservations.file_for(trip, known, trip.host.options.purpose)
        return Copy(known.robots, known.outage.problem if known.outage else None, tdmrep)

    async def fetch(self, url: str, cause: Request) -> Answer:
        """Fetch any URL in the way of a robots.txt, and keep nothing."""
        origin = origin_of(url) or origin_for(cause)
        assert origin
        with self._wiring.questions.trip(cause, origin) as trip:
            job = Job(self._wiring.clock, trip, replay=False)
            job.result = OriginRefresh()  # no delay is learnt from it, so it keeps no turn
            return await self._wiring.fetcher.fetch(job, job.options.timeout, url)
