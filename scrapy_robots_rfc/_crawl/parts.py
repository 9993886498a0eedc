"""The one place that builds a crawl's objects, each whole and with all that it needs."""

from __future__ import annotations

import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from scrapy import signals
from scrapy.spiders import SitemapSpider
from scrapy.utils.asyncio import is_asyncio_available

from .._admission.admission import Admission, call_off
from .._admission.canaries import Canaries
from .._admission.engine_pause import EnginePause
from .._admission.events import Events
from .._admission.failures import Failures
from .._admission.identity import Identity
from .._admission.lanes import QueueControl
from .._admission.lookups import Lookups
from .._admission.media import MediaBacklog
from .._admission.next_run import NextRun
from .._admission.own_fetching import OwnFetching
from .._admission.page_loads import PageLoads
from .._admission.page_stacks import PageStacks
from .._admission.retries import Retries
from .._admission.under_way import StuckTrips, Trips
from .._admission.verdicts import Verdicts
from .._admission.waiting import WaitingTrips
from .._clock import AsyncioClock, Clock, TwistedClock
from .._core.copies import Cache
from .._core.errors import SetupError
from .._core.options import OptionsByHost
from .._fetch.attempts import Attempts
from .._fetch.changes import ChangeWatch
from .._fetch.domains import domain_of
from .._fetch.downloads import Downloads
from .._fetch.files import RobotsFiles, Terms
from .._fetch.holds import Holds
from .._fetch.records import Fetch
from .._fetch.requests import FileRequests
from .._fetch.resolver import Resolver
from .._pacing.hosts import Hosts
from .._pacing.limits import Places
from .._pacing.waits import Waits
from .._reporting.audit import AuditLog
from .._reporting.changes import Changes
from .._reporting.log import ClampWarning, Log
from .._reporting.opt_out_files import FileReport
from .._reporting.preview import Preview
from .._reporting.progress import Progress
from .._reporting.reports import Reports
from .._reporting.stats import Stats
from .._reporting.stored_pauses import StoredPauses
from .._reporting.summary import BlockedThreshold, ContractNotes, Summary
from .._rfc.internal import memory_size
from .._scrapy.engine import Engine
from .._scrapy.scheduler import SchedulerWatch
from .._scrapy.shell import is_attended
from .._stacks.known import build_stacks
from .._stacks.relays import Repeats
from .._stores.client import StoreClient
from .._stores.protocol import Store, StoreError
from .addon import (
    Addon,
    check_optional_middlewares,
    checks_contracts,
    installed_addon,
    setup_errors_shown,
    wants_usage,
)
from .config import Config
from .errand import ERRAND, Errand
from .port import QueuePort
from .process import this_process
from .run import Run
from .sitemap_start import SitemapStart

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

    from .._usage.files import OptOutFiles
    from .._usage.pages import Nofollow, PageCheck


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What is needed by the components that Scrapy builds, and so that we cannot give it to.

    Each takes its own few when it is built, and keeps no reference to this record.
    """

    run: Run
    clock: Clock
    engine: Engine
    options: OptionsByHost
    identity: Identity
    attempts: Attempts
    downloads: Downloads
    trips: Trips
    waiting: WaitingTrips
    media: MediaBacklog
    queue_control: QueueControl
    admission: Admission
    own_fetching: OwnFetching
    lookups: Lookups
    page_stacks: PageStacks
    queue_port: QueuePort
    sitemap_start: SitemapStart | None
    opt_out_files: OptOutFiles | None
    page_check: PageCheck | None
    nofollow: Nofollow | None


def parts_of(crawler: Crawler) -> Parts:
    """Return a crawl's parts, and build them if this is the first of our components to ask."""
    with setup_errors_shown():
        addon = installed_addon(crawler)
        addon._parts = addon._parts or _build(crawler)
    parts: Parts = addon._parts
    return parts


def built_parts(crawler: Crawler) -> Parts | None:
    """Return a crawl's parts, if the add-on is on and the engine has been built."""
    parts: Parts | None = getattr(crawler.get_addon(Addon), "_parts", None)
    return parts


