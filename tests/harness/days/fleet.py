"""Real crawlers that are given their requests at set times, and note how each one ends."""

import asyncio
import logging
import random
import resource
import sqlite3
import traceback
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial

import scrapy
from scrapy import signals
from scrapy.exceptions import DontCloseSpider, IgnoreRequest
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import AlreadyCalledError

from scrapy_robots_rfc import RobotsForbidden
from tests.harness.crawling import forget_hosts, new_crawler, run
from tests.harness.days.sites import AGENTS, Handler, Sites

BUSY = "busy"  # a downloader slot that sends one request at a time
SETTINGS = {
    "DOWNLOAD_HANDLERS": {"http": Handler, "https": Handler},
    "DOWNLOAD_SLOTS": {BUSY: {"concurrency": 1}},
    "CONCURRENT_ITEMS": 1,  # Scrapy starts that many tasks for each response
    "CONCURRENT_REQUESTS": 16,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
    "MEMUSAGE_ENABLED": False,
    "ROBOTSTXT_RFC_CACHE_TTL": 86400,
    "ROBOTSTXT_RFC_CLAMP_CRAWL_DELAY": False,
    "ROBOTSTXT_RFC_HOLD": 120,
    "ROBOTSTXT_RFC_MAX_CRAWL_DELAY": 300,
}

_worker = ContextVar("worker", default=None)  # the one whose code is running


@dataclass(eq=False)
class Order:
    """A URL that a spider wants. A `direct` one skips the scheduler, as media does."""

    url: str
    agent: str = AGENTS[0]
    priority: int = 0
    slot: str | None = None
    direct: bool = False
    cancel_after: float | None = None
    given: float | None = None  # when; a crawler that has been stopped is given nothing
    ends: list = field(default_factory=list)  # when, and how


@dataclass(eq=False)
class Process:
    open_files: int = 4096


class Spider(scrapy.Spider):
    name = "worker"


class Worker:
    """One crawler. `stopped` is when it was told to close, and `closed` when it had."""

    def __init__(self, sites, settings, process):
        self.sites, self.settings, self.process = sites, settings, process
        self.crawler = new_crawler(settings, Spider)
        self.orders, self.stopped, self.closed = [], None, None
        self.store_hangs = (0, 0)  # from when to when its thread for the state file stands still
        self._plans, self._tasks, self._batches_left = [], [], 0

    def __repr__(self):
        return f"<worker {id(self) % 9973} of process {id(self.process) % 9973}>"

    def setting(self, name):
        return self.settings.get(f"ROBOTSTXT_RFC_{name}")

    def stat(self, name):
        return self.crawler.stats.get_value(name, 0)

    @property
    def outside(self):
        """How many requests are out of the scheduler, and so in memory."""
        return len(self.crawler.engine.downloader.active)

    @property
    def queued(self):
        return self.stat("scheduler/enqueued") - self.stat("scheduler/dequeued")

    def ask(self, orders, at=0):
        orders = [Order(one) if isinstance(one, str) else one for one in orders]
        self.orders += orders
        self._batches_left += 1
        self.plan(at, partial(self._give, orders))
        return orders

    def plan(self, at, call):
        """Have `call` made at that time, unless the crawler has been stopped by then."""
        self._plans.append((at, call))

    def stop(self):
        self.stopped = self.sites.now()
        self._tasks.append(asyncio.ensure_future(self.crawler.engine.close_spider_async()))

    def start(self):
        _worker.set(self)
        self.crawler.signals.connect(self._opened, signals.spider_opened)
        self.crawler.signals.connect(self._idle, signals.spider_idle)
        crawling = maybe_deferred_to_future(self.crawler.crawl(worker=self))
        return asyncio.ensure_future(self._finish(crawling))

    async def _finish(self, crawling):
        await crawling
        self.closed = self.sites.now()
        self._following.cancel()
        await asyncio.gather(*self._tasks)

    def _opened(self):
        self._following = asyncio.ensure_future(self._follow_plans())

    async def _follow_plans(self):
        for at, call in sorted(self._plans, key=lambda plan: plan[0]):
            await asyncio.sleep(max(at - self.sites.now(), 1e-4))
            if self.stopped is None:
                call()

    def _idle(self):
        if self._batches_left:
            raise DontCloseSpider
        self.stopped = self.stopped or self.sites.now()

    def _give(self, orders):
        self._batches_left -= 1
        for order in orders:
            order.given = self.sites.now()
            meta = {"robotstxt_user_agent": order.agent}
            meta |= {"download_slot": order.slot} if order.slot else {}
            meta |= {"order": self.orders.index(order)}
            request = scrapy.Request(
                order.url, self._parse, errback=self._failed, meta=meta, priority=order.priority
            )
            if order.direct:
                self._tasks.append(asyncio.ensure_future(self._download(order, request)))
            else:
                self.crawler.engine.crawl(request)

    async def _download(self, order, request):
        download = asyncio.ensure_future(self.crawler.engine.download_async(request))
        if (await asyncio.wait([download], timeout=order.cancel_after))[0]:
            result = download.exception() or download.result()
            if self.stopped and _is_from_a_closed_engine(result):
                order.ends.append((self.sites.now(), "abandoned"))
            else:
                self._end(order, result)
        else:
            download.cancel()
            order.ends.append((self.sites.now(), "cancelled"))
            download.add_done_callback(_check_cancelled)

    def _parse(self, response):
        self._end(self.orders[response.meta["order"]], response)

    def _failed(self, failure):
        self._end(self.orders[failure.request.meta["order"]], failure)

    def _end(self, order, result):
        order.ends.append((self.sites.now(), _name_of(getattr(result, "value", result))))


