"""Every name that we use of Scrapy's non-public parts, and what users would lose without it.

A crawl stops at start if a promise rests on a missing name. If the name only serves a bound, the
crawl warns and goes on without that bound. "a|b" is a name that differs between Scrapy's versions.

We replace these methods, each on one instance and never on its class. Without the replacement:

- the handlers' `download_request_async`: a request that has stood in its slot would leave during a
  pause, or too soon after the one before it.
- the engine's `_slot.close`: a stop would last as long as the longest wait for a host.
- the downloader's `middleware`, with a copy, while a request of ours enters it (middlewares.py): a
  middleware that swallows our request for robots.txt would cost every page of every site.
- a middleware's `process_request` in the chain, once it has passed a page's copy (trials.py): one
  that drops the URLs it has seen would cost each site its first page.
- the `next_request` of a scheduler of the user's: we could not tell which waiting requests may go
  back to it, so a stop would lose them.
- the signals' `send_catch_log`, once a handler has stopped a download of robots.txt: a handler that
  stops all but HTML, say, would cost every page of every site.
- with RedisHostQueue, the engine's `_slot.remove_request` and the scheduler's `enqueue_request`: a
  killed worker would lose the pages whose callbacks were not done, and their links.
- the engine's `open_spider_async`, in `scrapy shell`: `Robots` would fail before the first `fetch`.
- the HTTP/2 pool's `put_connection` and a connection's `data_received`, before Scrapy 2.18: an
  endless robots.txt would be read into memory until the time-out, and its site would be lost.

We also change the state of these objects. Without the change:

- a slot's `queue`: a stop or a pause would wait for each request that already stands in a slot.
- a slot's `delay` and jitter: extensions that read the slot would not see a host's Crawl-delay.
- the downloader's `active`: a crawl would close as idle while a redirect waits for its time.
- the idle connections in each handler's pool: a crawl of many hosts would run out of open files.
- the size of httpx's and aiohttp's pools: a few hosts that hang would keep all others waiting.
- the HTTP/2 pool's `_pending_requests`: one refused connection would lose a site for the whole run.

ftp.py stands in for Scrapy's FTP handler, which would read an endless robots.txt into memory.

These are not checked at start, so only the tests notice if they change:

- the meta key `_auth_proxy`, to keep one proxy's password from another (engine.py);
- the meta key `_scheme_proxy`, to follow `https_proxy` and `no_proxy` in redirects (engine.py);
- the meta key `cached_response`, to leave HTTPCACHE's revalidation whole (engine.py);
- `getAllReceivers` in Scrapy's signal module, to spare a signal that nobody receives (engine.py);
- `working` and `q` of the reactor's thread pool, and whether asyncio has made its
  `_default_executor`, to find a free thread for a look-up (names.py);
- a SitemapSpider's callback `_parse_sitemap`, to let sitemaps pass an opt-out (sitemaps.py);
- the folder names and queuelib classes of JOBDIR's queues, to resume any job (stored_queues.py).

These need no check, since only old versions of Scrapy need them, and those will not change:

- the engine's `_slot.scheduler`, which is public from 2.19 on (engine.py);
- an HTTP/2 stream's `_request`, for the size limit before 2.18 (http2.py).

`_stacks` reads two non-public meta keys of other packages, and says why beside each.
"""

import logging
from typing import Any

import scrapy
from scrapy.core import downloader

logger = logging.getLogger("scrapy_robots_rfc")

# Without the names in this part, the crawl stops.