def _build(crawler: Crawler) -> Parts:
    """Build from the bottom up, in the order of the package's layers."""
    settings = crawler.settings
    config = Config.read(settings)
    options = config.options
    check_optional_middlewares(settings)
    identity = Identity(settings, crawler)
    identity.tokens()  # a bad spider attribute stops the crawl here
    errand: Errand | None = getattr(crawler.spidercls, ERRAND, None)
    has_usage = wants_usage(settings, options)
    process = this_process()
    clock: Clock = AsyncioClock() if is_asyncio_available() else TwistedClock()
    engine = Engine(crawler)
    stacks = build_stacks(settings, config.inherit_meta)
    repeats = Repeats(stacks)
    events = Events()
    run_id = secrets.token_hex(6)  # it tells this run's records and evidence from others'

    with ExitStack() as undo:
        if store := _open_store(config):
            undo.callback(store.close)
        client = StoreClient(store, clock, events) if store else None

        # Pace, and the order of the queue
        places = Places(engine.concurrency)
        hosts = Hosts(
            process.paces, options, clock, client, engine.slots, places, domain_of, events
        )
        trips = Trips(hosts, identity, engine.slots, events, run_id)
        undo.callback(trips.closed)
        canaries = Canaries(crawler, engine, clock, repeats)
        waits = Waits(clock, options.project.hold, trips.by_request, canaries, events)
        cache = Cache(config.cache_size, memory_size, clock.now)
        fetches: dict[str, Fetch] = {}
        queue_control = QueueControl(engine, clock, cache, fetches, process.new_names, waits)

        reports = _build_reports(crawler, config, run_id, hosts, queue_control, events, errand)
        undo.pop_all()
    log = reports.log

    # Getting robots.txt
    requests = FileRequests(settings, config.inherit_meta, stacks)
    downloads = Downloads(
        engine, hosts, process.sockets, process.new_names, requests, events, trips.in_middlewares
    )
    resolver = Resolver(clock, engine.is_from_system_resolver, log.resolver_changed)
    holds = Holds(clock, waits, resolver, settings.getfloat("DOWNLOAD_TIMEOUT"), is_attended())
    attempts = Attempts(crawler, engine, clock, downloads, holds, log.short_of_sockets)
    terms = Terms(config.cache_ttl, asks_once=errand is not None)
    sitemap_start = SitemapStart(cache) if issubclass(crawler.spidercls, SitemapSpider) else None
    dependents = (queue_control, sitemap_start) if sitemap_start else (queue_control,)
    changes = ChangeWatch(clock, client, events)
    robots = RobotsFiles(
        cache, fetches, hosts, attempts, events, terms, dependents, changes.compare
    )

    # Verdicts
    media = MediaBacklog(engine, places, fetches)
    pause = EnginePause(engine, clock)
    waiting = WaitingTrips(engine, SchedulerWatch(crawler), queue_control, media, pause)
    opt_out_files = hours = purposes = None
    if errand or (has_usage and options.anywhere("purpose")):
        from .._usage.files import OptOutFiles

        report = partial(FileReport, reports.stats, log.say, reports.audit, events)
        listener_for = (errand and errand.listener_for) or report
        opt_out_files = OptOutFiles(
            trips, robots, hosts, attempts, listener_for, config.cache_size, terms
        )
    if has_usage:
        from .._usage.checks import HoursCheck, PurposeCheck

        if options.anywhere("obey_visit_time"):
            hours = HoursCheck(clock, events)
        if opt_out_files and options.anywhere("purpose"):
            purposes = PurposeCheck(clock, cache, waiting, opt_out_files, hours)
    # Hours come first, so that the requests for files with opt-outs keep to them.
    checks = [check.run for check in (hours, purposes) if check]
    next_run = NextRun(crawler, queue_control, events) if settings["JOBDIR"] else None
    drop_made_up = opt_out_files.drop_made_up if opt_out_files else None
    verdicts = Verdicts(
        crawler.signals, robots, identity, waiting, checks, drop_made_up, next_run, events
    )
    read_files = purposes.files_for_lookup if purposes else None
    lookups = Lookups(clock, options, identity, robots, trips, read_files)

    # A request's way
    retries = Retries(crawler, repeats)
    failures = Failures(hosts, waits, canaries, retries, queue_control.backlog, events)
    own_fetching = OwnFetching(clock, events)
    admission = Admission(
        clock=clock,
        engine=engine,
        identity=identity,
        trips=trips,
        verdicts=verdicts,
        waiting=waiting,
        places=places,
        media=media,
        queue_control=queue_control,
        waits=waits,
        canaries=canaries,
        failures=failures,
        retries=retries,
        own_fetching=own_fetching,
        stuck=StuckTrips(clock, trips, lambda: failures.last_landing, call_off),
        on_replaced=errand.on_replaced if errand else None,
        events=events,
    )
    page_check = nofollow = None
    if has_usage:
        from .._usage.pages import Nofollow, PageCheck

        nofollow = Nofollow(clock, options, trips, identity, verdicts)
        page_check = PageCheck(
            clock, trips, verdicts, waiting, admission, opt_out_files, nofollow, events
        )
    loads = PageLoads(engine, clock, robots, trips, verdicts, admission, lookups, events)

    run = Run(
        crawler=crawler,
        process=process,
        engine=engine,
        identity=identity,
        hosts=hosts,
        files=[robots, *(opt_out_files.by_source.values() if opt_out_files else ())],
        queue_control=queue_control,
        trips=trips,
        admission=admission,
        next_run=next_run,
        reports=reports,
        progress=Progress(
            log.say, hosts, fetches, queue_control, trips, places, media, pause, failures
        ),
    )
    run.begin()
    return Parts(
        run=run,
        clock=clock,
        engine=engine,
        options=options,
        identity=identity,
        attempts=attempts,
        downloads=downloads,
        trips=trips,
        waiting=waiting,
        media=media,
        queue_control=queue_control,
        admission=admission,
        own_fetching=own_fetching,
        lookups=lookups,
        page_stacks=PageStacks(stacks, trips, loads, events, has_usage),
        queue_port=QueuePort(
            engine, queue_control, hosts, trips, waiting, places, reports.stats, log.say
        ),
        sitemap_start=sitemap_start,
        opt_out_files=opt_out_files,
        page_check=page_check,
        nofollow=nofollow,
    )


