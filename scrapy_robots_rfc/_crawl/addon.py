"""The one line in settings.py."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware as BuiltIn
from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.misc import load_object

from .config import SetupError, flag
from .guard import Guard
from .parser import RfcRobotParser

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger("scrapy_robots_rfc")

_BUILT_IN = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"
_MIDDLEWARE = "scrapy_robots_rfc.RobotsTxtMiddleware"
_GATE = "scrapy_robots_rfc._crawl.gate.Gate"
_QUEUE = "scrapy_robots_rfc._crawl.queue.PoliteQueue"
_LAST = 1_000_000_000


def _resolve(component: Any) -> Any:
    try:
        return load_object(component)
    except (ImportError, NameError, TypeError, ValueError):
        return None  # Scrapy reports it, if it is enabled


def _is_a(component: Any, base: type) -> bool:
    found = _resolve(component)
    return isinstance(found, type) and issubclass(found, base)


class Addon:
    """Replaces Scrapy's robots.txt middleware: `ADDONS = {"scrapy_robots_rfc.Addon": 100}`."""

    _installed = False
    _guard: Guard | None = None

    def update_settings(self, settings: BaseSettings) -> None:
        settings.set("ROBOTSTXT_OBEY", True, "addon")
        if not flag(settings, "ROBOTSTXT_OBEY", True):
            logger.warning("robots.txt is not obeyed, because ROBOTSTXT_OBEY is false.")
            return
        self._install_middlewares(settings)
        if self._has_stock_scheduling(settings):
            settings.set("SCHEDULER_PRIORITY_QUEUE", _QUEUE, "addon")
        parser = settings["ROBOTSTXT_PARSER"]
        if _resolve(parser) not in (_resolve(default_settings.ROBOTSTXT_PARSER), RfcRobotParser):
            logger.warning("ROBOTSTXT_PARSER (%s) is ignored: the add-on has its own.", parser)
        self._installed = True

    def _install_middlewares(self, settings: BaseSettings) -> None:
        name, ours = "DOWNLOADER_MIDDLEWARES", load_object(_MIDDLEWARE)
        middlewares, position, listed = {}, 100, False
        for key, value in settings.getdict(name).items():
            if _resolve(key) is BuiltIn:
                position = position if value is None else value
                continue
            middlewares[key] = value
            if value is not None:
                listed = listed or _is_a(key, ours)
                if _is_a(key, BuiltIn):
                    logger.warning("%s also runs, and fetches robots.txt for itself.", key)
        if not listed:
            if any(_resolve(key) is ours for key in middlewares):
                raise SetupError(
                    f"{name} disables {_MIDDLEWARE}, which the add-on needs."
                    " To ignore robots.txt, set ROBOTSTXT_OBEY = False instead."
                )
            middlewares[_MIDDLEWARE] = position
        middlewares.update({_BUILT_IN: None, _GATE: _LAST})
        # At a lower priority than the user's dict, the change would be dropped in silence.
        settings.set(name, middlewares, settings.getpriority(name) or 0)

    def _has_stock_scheduling(self, settings: BaseSettings) -> bool:
        return (
            _resolve(settings["SCHEDULER"]) is _resolve(default_settings.SCHEDULER)
            and not settings.getpriority("SCHEDULER_PRIORITY_QUEUE")
            and not settings.getint("CONCURRENT_REQUESTS_PER_IP")
        )


def guard_of(crawler: Crawler) -> Guard:
    """Return the crawl's one `Guard`, or stop a crawl that would be only half guarded."""
    addon = crawler.get_addon(Addon)
    if not flag(crawler.settings, "ROBOTSTXT_OBEY", False) and (
        addon or crawler.settings.getpriority("ROBOTSTXT_OBEY")
    ):
        raise NotConfigured
    if addon is None or not addon._installed:
        raise SetupError(
            f"{_MIDDLEWARE} cannot keep Crawl-delay without its add-on."
            ' Add ADDONS = {"scrapy_robots_rfc.Addon": 100} to the settings.'
        )
    if addon._guard is None:
        addon._guard = Guard(crawler)
    return addon._guard
