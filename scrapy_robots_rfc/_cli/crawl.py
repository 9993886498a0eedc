"""All that the commands take from the crawl's code. No other module here imports `_crawl`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from .._crawl.addon import Addon, guard_of
from .._crawl.config import PREFIX, Config, SetupError
from .._crawl.identity import Identity
from .._crawl.report import cause_of
from .._rfc.answers import Answer
from .._rfc.origins import Origin
from .._rfc.robots import RobotsTxt
from .._rfc.rulings import Ruling, rule_on

__all__ = ["FORCED", "Addon", "Copy", "Crawl", "SetupError", "Terms", "cause_of"]

# A command enforces robots.txt on its own requests, waits out no outage and stores nothing.
FORCED: dict[str, Any] = {
    "ROBOTSTXT_OBEY": True,
    PREFIX + "HOLD": 0,
    PREFIX + "AUDIT_FILE": None,
    PREFIX + "REDIS_URL": None,
}


class Copy(NamedTuple):
    """An origin's rules, or why there are none."""

    robots: RobotsTxt | None
    problem: str | None = None


class Terms:
    """The project's agent, and what its settings make of a robots.txt. Needs no network."""

    def __init__(self, settings: BaseSettings, spider: Spider) -> None:
        self._config = Config.read(settings)
        self.tokens = Identity(settings).tokens(spider)

    def exempts(self, host: str) -> bool:
        return self._config.exempts(host)

    def rule(self, robots: RobotsTxt | None, tokens: tuple[str, ...], url: str) -> Ruling:
        return rule_on(robots, tokens, url, self._config.delay_limit)


class Crawl:
    """A running crawl's way to robots.txt."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self._guard = guard_of(crawler)

    def watch(self, listener: Callable[[Origin, Answer], None]) -> None:
        """Tell `listener` of each answer that the crawl gets, whichever request caused it."""
        report = self._guard.report
        record = report.answer

        def answer(origin: Origin, answer: Answer, entry: Any) -> None:
            record(origin, answer, entry)
            listener(origin, answer)

        report.answer = answer  # type: ignore[method-assign]

    async def copy(self, origin: Origin, cause: Request) -> Copy:
        """Return the copy that the crawl's own requests are judged by, fetched if need be."""
        rules = self._guard.rules
        entry = rules.current(origin) or await rules.wait_for(origin, cause)
        return Copy(entry.robots, entry.outage.problem if entry.outage else None)

    async def fetch(self, url: str, cause: Request) -> Answer:
        """Fetch any URL in the way of a robots.txt, and keep nothing."""
        return await self._guard.fetcher.fetch(url, cause)
