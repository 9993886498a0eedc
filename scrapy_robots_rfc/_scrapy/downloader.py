"""Scrapy's downloader, with a hook at each point where a request's way can be changed."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from scrapy import Request
from scrapy.core.downloader import Downloader
from scrapy.http import Response
from scrapy.utils.deprecate import argument_is_required
from twisted.internet.defer import Deferred

Download = Callable[[Request], Awaitable[Response]]


class Hooks(Protocol):
    def begin(self, request: Request) -> Request:
        """A request enters the downloader, before any middleware. Return it, or a copy."""

    def end(self, result: Any, request: Request) -> Any:
        """It has come out, in whatever way. Return `result`."""

    def is_full(self, requests: int) -> bool:
        """Whether the engine should start no more, with that many in the downloader."""

    async def enqueue(self, to_slot: Download, request: Request) -> Response | Request:
        """It has passed every middleware, and `to_slot` would queue and download it."""

    async def download(self, send: Download, request: Request) -> Response:
        """Its slot lets it go, and `send` would put it on the network."""


class _Counting(Downloader):
    """Lies below a user's own subclass, whose `needs_backout` then builds on ours."""

    _hooks: Hooks

    def needs_backout(self) -> bool:
        return self._hooks.is_full(len(self.active))


class _Hooking(Downloader):
    """Lies above a user's own subclass, so that no override of theirs can pass it by."""

    _hooks: Hooks

    def _hook(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._fetch_needs_spider = argument_is_required(super().fetch, "spider")  # an old subclass
        handlers: Any = self.handlers
        handlers.download_request_async = partial(hooks.download, handlers.download_request_async)

    def fetch(self, request: Request, spider: Any = None) -> Deferred[Response | Request]:
        request = self._hooks.begin(request)
        spiders = [self.crawler.spider] if self._fetch_needs_spider else []
        fetched: Deferred[Response | Request] = super().fetch(request, *spiders)
        return fetched.addBoth(self._hooks.end, request)

    def _enqueue_request(self, request: Request) -> Any:
        return self._hooks.enqueue(super()._enqueue_request, request)


class HookedDownloader(_Hooking, _Counting):
    """A subclass calls `_hook` once it is built."""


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