def _check_cancelled(download):
    """A download that is cancelled as the engine closes ends with an error of Scrapy's own."""
    if not download.cancelled() and (error := download.exception()):
        assert _is_from_a_closed_engine(error), error


def _is_from_a_closed_engine(result):
    """Scrapy's engine fails like this when it retries a direct download while it closes."""
    if not isinstance(result, (AssertionError, AlreadyCalledError)):
        return False
    return "scrapy_robots_rfc" not in traceback.extract_tb(result.__traceback__)[-1].filename


def _name_of(result):
    result = getattr(result, "response", result)  # that of an HttpError
    if isinstance(result, scrapy.http.Response):
        return "ok" if result.status == 200 else "failed"
    if isinstance(result, RobotsForbidden):
        return result.reason
    if isinstance(result, IgnoreRequest) and "the crawl closed" in str(result):
        return "abandoned"
    if isinstance(result, scrapy.exceptions.DownloadConnectionRefusedError):
        return "failed"
    return "".join(traceback.format_exception(result))


class Fleet:
    """Crawlers that run side by side. Those of different processes share only the state file."""

    def __init__(self, web, clock, monkeypatch, folder, sites, seed=0):
        self._rng, self._state_file = random.Random(seed), str(folder / "state.sqlite")
        self.sites = Sites(web, sites, self._rng)
        self.clock, self.hits, self.workers = clock, self.sites.hits, []
        self.store_latency, self.store_outages = 0.001, []
        clock.thread_latency = self._thread_latency
        monkeypatch.setattr(random, "uniform", self._rng.uniform)  # for Scrapy's jitter
        monkeypatch.setattr(resource, "getrlimit", _open_file_limits)
        monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=self._failing()))

    def worker(self, settings=None, process=None, store=False):
        settings = SETTINGS | (settings or {})
        settings |= {"ROBOTSTXT_RFC_STATE_FILE": self._state_file} if store else {}
        self.workers.append(Worker(self.sites, settings, process or Process()))
        return self.workers[-1]

    def run(self):
        self.records = run(lambda: deferred_from_coro(self._run()), level=logging.WARNING)
        return self

    @property
    def ends(self):
        return [end for worker in self.workers for order in worker.orders for _, end in order.ends]

    def pages(self, *sites):
        return [hit for hit in self.hits if hit.site in sites and not hit.rules_of]

    def sent(self, *sites):
        return [hit.sent for hit in self.pages(*sites)]

    async def _run(self):
        before, crawls = asyncio.all_tasks(), []
        for process in dict.fromkeys(worker.process for worker in self.workers):
            forget_hosts()
            crawls += [copy_context().run(w.start) for w in self.workers if w.process is process]
        await asyncio.gather(*crawls)
        await asyncio.sleep(60)  # for whatever a closed crawler would still send
        left = asyncio.all_tasks() - before
        self.tasks_left = [t for t in left if t.get_coro().__qualname__ != "VirtualSite.answer"]

    def _thread_latency(self):
        begins, ends = _worker.get().store_hangs if _worker.get() else (0, 0)
        hang = ends - self.sites.now() if begins <= self.sites.now() < ends else 0
        return hang + self.store_latency * self._rng.uniform(0.2, 0.5)

    def _failing(fleet):
        class Connection(sqlite3.Connection):
            def execute(self, *arguments):
                if any(begins <= fleet.sites.now() < ends for begins, ends in fleet.store_outages):
                    raise sqlite3.OperationalError("disk I/O error")
                return super().execute(*arguments)

        return Connection


def _open_file_limits(_):
    return (_worker.get().process.open_files if _worker.get() else 4096,) * 2
