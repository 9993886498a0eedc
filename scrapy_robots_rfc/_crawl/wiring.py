"""Building one crawl's parts from its settings, and closing them."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from scrapy import signals

from .._admission.assembly import Assembly
from .._admission.copies import Copies
from .._scrapy.check import UnsupportedScrapy, check_engine
from .._scrapy.engine import Engine
from .._scrapy.handlers import Handlers
from .._scrapy.pools import Pools
from .._stores.protocol import Store, StoreError
from .._stores.redis.store import RedisStore
from .._stores.sqlite.store import SqliteStore
from .addon import installed_addon
from .arrivals import Arrivals
from .config import Config
from .extras import check_extras
from .fetcher import Fetcher
from .gate import Gate
from .hops import limit_for
from .identity import Identity
from .process import open_file_limit, running_clock, this_process
from .questions import Questions
from .refusals import Refusals
from .reporting.audit import AuditLog
from .reporting.contracts import Contracts
from .reporting.log import Log
from .reporting.losses import Losses
from .reporting.output import Output
from .reporting.preview import Preview
from .reporting.progress import Progress
from .reporting.stats import Stats
from .reporting.summary import Summary
from .stacks.final_urls import FinalUrls
from .stacks.page_loads import PageLoads
from .stacks.rewrites import Rewrites
from .threshold import Threshold
from .travel import Travel
from .values import SetupError
from .wire import Wire

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


def wiring_of(crawler: Crawler) -> Wiring:
    addon = installed_addon(crawler)
    addon._wiring = addon._wiring or Wiring(crawler)
    wiring: Wiring = addon._wiring
    return wiring


class Wiring:
    """Where the components that Scrapy builds find their parts. No part holds it."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self.config = config = Config.read(crawler.settings)
        check_extras(crawler.settings, config.options)
        self.identity = Identity(crawler.settings, lambda: crawler.spider)
        self.identity.tokens()  # a bad spider attribute stops the crawl here
        self.output = output = Output(crawler)
        self.clock = clock = running_clock()
        self.engine = Engine(crawler)
        self.copies = copies = Copies(config.cache_size, config.cache_ttl, clock)
        self._travel = Travel(crawler.settings, config.inherit_meta)
        self.fetcher = Fetcher(crawler, self.engine, self._travel)

        with ExitStack() as undo:
            if store := _open_store(config):
                undo.callback(store.close)
            self._audit = AuditLog(config, crawler, output, clock) if config.audit_file else None
            undo.pop_all()

        self.parts = parts = Assembly(
            clock, this_process(), self.engine, self.fetcher, config.options, copies, store
        )
        self.arrivals = Arrivals(crawler, parts.trips, parts.events)
        self.questions = Questions(
            self.identity, copies, parts.origins, parts.trips, config.options
        )
        self._losses = losses = Losses(output)
        self._summary = Summary(output, losses)
        self._preview = None
        if not config.options.project.enforces or config.options.in_mode("report"):
            record = self._audit.delayed if self._audit else None
            self._preview = Preview(output, clock, config.options, record)
        self._page_loads = None
        if crawler.settings["PLAYWRIGHT_ABORT_REQUEST"]:
            self._page_loads = PageLoads(self.questions, copies, parts.admission)
        interval = crawler.settings.getfloat("LOGSTATS_INTERVAL") or 60
        self._progress = Progress(
            output, clock, interval, parts.trips, parts.hosts, parts.jobs, parts.room, parts.intake
        )
        for listener in (Stats(output, parts.intake), Log(output, clock), losses, self._summary):
            parts.events.add(listener)
        for optional in filter(None, (self._audit, self._preview)):
            parts.events.add(optional)
        if Contracts.are_checked():
            parts.events.add(Contracts())
        if config.blocked_threshold:
            parts.events.add(threshold := Threshold(config.blocked_threshold, losses))
            crawler.signals.connect(threshold.spider_idle, signals.spider_idle)
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)

    def gate_for(self, downloader: Any) -> Gate:
        crawler, engine, parts = self._crawler, self.engine, self.parts
        engine.downloader = downloader
        pools = Pools(downloader.handlers, this_process().idle_connections, open_file_limit() // 4)
        rewrites = Rewrites(self.identity)
        final_urls = FinalUrls(engine, parts.trips, parts.admission, self.arrivals)
        wire = Wire(
            Handlers(downloader.handlers, pools, limit_for),
            self._travel,
            rewrites,
            self._page_loads,
            parts.admission,
            parts.trips,
            parts.fetches,
            self.arrivals,
            Refusals(crawler, self.clock),
            parts.events,
        )
        crawler.signals.connect(wire.headers_received, signals.headers_received)
        gate = Gate(
            *(engine, self.identity, self.fetcher, self.arrivals, wire),
            rewrites,
            final_urls,
            *(parts.trips, parts.admission, parts.hosts, parts.room, parts.intake),
        )
        parts.events.add(gate)
        return gate

    def _opened(self) -> None:
        engine = self._crawler.engine
        assert engine
        try:
            check_engine(engine)
        except UnsupportedScrapy as error:
            self.output.log(logging.ERROR, "%s", error)
            self.parts.trips.close()
            engine.pause()
            self.clock.start(engine.close_spider_async(reason="robotstxt_unsupported_scrapy"))
            return
        self.engine.opened(on_closing=self._closing)
        self._summary.opened(
            self.identity.tokens(), self.config.options.project, bool(self.parts.intake.queues)
        )
        if self._preview:
            self._preview.opened()
        self._progress.start()

    def _closing(self) -> None:
        self.parts.trips.close()
        self._losses.closing()
        if self._preview:
            self._preview.closing()

    async def _closed(self) -> None:
        self._progress.stop()
        try:
            await self.parts.close()
            self._summary.closed()
            if self._preview:
                self._preview.closed()
        finally:
            if self._audit:
                self._audit.close()


def _open_store(config: Config) -> Store | None:
    """This blocks, but only an error that is raised while starting can stop a crawl."""
    try:
        if config.redis_url:
            return RedisStore(config.redis_url, config.options.longest_delay)
        if config.state_file:
            return SqliteStore(config.state_file, config.options.longest_delay)
    except StoreError as error:
        raise SetupError(str(error)) from None
    return None
