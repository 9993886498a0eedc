"""Opening a crawl, and closing it in order."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from scrapy import signals

from .._admission.admission import Admission
from .._admission.identity import Identity
from .._admission.lanes import QueueControl
from .._admission.next_run import NextRun
from .._admission.under_way import Trips
from .._fetch.files import Files
from .._fetch.records import body_limit_for
from .._pacing.hosts import Hosts
from .._reporting.progress import Progress
from .._reporting.reports import Reports
from .._scrapy.check import UnsupportedScrapy, check_engine
from .._scrapy.engine import Engine
from .._scrapy.handlers import Handlers
from .process import Process

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    crawler: Crawler
    process: Process
    engine: Engine
    identity: Identity
    hosts: Hosts
    files: Sequence[Files[Any]]
    queue_control: QueueControl
    trips: Trips
    admission: Admission
    next_run: NextRun | None
    reports: Reports
    progress: Progress

    def begin(self) -> None:
        self.process.crawlers += 1
        self.crawler.signals.connect(self.admission.headers_received, signals.headers_received)
        self.crawler.signals.connect(self._opened, signals.spider_opened)
        self.crawler.signals.connect(self._closed, signals.spider_closed)

    def attach(self, downloader: Any) -> None:
        """Take the downloader, which Scrapy finishes building after our middleware."""
        limits = self.process.idle_connections, self.process.open_files
        self.engine.attach(downloader, Handlers(downloader, *limits, body_limit_for))

    def _opened(self) -> None:
        engine = self.crawler.engine
        assert engine
        log = self.reports.log
        try:
            check_engine(engine)
        except UnsupportedScrapy as error:
            log.say(logging.ERROR, "%s", error)
            self.admission.close()
            engine.pause()
            self.hosts.clock.start(engine.close_spider_async(reason="robotstxt_unsupported_scrapy"))
            return
        self.engine.opened(on_closing=self._closing)
        has_our_queue = bool(self.queue_control.queues)
        self.engine.follow_scheduler(has_our_queue)
        log.opened(self.identity.tokens(), self.hosts.options.project, has_our_queue)
        self.reports.opened()
        self.progress.start(self.crawler.settings.getfloat("LOGSTATS_INTERVAL") or 60)

    def _closing(self) -> None:
        self.admission.close()
        self.progress.closing()
        self.reports.closing(self.trips.has_sent_page())
        if self.next_run:
            self.next_run.closing()

    async def _closed(self) -> None:
        self.progress.stop()
        self.process.crawlers -= 1
        try:
            self.admission.close()
            self.trips.spider_closed()
            for files in self.files:
                await files.close()
            self.admission.closed()
            if self.hosts.store:
                await self.hosts.store.close()
            self.hosts.close()
            self.reports.sum_up()
        finally:
            self.reports.close()
