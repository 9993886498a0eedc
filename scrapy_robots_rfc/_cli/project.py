"""Fetching with the project's settings and identity, as its crawl would, but without crawling."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import redirect_stdout
from typing import Any
from urllib.parse import urlsplit

from scrapy import Spider
from scrapy.crawler import AsyncCrawlerProcess, Crawler, CrawlerProcess
from scrapy.settings import Settings, default_settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.conf import arglist_to_dict
from scrapy.utils.misc import load_object
from twisted.internet.defer import Deferred

from .._core.answers import Answer
from .._core.text import describe, public_url
from .._rfc.internal import has_groups
from .._rfc.robots import RobotsTxt
from .._stores.protocol import Inspector
from .._stores.redis.inspector import RedisInspector
from .._stores.sqlite.inspector import SqliteInspector
from .crawl import FORCED, Addon, Crawl, SetupError, Terms, enforcing, set_purposes, store_named
from .inputs import target_at
from .terminal import InputError

# A command keeps the project's downloader, and turns off whatever would wait, store or report.
_FORCED: dict[str, Any] = {
    "HTTPCACHE_ENABLED": False,
    "JOBDIR": None,
    "LOG_STDOUT": False,
    "SCHEDULER": default_settings.SCHEDULER,
    "DUPEFILTER_CLASS": default_settings.DUPEFILTER_CLASS,
    "STATS_CLASS": default_settings.STATS_CLASS,
    "EXTENSIONS": {},
    "EXTENSIONS_BASE": {},
    "ITEM_PIPELINES": {},
    "CONCURRENT_ITEMS": 1,  # Scrapy starts as many tasks for each response, and we have no items
    "SPIDER_MIDDLEWARES": {},
}
_QUIET = {"LOG_ENABLED": False, "LOG_FILE": None}
_ABOVE_SPIDER, _ABOVE_COMMAND_LINE = 35, 45  # priorities of settings; Scrapy's are 30 and 40

_HTML = re.compile(rb"<(?:!doctype\s+html|html|head|body)\b", re.IGNORECASE)
_ALLOWED = "so everything is allowed"


def take_options(opts: argparse.Namespace, settings: Settings) -> None:
    """Check the options that say who asks and for what, and put the purposes into the settings."""
    if opts.a and not opts.spider:
        raise InputError("-a goes with --spider")
    if not all(agent.strip() for agent in opts.agent):
        raise InputError("--agent is empty")
    if opts.purpose:
        set_purposes(settings, opts.purpose)


class Project:
    """The settings and the spider that a command acts for."""

    def __init__(
        self,
        settings: Settings,
        spider: str | None = None,
        args: Sequence[str] = (),
        forced: dict[str, Any] = FORCED,
    ) -> None:
        self._spider = Spider("robots")
        self._settings = self._load_spider(settings, spider, args) if spider else settings.copy()
        self._as_given = self._settings.copy()
        self._settings.setdict(_QUIET, _ABOVE_SPIDER)
        self._settings.setdict(_FORCED | forced, _ABOVE_COMMAND_LINE)
        try:
            addons = self._settings.getdict("ADDONS")
            addons = {key: at for key, at in addons.items() if load_object(key) is not Addon}
            self._settings.set("ADDONS", {**addons, Addon: 100}, _ABOVE_COMMAND_LINE)
            crawler = Crawler(Spider, self._settings)
            crawler.addons.load_settings(crawler.settings)  # an add-on may set the User-Agent
            self.terms = Terms(crawler.settings, self._spider)
            self._settings.setdict(enforcing(crawler.settings), _ABOVE_COMMAND_LINE)
        except Exception as error:
            raise _setup_failure(error) from None

    def _load_spider(self, settings: Settings, name: str, args: Sequence[str]) -> Settings:
        """Build the spider only to learn its identity and settings. It never runs."""
        try:
            loader = get_spider_loader(settings)
            if name not in loader.list():
                known = ", ".join(sorted(loader.list())) or "none here; is this a project's folder?"
                raise InputError(f"no spider is named {name} (spiders: {known})")
            if not all("=" in arg for arg in args):
                raise InputError("-a takes NAME=VALUE")
            crawler = Crawler(loader.load(name), settings)
            with redirect_stdout(sys.stderr):
                self._spider = crawler.spidercls.from_crawler(
                    crawler, **arglist_to_dict(list(args))
                )
        except InputError:
            raise
        except Exception as error:
            message = f"cannot build spider {name} ({describe(error)}); -a passes arguments to it"
            raise InputError(message) from None
        return crawler.settings

    def open_store(self, may_be_missing: bool = False) -> Inspector | None:
        """Open the store that the project's crawls use, if there is one, or raise `StoreError`."""
        redis_url, path = store_named(self._as_given)
        if redis_url:
            return RedisInspector(redis_url)
        if path and (os.path.exists(os.path.expanduser(path)) or not may_be_missing):
            return SqliteInspector(path)
        return None

    def online(self, work: Callable[[Crawl], Awaitable[None]]) -> None:
        """Run `work` inside a crawl that has no requests of its own."""
        errors: list[BaseException] = []
        spider = self._spider

        class Runner(Spider):
            """Shows middlewares the spider's attributes, but runs none of its hooks."""

            name = spider.name
            closed = None

            def __getattr__(self, name: str) -> Any:
                return getattr(spider, name)

            async def start(self) -> AsyncIterator[Any]:
                try:
                    await work(Crawl(self.crawler))
                except Exception as error:
                    errors.append(error)
                return
                yield  # Scrapy needs `start` to be a generator

        def failed_to_start(error: BaseException | None) -> None:
            if error:
                errors.append(_setup_failure(error))

        reactor = self._settings.getbool("TWISTED_REACTOR_ENABLED")
        try:
            process = (CrawlerProcess if reactor else AsyncCrawlerProcess)(self._settings)
            crawl = process.crawl(Runner)
        except Exception as error:
            raise _setup_failure(error) from None
        if isinstance(crawl, Deferred):
            crawl.addErrback(lambda failure: failed_to_start(failure.value))
        else:
            crawl.add_done_callback(lambda task: failed_to_start(task.exception()))
        process.start(install_signal_handlers=False)
        if errors:
            raise errors[0]


