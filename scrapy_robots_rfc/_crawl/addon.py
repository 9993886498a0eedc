"""The one line in settings.py."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware as BuiltIn
from scrapy.exceptions import NotConfigured
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, default_settings
from scrapy.utils.misc import load_object

from .._scrapy.check import check_modules
from .._scrapy.downloader import on_top_of
from .extras import install_extras
from .parser import RfcRobotParser
from .values import SetupError, flag

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger("scrapy_robots_rfc")

_BUILT_IN = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"
_MIDDLEWARE = "scrapy_robots_rfc.RobotsTxtMiddleware"
_DOWNLOADER = "scrapy_robots_rfc._crawl.downloader.PoliteDownloader"
_QUEUE = "scrapy_robots_rfc._crawl.queue.PoliteQueue"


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
    _wiring: Any = None  # kept here for `wiring_of`, as a crawler has one instance of us

    def update_settings(self, settings: BaseSettings) -> None:
        settings.set("ROBOTSTXT_OBEY", True, "addon")
        if not flag("ROBOTSTXT_OBEY", settings["ROBOTSTXT_OBEY"]):
            logger.warning("robots.txt is not obeyed, because ROBOTSTXT_OBEY is false.")
            return
        check_modules()
        self._install_middleware(settings)
        self._install_downloader(settings)
        install_extras(settings)
        if self._has_stock_scheduling(settings):
            settings.set("SCHEDULER_PRIORITY_QUEUE", _QUEUE, "addon")
        parser = settings["ROBOTSTXT_PARSER"]
        if _resolve(parser) not in (_resolve(default_settings.ROBOTSTXT_PARSER), RfcRobotParser):
            logger.warning("ROBOTSTXT_PARSER (%s) is ignored: the add-on has its own.", parser)
        self._installed = True

    def _install_middleware(self, settings: BaseSettings) -> None:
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
        middlewares[_BUILT_IN] = None
        # At a lower priority than the user's dict, the change would be dropped in silence.
        settings.set(name, middlewares, settings.getpriority(name) or 0)

    def _install_downloader(self, settings: BaseSettings) -> None:
        ours = load_object(_DOWNLOADER)
        merged = on_top_of(load_object(settings["DOWNLOADER"]), ours)
        if merged is None:
            raise SetupError("DOWNLOADER must be a subclass of Scrapy's, which the add-on extends.")
        priority = max(settings.getpriority("DOWNLOADER") or 0, SETTINGS_PRIORITIES["addon"])
        settings.set("DOWNLOADER", _DOWNLOADER if merged is ours else merged, priority)

    def _has_stock_scheduling(self, settings: BaseSettings) -> bool:
        return (
            _resolve(settings["SCHEDULER"]) is _resolve(default_settings.SCHEDULER)
            and not settings.getpriority("SCHEDULER_PRIORITY_QUEUE")
            and not settings.getint("CONCURRENT_REQUESTS_PER_IP")
        )


def installed_addon(crawler: Crawler) -> Addon:
    """Return the crawl's add-on, or stop a crawl that would be only half guarded."""
    addon, settings = crawler.get_addon(Addon), crawler.settings
    if not flag("ROBOTSTXT_OBEY", settings["ROBOTSTXT_OBEY"]) and (
        addon or settings.getpriority("ROBOTSTXT_OBEY")
    ):
        raise NotConfigured
    if addon is None or not addon._installed:
        raise SetupError(
            f"{_MIDDLEWARE} cannot keep Crawl-delay without its add-on."
            ' Add ADDONS = {"scrapy_robots_rfc.Addon": 100} to the settings.'
        )
    if not _is_a(settings["DOWNLOADER"], load_object(_DOWNLOADER)):
        raise SetupError(
            "A later add-on has replaced DOWNLOADER, which keeps Crawl-delay."
            " Give scrapy_robots_rfc.Addon a higher number than that one in ADDONS."
        )
    return addon
