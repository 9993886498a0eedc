"""The settings, agent and store that a command acts for, and how it starts a crawl with them."""

import argparse
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import redirect_stdout
from types import SimpleNamespace
from typing import Any

from scrapy import Spider
from scrapy.crawler import AsyncCrawlerProcess, Crawler, CrawlerProcess
from scrapy.settings import BaseSettings, Settings, default_settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.conf import arglist_to_dict
from scrapy.utils.misc import load_object
from twisted.internet.defer import Deferred

from .._admission.identity import Identity
from .._core.errors import SetupError
from .._core.options import PREFIX, Options
from .._core.text import describe
from .._crawl.addon import NO_OPTIONAL_MIDDLEWARES, Addon
from .._crawl.config import Config
from .._crawl.errand import ERRAND, Errand
from .._crawl.values import choices, mapping
from .._rfc.names import tokens_of
from .._rfc.purposes import PURPOSES
from .._stores.protocol import Inspector, StoreError
from .._stores.redis.inspector import RedisInspector
from .._stores.sqlite.inspector import SqliteInspector
from .crawl import Crawl, PaceWarnings
from .terminal import InputError

# Every command keeps the project's downloader and obeys robots.txt with its own requests. It turns
# off whatever would store or report anything of the project's crawls.
_FORCED: dict[str, Any] = {
    "ROBOTSTXT_OBEY": True,
    PREFIX + "AUDIT_FILE": None,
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
# Most commands also ask each site afresh, wait out no outage, and need only the main middleware.
_ASK_AFRESH: dict[str, Any] = {
    PREFIX + "REDIS_URL": None,
    PREFIX + "STATE_FILE": None,
    PREFIX + "HOLD": 0,
    NO_OPTIONAL_MIDDLEWARES: True,
}
_STORES = ("REDIS_URL", "STATE_FILE")
_QUIET = {"LOG_ENABLED": False, "LOG_FILE": None}
# Priorities of settings. Scrapy's are 30 and 40.
_ABOVE_SPIDER = 35
_ABOVE_COMMAND_LINE = 45


class Project:
    """The settings and the spider that the options `--spider`, `-a` and `--purpose` select."""

    def __init__(
        self, settings: Settings, opts: argparse.Namespace, forced: dict[str, Any] = _ASK_AFRESH
    ) -> None:
        if opts.a and not opts.spider:
            raise InputError("-a goes with --spider")
        if not all(agent.strip() for agent in opts.agent):
            raise InputError("--agent is empty")
        settings = settings.copy()
        if opts.purpose:
            _set_purposes(settings, opts.purpose)
        self._spider = Spider("robots")
        if opts.spider:
            settings = self._load_spider(settings, opts.spider, opts.a)
        self.own_settings = settings.copy()  # without what commands force
        self._store_settings = {PREFIX + name: settings[PREFIX + name] for name in _STORES}
        self._settings = settings
        settings.setdict(_QUIET, _ABOVE_SPIDER)
        settings.setdict(_FORCED | forced, _ABOVE_COMMAND_LINE)
        try:
            addons = settings.getdict("ADDONS")
            addons = {key: at for key, at in addons.items() if load_object(key) is not Addon}
            settings.set("ADDONS", {**addons, Addon: 100}, _ABOVE_COMMAND_LINE)
            crawler = Crawler(Spider, settings)
            final = crawler.settings
            crawler.addons.load_settings(final)  # an add-on may set the User-Agent
            self.config = Config.read(final)
            identity = Identity(final, SimpleNamespace(spider=self._spider))
            own_agent = identity.tokens()
            self.fetching_agent = identity.usual_agent  # whose stored copies a crawl uses
            settings.setdict(_enforcing(final), _ABOVE_COMMAND_LINE)
        except Exception as error:
            raise _setup_failure(error) from None
        self.our_settings = {name: final[name] for name in sorted(final) if PREFIX in name}
        # The tokens of each `--agent`, or else those of the project's own agent.
        self.agents = list(dict.fromkeys(map(tokens_of, opts.agent))) or [own_agent]

    def options(self, host: str) -> Options:
        """Return how the project's crawls treat a host."""
        return self.config.options.of(host)

    def _load_spider(self, settings: Settings, name: str, args: list[str]) -> Settings:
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
                self._spider = crawler.spidercls.from_crawler(crawler, **arglist_to_dict(args))
        except InputError:
            raise
        except Exception as error:
            message = f"cannot build spider {name} ({describe(error)}); -a passes arguments to it"
            raise InputError(message) from None
        return crawler.settings

    def open_store(self, may_be_missing: bool = False) -> Inspector | None:
        """Open the store that the project's crawls use, if there is one, or raise `StoreError`."""
        try:
            config = Config.read(BaseSettings(self._store_settings))
        except SetupError as error:
            raise StoreError(str(error)) from None
        if config.redis_url:
            return RedisInspector(config.redis_url)
        path = config.state_file
        if path and (os.path.exists(os.path.expanduser(path)) or not may_be_missing):
            return SqliteInspector(path)
        return None

    def run_in_crawl(self, work: Callable[[Crawl], Awaitable[None]], errand: Errand) -> None:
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

        setattr(Runner, ERRAND, errand._replace(listeners=[PaceWarnings(), *errand.listeners]))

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


def _set_purposes(settings: Settings, given: list[str]) -> None:
    """Take `--purpose` as `-s` would take the setting."""
    try:
        purposes = choices("--purpose", ",".join(given) or ",", among=PURPOSES)
    except SetupError as error:
        raise InputError(str(error)) from None
    settings.set(PREFIX + "PURPOSE", purposes, "cmdline")


def _enforcing(settings: BaseSettings) -> dict[str, Any]:
    """Return settings that turn report mode off, and each host's `hold` if we wait for no outage.

    `Config.read` must have checked the settings.
    """
    name = PREFIX + "HOSTS"
    ignored = ("mode", "hold") if settings.get(PREFIX + "HOLD") == 0 else ("mode",)
    hosts = {
        host: {
            key: value
            for key, value in mapping(name, changes, "a dict").items()
            if key.strip().lower() not in ignored
        }
        for host, changes in mapping(name, settings.get(name) or {}, "a dict").items()
    }
    return {PREFIX + "MODE": "enforce", name: hosts}
