"""Paired crawls: the same web is built twice, for stock Scrapy and for the add-on."""

import asyncio
import logging
import random
import time
from collections import Counter
from contextlib import closing
from functools import partial
from itertools import accumulate
from math import inf

import scrapy
from scrapy import signals
from scrapy.exceptions import DontCloseSpider

from tests.harness import judge
from tests.harness.crawling import forget_hosts, new_crawler, run
from tests.harness.virtual_web import VirtualWeb
from tests.harness.web import Reply

ATTEMPTS = judge.ATTEMPTS
BATCH = 50  # of targets that are fed from spider_idle
CONCURRENT_REQUESTS = 16
HOLD = 120
ROUND_TRIP = 0.16
ROUNDING = judge.ROUNDING

STOCK = {"ADDONS": {}, "ROBOTSTXT_OBEY": True}
TEMPLATE = {"DOWNLOAD_DELAY": 1, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}  # of `scrapy startproject`
SETTINGS = {
    "CONCURRENT_ITEMS": 1,  # Scrapy starts that many tasks for each response
    "CONCURRENT_REQUESTS_PER_DOMAIN": CONCURRENT_REQUESTS,
    # These have nothing to do here, and would take a good share of the tests' time.
    "COMPRESSION_ENABLED": False,
    "COOKIES_ENABLED": False,
    "DOWNLOADER_STATS": False,
    "MEMUSAGE_ENABLED": False,
    "METAREFRESH_ENABLED": False,
    "REFERER_ENABLED": False,
}


def chain(urls):
    """Return a request that leads to each of the other URLs in turn, even after a failure."""
    return scrapy.Request(urls[0], meta={"then": urls[1:]})


def with_files(url, files):
    return scrapy.Request(url, meta={"files": files})


