"""The one line in settings.py."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware as BuiltIn
from scrapy.exceptions import NotConfigured
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, default_settings
from scrapy.utils.misc import load_object

from .._core.errors import SetupError
from .._core.options import PREFIX, OptionsByHost
from .._fetch.parser import RfcRobotParser
from .._scrapy.check import check_modules
from .._scrapy.downloader import on_top_of
from .._stacks.known import set_defaults
from .config import read_options
from .values import flag

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger("scrapy_robots_rfc")

_BUILT_IN = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"
_MIDDLEWARE = "scrapy_robots_rfc.RobotsTxtMiddleware"
_DOWNLOADER = "scrapy_robots_rfc._crawl.downloader.PoliteDownloader"
_QUEUE = "scrapy_robots_rfc._crawl.queue.PoliteQueue"

# The middlewares that a crawl has only if one of these options is on: their setting and number.
_USAGE = "scrapy_robots_rfc._crawl.usage_middlewares."
_OPTIONAL_MIDDLEWARES = {
    # It must see a response decompressed, and after redirects and retries.
    ("purpose", "obey_nofollow"): (
        "DOWNLOADER_MIDDLEWARES",
        _USAGE + "UsageMiddleware",
        110,
    ),
    # It must see a request after that has got its Referer.
    ("obey_nofollow",): ("SPIDER_MIDDLEWARES", _USAGE + "NofollowMiddleware", 650),
}
# Our commands set this, since the project's purposes and hours do not apply to their own requests.
NO_OPTIONAL_MIDDLEWARES = "_ROBOTSTXT_RFC_NO_EXTRAS"


def checks_contracts() -> bool:
    """Whether this is `scrapy check`, Scrapy's command that tests a spider's contracts."""
    return bool(os.environ.get("SCRAPY_CHECK"))


@contextmanager
def setup_errors_shown() -> Iterator[None]:
    """Print a `SetupError` under `scrapy check`, which has the log off and would print "OK"."""
    try:
        yield
    except SetupError as error:
        if checks_contracts():
            print(f"The crawl cannot start: {error}", file=sys.stderr)
        raise


def _resolve(component: Any) -> Any:
    try:
        return load_object(component)
    except (ImportError, NameError, TypeError, ValueError):
        return None  # Scrapy reports it, if it is enabled


def _is_a(component: Any, base: type) -> bool:
    found = _resolve(component)
    return isinstance(found, type) and issubclass(found, base)


def _numbers_of(path: str, components: dict[Any, Any]) -> list[int | None]:
    wanted = load_object(path)
    return [number for key, number in components.items() if _resolve(key) is wanted]


def wants_usage(settings: BaseSettings, options: OptionsByHost) -> bool:
    """Whether a crawl keeps to purposes, `nofollow` or visiting hours."""
    is_on = any(map(options.anywhere, ("purpose", "obey_nofollow", "obey_visit_time")))
    return is_on and not settings.getbool(NO_OPTIONAL_MIDDLEWARES)


def _optional_middlewares(settings: BaseSettings) -> Iterator[tuple[str, str, str, int]]:
    """For each middleware that an option needs, yield that option, its setting, path and number."""
    options = read_options(settings)
    for wanted_by, middleware in _OPTIONAL_MIDDLEWARES.items():
        option = next(filter(options.anywhere, wanted_by), None)
        if option and not settings.getbool(NO_OPTIONAL_MIDDLEWARES):
            yield option, *middleware


class Addon:
    """Replaces Scrapy's robots.txt middleware: `ADDONS = {"scrapy_robots_rfc.Addon": 100}`."""

    _installed = False
    _parts: Any = None  # for `parts_of`, since a crawler has just one instance of its add-on

    @setup_errors_shown()
    def update_settings(self, settings: BaseSettings) -> None:
        settings.set("ROBOTSTXT_OBEY", True, "addon")
        if not flag("ROBOTSTXT_OBEY", settings["ROBOTSTXT_OBEY"]):
            logger.warning("robots.txt is not obeyed, because ROBOTSTXT_OBEY is false.")
            return
        check_modules()
        self._install_middleware(settings)
        self._install_downloader(settings)
        for _, name, path, number in _optional_middlewares(settings):
            if not _numbers_of(path, listed := settings.getdict(name)):
                settings.set(name, {path: number, **listed}, settings.getpriority(name) or 0)
        if self._has_stock_scheduling(settings):
            settings.set("SCHEDULER_PRIORITY_QUEUE", _QUEUE, "addon")
        set_defaults(settings)
        parser = settings["ROBOTSTXT_PARSER"]
        if _resolve(parser) not in (_resolve(default_settings.ROBOTSTXT_PARSER), RfcRobotParser):
            logger.warning("ROBOTSTXT_PARSER (%s) is ignored: the add-on has its own.", parser)
        self._installed = True

    def _install_middleware(self, settings: BaseSettings) -> None:
        name = "DOWNLOADER_MIDDLEWARES"
        ours = load_object(_MIDDLEWARE)
        middlewares = {}
        position = 100
        listed = False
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
    addon = crawler.get_addon(Addon)
    settings = crawler.settings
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


def check_optional_middlewares(settings: BaseSettings) -> None:
    """Stop a crawl in which an option would be ignored in silence."""
    for option, name, path, _ in _optional_middlewares(settings):
        if all(number is None for number in _numbers_of(path, settings.getdict(name))):
            raise SetupError(
                f"{PREFIX}{option.upper()} needs {path} in {name}. Do not disable it, and give"
                " scrapy_robots_rfc.Addon a higher number than an add-on that changes either."
            )