def _setup_failure(error: BaseException) -> InputError:
    if isinstance(error, SetupError):
        return InputError(str(error))
    return InputError(f"the settings do not work ({describe(error)})")


async def fetch_file(crawl: Crawl, source: str) -> tuple[str, Answer]:
    """Fetch the robots.txt that a URL stands for, and return its URL with the answer."""
    try:
        _, request, origin = target_at(source)
    except ValueError as error:
        raise InputError(f"that is not a URL: {error}") from None
    # A URL that ends in .txt may be a draft, and is fetched as it is. Any other names a site.
    is_file = urlsplit(request.url).path.endswith(".txt")
    url = public_url(request.url) if is_file else origin.robots_url
    answer = await crawl.fetch(url, request)
    if answer.problem:
        raise InputError(f"{url} is unreachable ({answer.problem})")
    return url, answer


def describe_answer(url: str, answer: Answer) -> str | None:
    """Say in a line how a site answered and what follows, unless it simply gave a file."""
    if answer.source == "file":
        return f"{url}: not fetched; robots_file gives {answer.url}, {_content_of(answer)}"
    where = url if answer.url == url else f"{url}, redirected to {answer.url}"
    if answer.problem:
        return f"{where}: unreachable ({answer.problem})"
    content = _content_of(answer)
    if (answer.url, answer.status, content) == (url, 200, _size_of(answer.body or b"")):
        return None
    return f"{where}: HTTP {answer.status}, {content}"


def _size_of(body: bytes) -> str:
    return f"{len(body)} bytes"


def _content_of(answer: Answer) -> str:
    if answer.is_challenge:
        return f"a bot challenge, which counts as no file, {_ALLOWED}"
    if answer.body is None:
        if answer.status and answer.status < 400:
            return f"a redirect that leads to no file, {_ALLOWED}"
        return f"which counts as no file, {_ALLOWED}"
    robots = RobotsTxt.parse(answer.body)
    if robots.truncated:
        size = "longer than 2 MiB; only the lines before that limit are read"
    else:
        size = _size_of(answer.body)
    if has_groups(robots):
        return size
    if _HTML.search(answer.body):
        return f"an HTML page with no rules, {_ALLOWED}"
    return f"{size}, no User-agent line, {_ALLOWED}"
