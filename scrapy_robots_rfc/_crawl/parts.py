"""Building one crawl's parts from its settings, and closing them."""

from __future__ import annotations

import logging
import secrets
import sys
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from scrapy import signals
from scrapy.utils.asyncio import is_asyncio_available

from .._admission.admission import Admission
from .._admission.canaries import Canaries
from .._admission.identity import Identity
from .._admission.lanes import QueueControl
from .._admission.trips import Events, Listener, State
from .._clock import AsyncioClock, Clock, TwistedClock
from .._core.errors import SetupError
from .._fetch.attempts import Attempts
from .._fetch.domains import domain_of
from .._fetch.downloads import Downloads
from .._fetch.files import RobotsFiles
from .._fetch.holds import Holds
from .._fetch.records import body_limit_for
from .._fetch.resolver import Resolver
from .._fetch.stacks import Stacks
from .._pacing.hosts import Host, Hosts, Paces
from .._pacing.limits import NewNames, Sockets
from .._pacing.waits import Waits
from .._reporting.audit import AuditLog
from .._reporting.changes import Changes
from .._reporting.log import ClampWarning, Log
from .._reporting.preview import Preview
from .._reporting.progress import Progress
from .._reporting.stats import Stats
from .._reporting.stored_pauses import StoredPauses
from .._reporting.summary import BlockedThreshold, ContractNotes, Summary
from .._scrapy.check import UnsupportedScrapy, check_engine
from .._scrapy.engine import Engine, is_resolved
from .._scrapy.handlers import Handlers
from .._scrapy.shell import is_attended
from .._stores.client import StoreClient
from .._stores.protocol import Store, StoreError
from .addon import (
    Addon,
    check_optional_middlewares,
    checks_contracts,
    installed_addon,
    setup_errors_shown,
)
from .config import Config
from .lookups import Lookups
from .next_run import NextRun

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


def open_file_limit() -> int:
    """Return the limit that queue files, idle connections and robots.txt each take a share of."""
    if sys.platform == "win32":
        return 512  # that of select() and of the C library
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return soft if soft > 0 else 1 << 20


class Process:
    """What the crawlers of one event loop share."""

    def __init__(self) -> None:
        self.open_files = open_file_limit() // 4  # for fetches, and as many for idle connections
        self.paces = Paces()
        self.sockets = Sockets(self.open_files)
        self.new_names = NewNames(is_resolved)
        self.crawlers = 0

    def idle_connections(self) -> int:
        """Return how many each crawler may keep open."""
        return self.open_files // (self.crawlers or 1) or 1


_local = threading.local()  # without a reactor, each thread may run an event loop of its own


def this_process() -> Process:
    process: Process = vars(_local).get("process") or vars(_local).setdefault("process", Process())
    return process


def forget_hosts() -> None:
    """Forget every host's pace, as a new process would. Tests call this between crawls."""
    vars(_local).clear()


def parts_of(crawler: Crawler) -> Parts:
    """Return a crawl's parts, and build them if this is the first of our components to ask."""
    with setup_errors_shown():
        addon = installed_addon(crawler)
        addon._parts = addon._parts or Parts(crawler)
    parts: Parts = addon._parts
    return parts


def built_parts(crawler: Crawler) -> Parts | None:
    """Return a crawl's parts, if the add-on is on and the engine has been built."""
    parts: Parts | None = getattr(crawler.get_addon(Addon), "_parts", None)
    return parts