def _build_reports(
    crawler: Crawler,
    config: Config,
    run_id: str,
    hosts: Hosts,
    queue_control: QueueControl,
    events: Events,
    errand: Errand | None,
) -> Reports:
    """Build the listeners, and add them to `events`."""
    assert crawler.stats
    options = config.options
    clock = hosts.clock
    log = Log(crawler, clock)
    say = log.say
    stats = Stats(crawler.stats, queue_control.backlog)
    audit = preview = pauses = None
    if path := config.audit_file:
        spider = crawler.spider or crawler.spidercls
        audit = AuditLog(path, config.audit_allowed, spider, run_id, say, stats, clock)
    if not options.project.enforces or options.in_mode("report"):
        preview = Preview(say, stats, clock, options, audit.delayed if audit else None)
    if hosts.store:
        pauses = StoredPauses(say, clock, hosts.store.store.name)
    summary = Summary(say, stats, pauses.explain if pauses else None)
    changes = Changes(crawler.signals, clock, say, stats)
    for listener in filter(None, (stats, log, summary, changes, audit, preview, pauses)):
        events.add(listener)
    if options.anywhere("clamp_crawl_delay"):
        events.add(ClampWarning(say))
    if checks_contracts():
        events.add(ContractNotes())
    if share := config.blocked_threshold:
        threshold = BlockedThreshold(share, summary)
        events.add(threshold)
        crawler.signals.connect(threshold.spider_idle, signals.spider_idle)
    for listener in errand.listeners if errand else ():
        events.add(listener)
    return Reports(log, stats, summary, changes, audit, preview)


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
