"""Scrapy's downloader and its slots, with a hook at each point where we need a say."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from scrapy import Request
from scrapy.core.downloader import Downloader
from scrapy.http import Response
from scrapy.utils.deprecate import argument_is_required
from twisted.internet.defer import Deferred

Download = Callable[[Request], Awaitable[Response]]
Wrap = Callable[[Download], Download]
Enter = Callable[[Request], Deferred[Response | Request]]

_SLOT = "download_slot"  # the documented meta key


class Hooks(Protocol):
    """The three points on a request's way through the downloader."""

    def enter(self, to_middlewares: Enter, request: Request) -> Deferred[Response | Request]:
        """It has entered the downloader, and `to_middlewares` would take it on from here."""

    async def enqueue(self, to_slot: Download, request: Request) -> Response | Request:
        """It has passed every middleware, and `to_slot` would queue and download it."""

    async def download(self, send: Download, request: Request) -> Response:
        """Its slot lets it go, and `send` would put it on the network."""


class _Counting(Downloader):
    """The base class of a user's own downloader, so that their `needs_backout` builds on ours."""

    def _is_full(self, requests: int) -> bool:
        raise NotImplementedError

    def needs_backout(self) -> bool:
        return self._is_full(len(self.active))


class _Hooking(Downloader):
    """A subclass of a user's own downloader, so that none of their overrides can skip a hook."""

    def install_hooks(self, pages: Hooks, files: Hooks, key: str, wrap: Wrap) -> None:
        """Requests that have `key` in their meta go to `files`, and all others to `pages`.

        `wrap` adds what the download stacks need done around each page's download.
        """
        self._pages = pages
        self._files = files
        self._key = key
        fetch: Any = super().fetch
        if argument_is_required(fetch, "spider"):  # a subclass written for an old Scrapy
            self._fetch: Enter = lambda request: fetch(request, self.crawler.spider)
        else:
            self._fetch = fetch
        handlers: Any = self.handlers
        send = handlers.download_request_async
        send_page = wrap(send)

        def download(request: Request) -> Awaitable[Response]:
            if key in request.meta:
                return files.download(send, request)
            return pages.download(send_page, request)

        handlers.download_request_async = download

    def fetch(self, request: Request, spider: Any = None) -> Deferred[Response | Request]:
        hooks = self._files if self._key in request.meta else self._pages
        return hooks.enter(self._fetch, request)

    def _enqueue_request(self, request: Request) -> Any:
        hooks = self._files if self._key in request.meta else self._pages
        return hooks.enqueue(super()._enqueue_request, request)


class HookedDownloader(_Hooking, _Counting):
    """A subclass calls `install_hooks` once it is built, and defines `_is_full`."""


def on_top_of(own: Any, hooked: type[HookedDownloader]) -> type | None:
    """Return `hooked` merged with a user's downloader, or None if that is no `Downloader`."""
    if own is Downloader:
        return hooked
    if not (isinstance(own, type) and issubclass(own, Downloader)):
        return None
    if issubclass(own, hooked):
        return own
    below = type("Below", (_Hooking, own, _Counting), {})
    return type(own.__name__, (hooked, below), {"__module__": own.__module__})


class _Raised(NamedTuple):
    """A slot whose delay `show_delay` has raised, and the delay and jitter that it had before."""

    slot: Any
    delay: float
    own_delay: float
    own_jitter: float


class Slots:
    """All that we assume about the downloader's slots. A slot's usual key is its host's name."""

    key_of: Callable[[Request], str]

    def __init__(self) -> None:
        self.by_key: dict[str, Any] = {}  # the downloader's own, once that is built
        self.raised: dict[str, _Raised] = {}

    def load(self, key: str) -> int:
        slot = self.by_key.get(key)
        return len(slot.active) if slot else 0

    def delay(self, key: str) -> float:
        slot = self.by_key.get(key)
        return float(slot.delay) if slot else 0.0

    def show_delay(self, key: str, delay: float) -> None:
        """Raise a slot to a host's Crawl-delay, without jitter, unless its own delay is longer.

        This only shows the delay to those who read the slot. The host itself keeps it.
        """
        slot = self.by_key.get(key)
        if slot is None or slot.queue:  # queued requests would each wait the raised delay
            return
        jitter = "jitter" if hasattr(slot, "jitter") else "randomize_delay"
        if (raised := self.raised.pop(key, None)) and raised.slot is slot:
            if slot.delay == raised.delay:  # or else AutoThrottle has chosen another since
                slot.delay = raised.own_delay
            setattr(slot, jitter, raised.own_jitter)
        if delay and delay >= slot.delay:
            self.raised[key] = _Raised(slot, delay, slot.delay, getattr(slot, jitter))
            slot.delay = delay
            setattr(slot, jitter, 0)
            if len(self.raised) > 2 * len(self.by_key):  # Scrapy has collected idle slots
                self.raised = {k: r for k, r in self.raised.items() if k in self.by_key}

    def leave_inherited(self, request: Request, host: str) -> None:
        """Take a redirect out of its source's slot, where it would wait out that host's delay."""
        if (key := request.meta.get(_SLOT)) != host and key in self.raised:
            del request.meta[_SLOT]

    def take_out(self, request: Request, error: Exception) -> None:
        """Fail a request that still stands in its slot."""
        slot = self.by_key.get(request.meta.get(_SLOT, ""))
        for entry in slot.queue if slot else ():
            if slot and entry[0] is request:
                slot.queue.remove(entry)
                if not entry[1].called:
                    entry[1].errback(error)
                return
