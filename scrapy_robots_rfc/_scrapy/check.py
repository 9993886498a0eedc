"""Every name that we use of Scrapy's non-public parts, checked so that none can vanish in silence.

A crawl stops if a promise rests on the missing name. If the name only serves a bound, the crawl
warns and goes on without that bound. "a|b" is a name that differs between the supported versions.

Some uses are not checked, since they are mere keys, optional, or on objects that are made later:

- the meta keys `_auth_proxy`, `_scheme_proxy` and `cached_response` of Scrapy, `_rotating_proxy` of
  scrapy-rotating-proxies, and `_splash_processed` of scrapy-splash (engine.py);
- a SitemapSpider's callback `_parse_sitemap` (sitemaps.py);
- the httpx handler's `_limits`, which only some versions have (handlers.py);
- the folder names and queuelib classes of JOBDIR's queues (stored_queues.py);
- an HTTP/2 connection's `_new_stream`, and its streams' `receive_data` and `_response`. Only
  Scrapy before 2.18 needs those, and it will not change any more (http2.py).

We replace these methods, each on one instance and never on its class:

- in every crawl, the handlers' `download_request_async` and the engine's `_slot.close`;
- with RedisHostQueue, the engine's `_slot.remove_request` and the scheduler's `enqueue_request`;
- in `scrapy shell`, the engine's `open_spider_async`;
- with HTTP/2 before Scrapy 2.18, `put_connection`, `_new_stream` and `receive_data`;
- for robots.txt over FTP, `connectFactory` of the Twisted client that we make ourselves.
"""

import logging
from typing import Any

import scrapy
from scrapy.core import downloader

logger = logging.getLogger("scrapy_robots_rfc")

# What the promises rest on.
_ON_DOWNLOADER_CLASS = (
    "fetch",
    "needs_backout",
    "_enqueue_request",
    "get_slot_key",
)
_ON_DOWNLOADER = ("active", "slots", "total_concurrency", "handlers.download_request_async")
_ON_SLOT = ("active", "delay", "jitter|randomize_delay", "queue")
_ON_ENGINE = ("_slot.close", "_slot.nextcall.schedule", "_slot.remove_request", "_slot.scheduler")

# What only the bounds on connections and on the size of robots.txt rest on.
_ON_HANDLERS = ("_get_handler", "_handlers")
_ON_EACH_HANDLER = {
    "HTTP11DownloadHandler": ("_pool._timeouts",),
    "H2DownloadHandler": ("_pool._connections", "_pool._pending_requests", "_pool.put_connection"),
    "AiohttpDownloadHandler": ("_session.connector._conns", "_session.connector._limit"),
    "HttpxDownloadHandler": (
        "_default_client|_client._transport._pool._max_connections",
        "_default_client|_client._transport._pool._max_keepalive_connections",
    ),
    "FTPDownloadHandler": ("default_user", "default_password", "passive_mode"),
}


class UnsupportedScrapy(RuntimeError):
    """This version of Scrapy lacks something without which a promise cannot be kept."""


def find(owner: Any, path: str) -> Any:
    """Follow a dotted path of attributes. Raise AttributeError if one is missing."""
    for names in path.split("."):
        *first, last = names.split("|")
        owner = getattr(owner, next((name for name in first if hasattr(owner, name)), last))
    return owner


def _missing(label: str, owner: Any, paths: tuple[str, ...]) -> str:
    missing = []
    for path in paths:
        try:
            find(owner, path)
        except AttributeError:
            missing.append(f"{label}.{path}")
    return ", ".join(missing)


def _require(label: str, owner: Any, paths: tuple[str, ...]) -> None:
    if missing := _missing(label, owner, paths):
        raise UnsupportedScrapy(
            f"scrapy_robots_rfc cannot work with Scrapy {scrapy.__version__}, which has no"
            f" {missing}. Upgrade scrapy_robots_rfc, or install an earlier Scrapy."
        )


def _has_or_warn(label: str, owner: Any, paths: tuple[str, ...]) -> bool:
    if missing := _missing(label, owner, paths):
        logger.warning(
            "Scrapy %s has no %s. Rules and delays hold, but a crawl of many hosts may keep too"
            " many connections open, or read too much of a robots.txt. Upgrade scrapy_robots_rfc.",
            *(scrapy.__version__, missing),
        )
    return not missing


def check_modules() -> None:
    _require("downloader", downloader, ("Downloader", "Slot"))
    _require("Downloader", downloader.Downloader, _ON_DOWNLOADER_CLASS)


def check_downloader(instance: Any) -> None:
    _require("Downloader", instance, _ON_DOWNLOADER)
    _require("Slot", downloader.Slot(1, 0, 0), _ON_SLOT)


def check_engine(engine: Any) -> None:
    _require("ExecutionEngine", engine, _ON_ENGINE)


def can_reach_handlers(handlers: Any) -> bool:
    return _has_or_warn("DownloadHandlers", handlers, _ON_HANDLERS)


def kind_of(handler: Any) -> str | None:
    """Name the class of Scrapy's that a download handler is built on, if we can work with it."""
    for base in type(handler).__mro__:
        if base.__module__.startswith("scrapy.") and (paths := _ON_EACH_HANDLER.get(base.__name__)):
            return base.__name__ if _has_or_warn(base.__name__, handler, paths) else None
    return None