def media_settings(folder):
    return {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": folder}


class Walker(scrapy.Spider):
    """A target is a URL, a request, or a number of seconds to wait before the next target."""

    name = "walker"

    async def start(self):
        for target in self.targets:
            if isinstance(target, (int, float)):
                await asyncio.sleep(target)
            else:
                yield self.ask(target)

    def ask(self, target):
        request = scrapy.Request(target) if isinstance(target, str) else target
        return request.replace(callback=self.parse, errback=self.failed)

    def parse(self, response):
        self.side.note(self.crawler, response.url, "ok")
        if files := response.meta.get("files"):
            yield {"file_urls": files}
        yield from self._go_on(response.request)

    def failed(self, failure):
        self.side.note(self.crawler, failure.request.url, _name_of(failure.value))
        yield from self._go_on(failure.request)

    def _go_on(self, request):
        if urls := request.meta.get("then"):
            yield self.ask(chain(urls))


def _name_of(error):
    end = error.response.status if hasattr(error, "response") else type(error).__name__
    return getattr(error, "reason", end)


class LazyWalker(Walker):
    """Has the `start()` that Scrapy's docs give for a long list."""

    async def start(self):
        async for request in super().start():
            if self.crawler.engine.needs_backout():
                await self.crawler.signals.wait_for(signals.scheduler_empty)
            yield request


class IdleWalker(Walker):
    """Hands over a batch of targets each time that the crawl has run dry."""

    async def start(self):
        self._left = list(self.targets)
        self.crawler.signals.connect(self._feed, signals.spider_idle)
        return
        yield

    def _feed(self):
        if not self._left:
            return
        for target in self._left[:BATCH]:
            self.crawler.engine.crawl(self.ask(target))
        del self._left[:BATCH]
        raise DontCloseSpider


class DirectWalker(Walker):
    """Gets a page's `direct` URLs in its callback, with `engine.download_async()`."""

    async def parse(self, response):
        await asyncio.gather(*map(self._download, response.meta.get("direct", ())))
        for result in super().parse(response):
            yield result

    async def _download(self, url):
        try:
            response = await self.crawler.engine.download_async(scrapy.Request(url))
        except Exception as error:
            self.side.note(self.crawler, url, _name_of(error))
        else:
            self.side.note(self.crawler, url, "ok" if response.status == 200 else response.status)


FEEDS = {
    "start": Walker,
    "lazy start": LazyWalker,
    "spider_idle": IdleWalker,
    "media": Walker,
    "download_async": DirectWalker,
}


def fed_by(feed, side, targets):
    """Return the targets for the spider of a feed.

    Media and direct downloads begin with a page, so there a healthy site lists the plain URLs.
    """
    key = {"media": "files", "download_async": "direct"}.get(feed)
    if key is None:
        return targets
    urls = [target for target in targets if isinstance(target, str)]
    index = side.site(host="index.test")
    lists = [
        scrapy.Request(index.url(f"/{first}"), meta={key: urls[first : first + 10]})
        for first in range(0, len(urls), 10)
    ]
    return lists + [target for target in targets if not isinstance(target, str)]


class Login:
    """A middleware that holds each page under /members until one login has returned."""

    def __init__(self, crawler):
        self._crawler, self._has_asked, self._done = crawler, False, asyncio.Event()

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    async def process_request(self, request):
        site, is_for_members, _ = request.url.partition("/members")
        if not is_for_members:
            return
        if not self._has_asked:
            self._has_asked = True
            login = scrapy.Request(
                f"{site}/login", self._end, "POST", errback=self._end, dont_filter=True
            )
            self._crawler.engine.crawl(login)
        await self._done.wait()

    def _end(self, result):
        self._done.set()


class Side:
    """One half of a pair: a web, and what the crawls of it brought."""

    def __init__(self, is_ours, seed=0):
        self.is_ours, self.web = is_ours, VirtualWeb()
        self._rng, self.began = random.Random(seed), time.monotonic()
        self._varies = seed % 2
        self.server = None  # a `SlowServer`, if the web has one
        random.seed(seed)  # for Scrapy's jitter
        self.restart()

    def restart(self):
        """Go on as a new process would, with the same web and no results."""
        forget_hosts()
        self.got = []  # the URLs of pages and files
        self.failures = []  # each a URL, with its status, our reason, or the error's name
        self.outcomes = []  # for both of those: the crawler, the URL, when it ended, and how
        self.crawlers, self.records, self.seconds = [], [], 0.0

    @property
    def now(self):
        """The seconds since this side began."""
        return time.monotonic() - self.began

    def note(self, crawler, url, end):
        self.outcomes.append((crawler, url, time.monotonic(), end))
        if end == "ok":
            self.got.append(url)
        else:
            self.failures.append((url, end))

    def site(self, refuses=None, robots="", refusal=None, **options):
        """Add a site whose pages answer `refusal` when `refuses(path, now)` says so.

        For odd seeds the latency varies. For even ones it is exact, so answers come in batches.
        """
        refusal, phase = refusal or Reply("", 503), self._rng.uniform(0, 1000) - self.began

        def page(hit):
            return refusal if refuses and refuses(hit.path, hit.time + phase) else "ok"

        def one_way():
            return ROUND_TRIP / 2 * (self._rng.uniform(0.5, 1.5) if self._varies else 1)

        return self.web.site(robots, {"*": page}, **{"latency": one_way} | options)

    def serve(self, answer, robots="", **options):
        """Add a site whose pages get `answer(hit)`, or "ok" where that is false."""
        site = self.site(robots=robots, **options)
        site.pages["*"] = lambda hit: answer(hit) or "ok"
        return site

    def crawl(self, *targets, settings=None, spider=Walker):
        """Run a crawler for each list of targets, side by side in one process."""
        settings = SETTINGS | (settings or {}) | ({} if self.is_ours else STOCK)
        began = time.monotonic()
        crawlers = {new_crawler(settings, spider): own for own in targets}
        for crawler in crawlers:
            crawler.signals.connect(self._note_files, signals.item_scraped)
        self.crawlers += crawlers
        starts = [partial(one.crawl, targets=own, side=self) for one, own in crawlers.items()]
        records = run(*starts, level=logging.INFO)
        self.records += records
        self.seconds += time.monotonic() - began
        crashes = [logging.Formatter().format(one) for one in records if _is_a_crash(one)]
        assert not (crashes and self.is_ours), crashes[0]

    def _note_files(self, item, spider):
        for file in item["files"]:
            self.note(spider.crawler, file["url"], "ok")

    @property
    def hits(self):
        return [hit for site in self.web.all_sites for hit in site.hits]

    @property
    def page_hits(self):
        return pages_in(self.hits)

    @property
    def refused(self):
        return [hit for hit in self.page_hits if hit.reply.status != 200]

    @property
    def ends(self):
        """Count the failures by how they ended."""
        return Counter(end for _, end in self.failures)

    def stat(self, name):
        return sum(crawler.stats.get_value(name, 0) for crawler in self.crawlers)

    def logged(self, level):
        ours = [record for record in self.records if record.name == "scrapy_robots_rfc"]
        return [record.getMessage() for record in ours if record.levelname == level]


def _is_a_crash(record):
    is_a_failed_file = record.name.startswith("scrapy.pipelines")
    return record.levelno >= logging.ERROR and record.exc_info and not is_a_failed_file


def play(scene, is_ours=True, seed=0):
    """Have `scene` build its sites on a new side and crawl them, and return that side."""
    side = Side(is_ours, seed)
    with closing(side.web):
        scene(side)
    return side


def pair(scene, seed=0):
    """Return stock Scrapy's side and ours."""
    return play(scene, False, seed), play(scene, True, seed)


def one_site(new_refuses, pages, chained=False, settings=None, **options):
    """Return the scene of one site with pages from /0 on. Each side calls `new_refuses` once."""

    def scene(side):
        urls = side.site(new_refuses(), **options).urls(pages, "/")
        side.crawl([chain(urls)] if chained else urls, settings=settings)

    return scene


def in_batches(new_refuses, batches, size, every, then):
    """Return the scene of one site whose pages come in batches, and after the last all at once."""

    def scene(side):
        urls, targets = side.site(new_refuses()).urls(batches * size + then, "/"), []
        for first in range(0, batches * size, size):
            targets += [*urls[first : first + size], every]
        side.crawl(targets + urls[batches * size :])

    return scene


def broken_pages(numbers):
    paths = {f"/{number}" for number in numbers}
    return lambda path, now: path in paths


class SlowServer:
    """Answers for many hosts, one request after another."""

    def __init__(self, per_second):
        self._each, self._free_at, self.most_queued = 1 / per_second, -inf, 0

    def sites(self, side, hosts):
        side.server = self
        return [side.web.site(self._answer, {"*": self._answer}, host) for host in hosts]

    def _answer(self, hit):
        self._free_at = max(self._free_at, hit.time) + self._each
        wait = self._free_at - hit.time
        self.most_queued = max(self.most_queued, round(wait / self._each))
        return Reply(after=wait)


def subdomains(number, per_second=8, settings=None):
    """Return the scene of one page on each of many hosts, which all are one slow server."""

    def scene(side):
        hosts = [f"shop{n}.example.com" for n in range(number)]
        sites = SlowServer(per_second).sites(side, hosts)
        side.crawl([site.url("/") for site in sites], settings=settings)

    return scene


def pages_in(hits):
    return [hit for hit in hits if hit.path != "/robots.txt"]


def fetches_in(hits):
    return [hit for hit in hits if hit.path == "/robots.txt"]


def most_at_once(hits):
    """Return the most requests that were ever sent and not yet answered."""
    steps = sorted([(hit.sent, 1) for hit in hits] + [(hit.read, -1) for hit in hits])
    return max(accumulate(step for _, step in steps), default=0)


def after_those_in_flight(refused):
    """Count the refused requests that left when the crawler had already seen a refusal."""
    first = min(hit.read for hit in refused)
    return sum(hit.sent > first for hit in refused)
