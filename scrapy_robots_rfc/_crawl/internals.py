"""Every use of a part of Scrapy that is not public API.

tests/crawl/test_internals.py fails when one of them moves.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scrapy import Request, signals
from scrapy.pqueues import DownloaderAwarePriorityQueue
from scrapy.utils.request import request_httprepr

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

ROBOTS_PARSED: object | None = getattr(signals, "robots_parsed", None)  # Scrapy 2.18+


class Engine:
    """The running engine and its downloader. Neither exists yet when middlewares are built."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler: Any = crawler

    @property
    def closing(self) -> bool:
        """Scrapy sends no signal between the order to close and the end of the last download."""
        slot = self._crawler.engine._slot
        return slot is None or slot.closing is not None

    def wake(self) -> None:
        """Have the engine ask the scheduler now, not at its next 5 s heartbeat."""
        if not self.closing:
            self._crawler.engine._slot.nextcall.schedule()

    @property
    def seats(self) -> int:
        """How many requests the engine lets into the downloader; 0 is no limit."""
        return int(self._crawler.engine.downloader.total_concurrency)

    def add_seats(self, count: int) -> None:
        if self.seats:
            self._crawler.engine.downloader.total_concurrency += count

    def is_downloading(self, request: Request) -> bool:
        """Whether a request is anywhere between the first middleware and the network."""
        return request in self._crawler.engine.downloader.active

    def slot_key(self, request: Request) -> str:
        return str(self._crawler.engine.downloader.get_slot_key(request))

    def has_slot(self, key: str) -> bool:
        return key in self._crawler.engine.downloader.slots

    def slot_load(self, key: str) -> int:
        slot = self._crawler.engine.downloader.slots.get(key)
        return len(slot.active) if slot else 0

    def raise_slot_delay(self, key: str, delay: float) -> Callable[[], None] | None:
        """Make a slot keep `delay` exactly, unless it keeps a longer one. Return the undo."""
        slot = self._crawler.engine.downloader.slots.get(key)
        if slot is None or slot.delay > delay:
            return None
        jitter = "jitter" if hasattr(slot, "jitter") else "randomize_delay"
        before = slot.delay, getattr(slot, jitter)
        if before == (delay, 0):
            return None
        slot.delay = delay
        setattr(slot, jitter, 0)

        def undo() -> None:
            slot.delay = before[0]
            setattr(slot, jitter, before[1])

        return undo

    def slot_delay(self, key: str) -> float:
        """Return the wait that a slot would impose next, jitter included."""
        slot = self._crawler.engine.downloader.slots.get(key)
        return float(slot.download_delay()) if slot else 0.0

    def skip_slot_delay(self, key: str) -> None:
        """Let the next request through a slot at once: it has waited outside."""
        slot = self._crawler.engine.downloader.slots.get(key)
        if slot and not slot.queue:
            slot.close()  # cancels its timer
            slot.lastseen = 0

    def empty_slot(self, key: str, error: type[Exception]) -> None:
        """Fail the requests that are queued in a slot and have not left."""
        slot = self._crawler.engine.downloader.slots.get(key)
        while slot and slot.queue:
            slot.queue.pop()[1].errback(error())

    def uncount(self, request: Request) -> None:
        """Take back what DownloaderStats counted for a request that did not leave after all."""
        stats = self._crawler.stats
        if stats.get_value("downloader/request_count"):
            stats.inc_value("downloader/request_count", -1)
            stats.inc_value(f"downloader/request_method_count/{request.method}", -1)
            stats.inc_value("downloader/request_bytes", -len(request_httprepr(request)))
        request.meta.pop("cached_response", None)  # HTTPCACHE's note for this trip alone


def proxy_meta(request: Request) -> dict[str, Any]:
    """Return the meta that sends another request the way this one goes."""
    # A proxy taken from the environment is chosen again for each scheme and host.
    keys = () if "_scheme_proxy" in request.meta else ("proxy", "_auth_proxy")
    return {key: request.meta[key] for key in (*keys, "bindaddress") if key in request.meta}


class NamedQueues(DownloaderAwarePriorityQueue):
    """The stock queue as storage alone, so that its JOBDIR layout stays ours too."""

    def sizes(self) -> dict[str, int]:
        return {name: len(queue) for name, queue in self.pqueues.items()}

    def top_priority(self, name: str) -> int:
        return -(self.pqueues[name].curprio or 0)

    def push_to(self, name: str, request: Request) -> None:
        new = name not in self.pqueues
        if new:
            self.pqueues[name] = self.pqfactory(name)
        try:
            self.pqueues[name].push(request)
        except ValueError:  # not serializable: the scheduler tries its memory queue next
            if new:
                self.discard(name)
            raise

    def pop_from(self, name: str) -> Request | None:
        return self.pqueues[name].pop()

    def discard(self, name: str) -> None:
        queue = self.pqueues.pop(name)
        queue.close()
        if self.key:
            with suppress(OSError):
                Path(queue.key).rmdir()
