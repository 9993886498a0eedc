"""One crawl's parts, wired together. The two middlewares and the queue share it."""

from __future__ import annotations

import logging
import time
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.utils.asyncio import call_later
from scrapy.utils.httpobj import urlparse_cached

from .._rfc.answers import Answer
from .._rfc.freshness import Entry
from .._rfc.origins import Origin, origin_at
from .._rfc.rulings import Ruling, rule_on
from . import handback
from .audit import AuditLog
from .config import PREFIX, Config, SetupError
from .copies import Copies
from .fetcher import HOP, Fetcher
from .forbidden import RobotsForbidden, request_forbidden
from .identity import Identity
from .internals import ROBOTS_PARSED, Engine
from .lobby import Lobby
from .pacer import Pacer
from .parser import RfcRobotParser
from .progress import Progress
from .report import Report
from .rules import Job, Rules
from .seats import Seats
from .turns import Turns
from .waits import Tasks

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

    from .._fleet.link import Link
    from .queue import PoliteQueue


def origin_for(request: Request) -> Origin | None:
    parts = urlparse_cached(request)
    return origin_at(parts.scheme, parts.netloc)


class Guard:
    def __init__(self, crawler: Crawler) -> None:
        settings, clock = crawler.settings, time.monotonic
        self.crawler = crawler
        self.clock = clock
        self.config = config = Config.read(settings)
        self.identity = Identity(settings)
        self.identity.tokens(crawler.spider)  # a bad spider attribute stops the crawl here
        self.report = Report(crawler, config)
        self.engine = Engine(crawler)
        self.seats = Seats(self.engine, clock)
        self.lobby = lobby = Lobby(self.engine, self.seats, clock)
        self.fetcher = Fetcher(crawler, lobby)
        self.queues: list[PoliteQueue] = []
        # For requests in a host's line, which may outlast the copy that allowed them: when that
        # was fetched and when it expires. The copy itself has to stay free to leave the cache.
        self.judged_by: WeakKeyDictionary[Request, tuple[float, float]] = WeakKeyDictionary()
        self._tasks = tasks = Tasks()
        self._link: Link | None = None
        self.copies, turns = self._stores()
        self.pacer = Pacer(
            self.engine, lobby, tasks, turns, clock, config.max_crawl_delay, self._wake_queues
        )
        self.rules = Rules(config, settings, self.copies, self.fetcher, lobby, tasks, clock, self)
        interval = settings.getfloat("LOGSTATS_INTERVAL") or 60
        lobby.on_tick = Progress(
            lobby, self.seats, self.pacer, self.rules, self.report, self._backlog, clock, interval
        ).tick
        self._audit = None
        if config.audit_file:
            spider = crawler.spider or crawler.spidercls
            self._audit = AuditLog(config.audit_file, spider, config.delay_limit, self.report)
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)

    def _stores(self) -> tuple[Copies, Turns]:
        config = self.config
        if not config.redis_url:
            return Copies(config.cache_size, self.clock), Turns(self.clock)
        try:
            from .._fleet.copies import SharedCopies
            from .._fleet.link import Link
            from .._fleet.turns import SharedTurns
        except ImportError as error:
            raise SetupError(
                f"{PREFIX}REDIS_URL needs the redis extra: pip install 'scrapy-robots-rfc[redis]'"
                f" ({error})"
            ) from None
        self._link = link = Link(config.redis_url, self.report)
        copies = SharedCopies(link, config.cache_size, config.cache_ttl, self.clock)
        return copies, SharedTurns(link, config.max_crawl_delay, self.clock)

    def _opened(self) -> None:
        tokens = ", ".join(self.identity.tokens(self.crawler.spider))
        self.report.log(logging.INFO, "Obeying robots.txt (RFC 9309) as %s", tokens)

    async def _closed(self) -> None:
        self.lobby.close()
        self.pacer.close()
        await self._tasks.join()
        self.report.summary()
        if self._link:
            await self._link.close()
        if self._audit:
            self._audit.close()

    # Judging

    def tokens(self, request: Request) -> tuple[str, ...]:
        return self.identity.tokens(self.crawler.spider, request)

    def exemption(self, request: Request, origin: Origin) -> str | None:
        if request.meta.get("dont_obey_robotstxt"):
            return "dont_obey_robotstxt"
        return "exempt_hosts" if self.config.exempts(origin.host) else None

    def record_exempt(self, request: Request, exemption: str) -> None:
        self.report.count("exempt")
        if self._audit:
            self._audit.exempt(request, self.tokens(request)[0], exemption)

    def rule(self, request: Request, origin: Origin, entry: Entry) -> Ruling:
        """Judge a request, and take note of the delay that applies to it."""
        ruling = rule_on(entry.robots, self.tokens(request), request.url, self.config.delay_limit)
        if ruling.policy is not entry.weighed:  # reading a group takes memory
            entry.weighed = ruling.policy
            if self.copies.peek(origin.name) is entry:
                self.copies.keep(origin.name, entry)
        if entry.robots:
            delay = self.config.delay_for(ruling.crawl_delay)
            self.pacer.learn(origin.host, origin.name, entry.fetched, delay)
            if delay:
                self.report.delay(origin.host, ruling.crawl_delay or 0, delay)
        return ruling

    def enforce(self, request: Request, origin: Origin, entry: Entry, again: bool = False) -> None:
        """Judge a request, record the verdict, and raise if it is forbidden."""
        ruling = self.rule(request, origin, entry)
        if self._audit and (ruling.reason or (self.config.audit_allowed and not again)):
            self._audit.verdict(request, ruling, entry.digest)
        if ruling.reason is None:
            if not again:
                self.report.count("allowed")
            if self.pacer.delay(origin.host):
                self.judged_by[request] = entry.fetched, entry.until
            return
        verdict = ruling.verdict()
        error = RobotsForbidden(ruling.reason, ruling.agent, verdict.rule, verdict.line)
        if ruling.reason == "unreachable" and entry.outage:
            error.__cause__ = entry.outage.error
        self.report.forbidden(origin, ruling, error)
        self.crawler.signals.send_catch_log(request_forbidden, request=request, error=error)
        raise error

    def hand_back(self, request: Request) -> Request:
        """Return a request that waited when the crawl closed, or fail it if nobody can take it."""
        if self.lobby.is_direct(request):
            if HOP not in request.meta:
                self.report.abandoned(request.url)
            raise handback.Abandoned from None
        self.lobby.handed_back.add(request)
        return handback.mark(request)

    # What `Rules` tells us

    async def on_answer(self, job: Job, answer: Answer, entry: Entry) -> None:
        self.report.answer(job.origin, answer, entry)
        if self._audit:
            self._audit.answer(job.origin, answer)
        if ROBOTS_PARSED and entry.robots and not answer.problem:
            await self.crawler.signals.send_catch_log_async(
                ROBOTS_PARSED, robotparser=RfcRobotParser(entry.robots), request=job.cause
            )

    def on_copy(self, job: Job, entry: Entry) -> float:
        """Learn the delay before anything else can leave for the host, and return it."""
        self.rule(job.cause, job.origin, entry)
        return self.pacer.delay(job.origin.host)

    def on_hold(self, job: Job, entry: Entry) -> None:
        self.report.hold(job.origin, entry, self.clock())

    def on_open(self, job: Job) -> None:
        self._wake_queues(job.origin.host)

    def on_done(self, job: Job, entry: Entry | None) -> None:
        origin, held = job.origin, job.hold_ends is not None
        if held:
            queued = sum(queue.backlog(origin.host, origin) for queue in self.queues)
            self.report.count("held", len(job.waiters) + queued)
        if entry and (held or not entry.robots):
            self.report.outage_over(origin, entry, held, self.clock())
        self.pacer.set_refreshed(origin.host, True)
        # After the waiters have resumed, so that they keep their place ahead of the backlog.
        call_later(0, self._wake_queues, origin.host)

    # The queues

    def _wake_queues(self, host: str) -> None:
        for queue in self.queues:
            queue.wake(host)

    def _backlog(self, host: str) -> int:
        return sum(queue.backlog(host) for queue in self.queues)
