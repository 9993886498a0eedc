"""Scrapy's running engine, and the undocumented keys that other components keep in meta."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from scrapy import Request, signals, version_info
from scrapy.core.scheduler import Scheduler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.resolver import dnscache
from scrapy.utils import signal as dispatching
from scrapy.utils.misc import load_object
from scrapy.utils.request import request_httprepr

from .check import check_engine_for_fleet, slots_of
from .downloader import Slots
from .handlers import Handlers

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

ROBOTS_PARSED: object | None = getattr(signals, "robots_parsed", None)  # Scrapy 2.18+
# What Scrapy's components note in a request's meta for one way through the downloader.
ONE_TRIP_META = ("_dont_cache", "cached_response", "download_latency", "retry_times")


def is_resolved(name: str) -> bool:
    """Whether Scrapy's resolver has looked a host name up, and has kept the result."""
    return name in dnscache


class _NotOpened:
    paused = False


class Engine:
    """What the crawl's parts may ask of Scrapy's engine and downloader.

    This is made before either exists. `attach` gives it the downloader, and `opened` the engine.
    """

    downloader: Any = None  # set by `attach`
    handlers: Handlers
    # The request that our queue gave out last. The engine passes each request from the scheduler
    # to the downloader in one step, so the downloader can tell by this where a request comes from.
    just_popped: Request | None = None
    just_scheduled: Request | None = None  # the same for any other scheduler or queue
    state: Any = _NotOpened  # Scrapy's engine, from which `paused` is read without a call

    def __init__(self, crawler: Crawler) -> None:
        self._crawler: Any = crawler
        self._schedule: Callable[[], None] | None = None
        self.slots = Slots()

    def attach(self, downloader: Any, handlers: Handlers) -> None:
        self.downloader = downloader
        self.handlers = handlers
        self.slots.by_key = slots_of(downloader)
        self.slots.key_of = downloader.get_slot_key

    def opened(self, on_closing: Callable[[], None]) -> None:
        """Attach to the engine, and have `on_closing` called as soon as it is told to close.

        Scrapy sends no signal between the order to close and the end of the last download.
        """
        self.state = self._crawler.engine
        slot = self._crawler.engine._slot
        close = slot.close
        self._schedule = slot.nextcall.schedule

        def close_after_us() -> Any:
            self._schedule = None
            on_closing()
            return close()

        slot.close = close_after_us

    def follow_scheduler(self, has_our_queue: bool) -> None:
        """Note each request that the scheduler gives out. Any other is a direct download."""
        if has_our_queue and load_object(self._crawler.settings["SCHEDULER"]) is Scheduler:
            return  # `just_popped` says it all
        scheduler = self._scheduler()
        next_request = scheduler.next_request

        def note_next_request() -> Request | None:
            request: Request | None = next_request()
            self.just_scheduled = request
            return request

        scheduler.next_request = note_next_request

    def _scheduler(self) -> Any:
        engine = self._crawler.engine
        return engine.scheduler if version_info >= (2, 19) else engine._slot.scheduler

    def requests_in_scraper(self) -> Collection[Request]:
        """Return the requests whose callbacks or items are not done yet."""
        slot = self._crawler.engine.scraper.slot
        return slot.active if slot else ()

    def concurrency(self) -> int:
        """Return CONCURRENT_REQUESTS, which user code may change at any time. 0 is no limit."""
        limit: int = self.downloader.total_concurrency
        return limit

    def is_from_system_resolver(self, name: str) -> bool:
        """Whether Scrapy keeps an address for a name that it got from the operating system."""
        settings = self._crawler.settings
        has_own = any(map(settings.getpriority, ("DNS_RESOLVER", "TWISTED_DNS_RESOLVER")))
        return not has_own and is_resolved(name)

    def is_offsite(self, request: Request) -> bool:
        """Whether only `dont_filter` would get a request past OffsiteMiddleware."""
        offsite = self._crawler.get_downloader_middleware(OffsiteMiddleware)
        if offsite is None or request.meta.get("allow_offsite"):
            return False
        try:
            return not offsite.should_follow(request, self._crawler.spider)
        except Exception:  # a user's override, which will raise again for the request's errback
            return True

    def wake(self) -> None:
        """Have the engine ask the scheduler now, not at its next 5 s heartbeat."""
        if self._schedule:
            self._schedule()

    def wants_requests(self) -> bool:
        engine = self._crawler.engine
        return not (engine.paused or engine.needs_backout())

    def follow_requests(self, on_done: Callable[[Request], None]) -> None:
        """Call `on_done` once a request's callback and output are handled, as no signal does."""
        check_engine_for_fleet(self._crawler.engine)
        slot = self._crawler.engine._slot
        remove = slot.remove_request

        def remove_after_us(request: Request) -> None:
            on_done(request)
            remove(request)

        slot.remove_request = remove_after_us

    def intercept_scheduler(self, enqueue: Callable[[Request], bool]) -> Callable[[Request], bool]:
        """Have requests for the scheduler go to `enqueue`. Return the scheduler's own method."""
        scheduler = self._scheduler()
        own: Callable[[Request], bool] = scheduler.enqueue_request
        scheduler.enqueue_request = enqueue
        return own

    def may_have_receivers(self, signal: object) -> bool:
        """Whether a signal is worth sending. To wait even for no receiver takes a task and a timer.

        Scrapy has no public way to ask. If it comes to dispatch in another way, we always send.
        """
        receivers_of = getattr(dispatching, "getAllReceivers", None)
        return not receivers_of or bool(list(receivers_of(self._crawler.signals.sender, signal)))

    def overrule_stops(self, key: str, but: Callable[..., None]) -> None:
        """Let no receiver `but` that one stop the download of a request with `key` in its meta.

        The others still get the signals. Download handlers look for `StopDownload` in the results.
        """
        send = self._crawler.signals.send_catch_log

        def send_and_overrule(signal: object, **arguments: Any) -> Any:
            results = send(signal, **arguments)
            may_stop = signal in (signals.headers_received, signals.bytes_received)
            if may_stop and key in arguments["request"].meta:
                return [result for result in results if result[0] is but]
            return results

        self._crawler.signals.send_catch_log = send_and_overrule

    def keep_active(self, request: Request) -> None:
        """Count a request that has left the downloader as still in it, until `release`."""
        self.downloader.active.add(request)

    def release(self, request: Request) -> None:
        self.downloader.active.discard(request)

    def uncount(self, request: Request) -> None:
        """Take back what DownloaderStats counted for a request that did not leave after all."""
        stats = self._crawler.stats
        if stats.get_value("downloader/request_count"):
            stats.inc_value("downloader/request_count", -1)
            stats.inc_value(f"downloader/request_method_count/{request.method}", -1)
            stats.inc_value("downloader/request_bytes", -len(request_httprepr(request)))
        request.meta.pop("cached_response", None)  # HTTPCACHE's note, which cannot be stored


def is_revalidating(request: Request) -> bool:
    """Whether HTTPCACHE holds a stale response for a request, and asks the site if it is good."""
    return "cached_response" in request.meta


def proxy_meta(request: Request) -> dict[str, Any]:
    """Return the meta that sends another request the way this one goes."""
    # `_auth_proxy` names the proxy that Proxy-Authorization is for, so that no other gets it.
    # A proxy that came from the environment is chosen again, for each scheme and host.
    meta = request.meta
    keys = () if "_scheme_proxy" in meta else ("proxy", "_auth_proxy")
    return {key: meta[key] for key in (*keys, "bindaddress") if key in meta}