# We override these, to give each request its turn, and so that one which waits does not count:
_OVERRIDDEN = ("fetch", "_enqueue_request", "needs_backout")
# To check a request's verdict and turn once more, just before it leaves:
_SENDING = ("handlers.download_request_async",)
# To see which middleware swallows our request for robots.txt, and to ask again without it:
_MIDDLEWARES = ("middleware.methods", "middleware.download_async")
# To keep CONCURRENT_REQUESTS, and to serve the slots in turn as Scrapy's own queue does:
_COUNTING = ("active", "total_concurrency", "get_slot_key")
# To end every wait at a stop, and to have the engine ask for a request as soon as one may leave:
_ENGINE = ("_slot.close", "_slot.nextcall.schedule")
# To keep waiting requests back during a pause, and pages from running ahead of their files:
_PAUSING = ("paused", "scraper.slot.active")
# To learn that a request's callback and items are done, so that Redis may forget the request:
_FLEET = ("_slot.remove_request",)

# Without the names in this part, the crawl warns of what it loses.

# To prefer the slot with the fewest downloads, show a Crawl-delay in it, and empty it at a stop:
_SLOT = ("active", "delay", "jitter|randomize_delay", "queue")
_WITHOUT_SLOTS = "a slow host may hold up others, and a stop may take longer"

# To reach each download handler, and then its pool of connections:
_HANDLERS = ("_get_handler", "_handlers")
_EACH_HANDLER = {
    # To close idle connections.
    "HTTP11DownloadHandler": ("_pool._timeouts",),
    # The same, and to connect again after a failure.
    "H2DownloadHandler": ("_pool._connections", "_pool._pending_requests"),
    # To close idle connections, and to add room in the pool for robots.txt.
    "AiohttpDownloadHandler": ("_session.connector._conns", "_session.connector._limit"),
    # The same two. `_limits` is for the pools of proxies, which 2.15 does not support.
    "HttpxDownloadHandler": (
        "_default_client|_client._transport._pool._max_connections",
        "_default_client|_client._transport._pool._max_keepalive_connections",
        *(("_limits.max_connections",) if scrapy.version_info >= (2, 16) else ()),
    ),
}
_WITHOUT_POOLS = "a crawl of many hosts may run short of connections"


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


def _has_or_warn(label: str, owner: Any, paths: tuple[str, ...], loss: str) -> bool:
    if missing := _missing(label, owner, paths):
        logger.warning(
            "Scrapy %s has no %s. Rules and delays hold, but %s. Upgrade scrapy_robots_rfc.",
            *(scrapy.__version__, missing, loss),
        )
    return not missing


def check_modules() -> None:
    """Check on Scrapy's own class what our subclass overrides, and so would always seem to have."""
    _require("Downloader", downloader.Downloader, _OVERRIDDEN)


def check_downloader(instance: Any) -> None:
    _require("Downloader", instance, _SENDING + _MIDDLEWARES + _COUNTING)


def check_engine(engine: Any) -> None:
    _require("ExecutionEngine", engine, _ENGINE + _PAUSING)


def check_engine_for_fleet(engine: Any) -> None:
    _require("ExecutionEngine", engine, _FLEET)


def slots_of(instance: Any) -> dict[str, Any]:
    """Return a downloader's slots by their keys, or an empty dict if we cannot work with them."""
    try:
        sample = downloader.Slot(1, 0, 0)
    except (AttributeError, TypeError):
        sample = None
    has_slots = _has_or_warn("Downloader", instance, ("slots",), _WITHOUT_SLOTS)
    is_usable = has_slots and _has_or_warn("Slot", sample, _SLOT, _WITHOUT_SLOTS)
    return instance.slots if is_usable else {}


def can_reach_handlers(handlers: Any) -> bool:
    loss = f"{_WITHOUT_POOLS}, or read too much of a robots.txt over FTP"
    return _has_or_warn("DownloadHandlers", handlers, _HANDLERS, loss)


def kind_of(handler: Any) -> str | None:
    """Name the class of Scrapy's that a download handler is built on, if we can reach its pool."""
    for base in type(handler).__mro__:
        name = base.__name__
        if base.__module__.startswith("scrapy.") and (paths := _EACH_HANDLER.get(name)):
            return name if _has_or_warn(name, handler, paths, _WITHOUT_POOLS) else None
    return None