class Parts(Listener):
    """The objects that our middlewares, downloader and queue share. Nothing below imports this."""

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.stats
        self._crawler, self._process = crawler, this_process()
        self.config = config = Config.read(crawler.settings)
        check_optional_middlewares(crawler.settings)
        self.identity = identity = Identity(crawler.settings, crawler)
        identity.tokens()  # a bad spider attribute stops the crawl here
        self.clock: Clock = AsyncioClock() if is_asyncio_available() else TwistedClock()
        self.engine = engine = Engine(crawler)
        self.events = events = Events()
        self._run = secrets.token_hex(6)  # it tells this run's records and evidence from others'
        self.log = Log(crawler, self.clock)
        self.stats = Stats(crawler.stats, lambda *lane: self.admission.queue_control.backlog(*lane))
        with ExitStack() as undo:
            if store := _open_store(config):
                undo.callback(store.close)
            self.audit = self._open_audit_log()
            undo.pop_all()

        client = StoreClient(store, self.clock, events) if store else None
        self.hosts = hosts = Hosts(
            self._process.paces,
            config.options,
            self.clock,
            client,
            engine.slots.delay,
            domain_of,
            events,
        )
        stacks = Stacks(crawler.settings, config.inherit_meta)
        trips: dict[Any, Any] = {}
        self.downloads = Downloads(
            engine,
            hosts,
            self._process.sockets,
            self._process.new_names,
            stacks,
            events,
            lambda: (
                trip for trip in trips.values() if trip.state in (State.ENTERED, State.JUDGED)
            ),
        )
        canaries = Canaries(crawler, engine, self.clock)
        waits = Waits(self.clock, config.options.project.hold, trips, canaries, events)
        resolver = Resolver(self.clock, engine.is_from_system_resolver, self.log.resolver_changed)
        holds = Holds(
            self.clock,
            waits,
            resolver,
            crawler.settings.getfloat("DOWNLOAD_TIMEOUT"),
            is_attended(),
        )
        self.attempts = Attempts(
            crawler, engine, self.clock, self.downloads, holds, self.log.short_of_sockets
        )
        self.robots = RobotsFiles(hosts, self.attempts, events, config.cache_size, config.cache_ttl)
        self.files: list[Any] = [self.robots]  # and tdmrep.json, if a purpose needs it
        queue_control = QueueControl(
            engine, self.clock, self.robots, self._process.new_names, waits
        )
        self.admission = admission = Admission(
            crawler,
            engine,
            hosts,
            self.robots,
            identity,
            trips,
            queue_control,
            canaries,
            waits,
            events,
            self._run,
        )
        self.lookups = Lookups(admission, self.robots, identity)
        self.next_run = NextRun(crawler, self.stats) if crawler.settings["JOBDIR"] else None
        if client:
            client.follow_pauses(self._paused_by_another_worker, admission.places.holders.__len__)
        self._add_listeners()

        self._process.crawlers += 1
        crawler.signals.connect(admission.headers_received, signals.headers_received)
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)

    def attach(self, downloader: Any) -> None:
        """Take the downloader, which Scrapy finishes building after our middleware."""
        limits = self._process.idle_connections, self._process.open_files
        self.engine.attach(downloader, Handlers(downloader, *limits, body_limit_for))

    def _open_audit_log(self) -> AuditLog | None:
        config, spider = self.config, self._crawler.spider or self._crawler.spidercls
        if not config.audit_file:
            return None
        say, stats = self.log.say, self.stats
        path, with_allowed = config.audit_file, config.audit_allowed
        return AuditLog(path, with_allowed, spider, self._run, say, stats, self.clock)

    def _add_listeners(self) -> None:
        options, say, stats = self.config.options, self.log.say, self.stats
        store = self.hosts.store
        self._pauses = pauses = StoredPauses(say, self.clock, store.store.name) if store else None
        self._summary = Summary(say, stats, pauses.explain if pauses else None)
        record_change = self.audit.changed if self.audit else None
        self._changes = Changes(self._crawler.signals, self.hosts, say, stats, record_change)
        self.robots.on_new_copy = self._changes.compare
        self._progress = Progress(say, self.admission, self.hosts, self.robots.fetches)
        self._preview = None
        if not options.project.enforces or options.in_mode("report"):
            record = self.audit.delayed if self.audit else None
            self._preview = Preview(say, stats, self.clock, options, record)
        listeners = [self.admission.queue_control, self, stats, self.log, self._summary]
        optional = self.audit, self._preview, self.next_run, pauses
        for listener in filter(None, (*listeners, self._changes, *optional)):
            self.events.add(listener)
        if options.anywhere("clamp_crawl_delay"):
            self.events.add(ClampWarning(say))
        if checks_contracts():
            self.events.add(ContractNotes())
        if share := self.config.blocked_threshold:
            self.events.add(threshold := BlockedThreshold(share, self._summary))
            self._crawler.signals.connect(threshold.spider_idle, signals.spider_idle)

    # What passes between the hosts, the slots and the store

    def delay_changed(self, host: Host) -> None:
        self.engine.slots.show_delay(host.name, host.delay)

    def store_is_back(self, store: Store) -> None:
        for host in self.hosts.by_name.values():
            host.announce_pause()

    def _paused_by_another_worker(self, name: str, seconds: float) -> None:
        assert self._pauses
        (host := self.hosts.get(name)).paused_by_another_worker(seconds)
        self._pauses.heard(host, seconds)

    # Opening and closing

    def _opened(self) -> None:
        engine, options = self._crawler.engine, self.config.options
        assert engine
        try:
            check_engine(engine)
        except UnsupportedScrapy as error:
            self.log.say(logging.ERROR, "%s", error)
            self.admission.close()
            engine.pause()
            self.clock.start(engine.close_spider_async(reason="robotstxt_unsupported_scrapy"))
            return
        self.engine.opened(on_closing=self._closing)
        has_our_queue = bool(self.admission.queue_control.queues)
        self.engine.follow_scheduler(has_our_queue)
        self.log.opened(self.identity.tokens(), options.project, has_our_queue)
        if self._preview:
            self._preview.opened()
        self._progress.start(self._crawler.settings.getfloat("LOGSTATS_INTERVAL") or 60)

    def _closing(self) -> None:
        self.admission.close()
        self._progress.closing()
        self._summary.closing()
        if self.next_run:
            self.next_run.closing()
        if self._preview:
            self._preview.closing()

    async def _closed(self) -> None:
        self._progress.stop()
        self._process.crawlers -= 1
        try:
            self.admission.spider_closed()
            for files in self.files:
                await files.close()
            self.admission.closed()
            if self.hosts.store:
                await self.hosts.store.close()
            self.hosts.close()
            self._summary.closed()
            self._changes.closed()
            if self._preview:
                self._preview.closed()
        finally:
            if self.audit:
                self.audit.close()


def _open_store(config: Config) -> Store | None:
    """Connect while the crawl is built, though that blocks, so that a bad store stops the crawl."""
    try:
        if config.redis_url:
            from .._stores.redis.store import RedisStore

            return RedisStore(config.redis_url, config.options.longest_delay)
        if config.state_file:
            from .._stores.sqlite.store import SqliteStore  # not every Python has sqlite3

            return SqliteStore(config.state_file, config.options.longest_delay)
    except StoreError as error:
        raise SetupError(str(error)) from None
    return None
