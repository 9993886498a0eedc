"""Making our bounds work on each of Scrapy's download handlers.

Their connection pools do not expect a request for robots.txt to every host, whose pages may follow
minutes later. So we close idle connections past a limit, and widen the pools that would otherwise
let hosts that hang take every connection. A handler of an unknown kind is left alone.
"""

from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any

import scrapy
from scrapy import Request
from scrapy.core.downloader.handlers.ftp import FTPDownloadHandler
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from . import ftp, http2
from .check import can_reach_handlers, find, kind_of
from .downloader import Download


class Handlers:
    """One downloader's handlers. Scrapy may load each only when it is first used."""

    def __init__(
        self,
        downloader: Any,
        most_idle: Callable[[], int],
        most_fetches: int,
        limit_for: Callable[[Request], http2.IsEnough | None],
    ) -> None:
        """For a request of ours, `limit_for` returns a test of whether enough body has come."""
        self._settings = downloader.settings
        self._handlers = downloader.handlers if can_reach_handlers(downloader.handlers) else None
        self._loaded: dict[str, Any] = self._handlers._handlers if self._handlers else {}
        self._most_idle = most_idle
        self._most_fetches = most_fetches
        self._limit_for = limit_for
        self._kinds: dict[str, str | None] = {}  # by scheme
        self._names_its_peer: dict[str, bool] = {}  # by scheme, once its handler has shown that
        self._trims: list[tuple[Callable[[Any, int], None], Any]] = []  # each with its pool

    def send(self, send: Download, request: Request) -> Awaitable[Response]:
        """Download a request of our own, with what its handler needs on top."""
        scheme = urlparse_cached(request).scheme
        if self._kind_for(scheme) == "H2DownloadHandler":
            http2.forget_failed_connections(self._loaded[scheme]._pool)
        # A user's own subclass may do more than we would, so it keeps the download.
        is_stock_ftp = type(self._loaded.get(scheme)) is FTPDownloadHandler
        if is_stock_ftp and (is_enough := self._limit_for(request)):
            return ftp.retrieve(self._settings, request, is_enough)
        return send(request)

    def note(self, request: Request, response: Response) -> None:
        """Learn from the response to a request that had no proxy that we know of."""
        scheme = urlparse_cached(request).scheme
        if response.ip_address:
            self._names_its_peer[scheme] = True
        elif response.body:  # Twisted names no peer for an empty one
            self._names_its_peer.setdefault(scheme, False)

    def may_be_a_tunnel(self, request: Request) -> bool:
        """Whether a request's handler is none of Scrapy's, and never says whom it connects to."""
        scheme = urlparse_cached(request).scheme
        return not (self._kind_for(scheme) or self._names_its_peer.get(scheme, True))

    def resolves_in_reactor(self, request: Request) -> bool:
        """Whether a request's handler asks Scrapy's resolver, and not the system's."""
        kind = self._kind_for(urlparse_cached(request).scheme)
        return kind in ("HTTP11DownloadHandler", "H2DownloadHandler")

    def looks_up_again(self, request: Request, has_stack: bool) -> bool:
        """Whether a handler of Scrapy's would not use the address that we have just looked up."""
        is_kept = self.resolves_in_reactor(request) and self._settings.getbool("DNSCACHE_ENABLED")
        return bool(self._kind_for(urlparse_cached(request).scheme)) and (has_stack or not is_kept)

    def _kind_for(self, scheme: str) -> str | None:
        if scheme not in self._kinds and self._handlers:
            self._handlers._get_handler(scheme)  # loads it, so that it is set up in time
            self._set_up_new_handlers()
        return self._kinds.get(scheme)

    def close_idle(self) -> None:
        """Close the oldest idle connections, until at most `most_idle` are left in each pool."""
        if len(self._kinds) != len(self._loaded):
            self._set_up_new_handlers()
        keep = self._most_idle() if self._trims else 0
        for trim, pool in self._trims:
            trim(pool, keep)

    def _set_up_new_handlers(self) -> None:
        for scheme, handler in islice(self._loaded.items(), len(self._kinds), None):
            kind = self._kinds[scheme] = kind_of(handler)
            if kind == "HTTP11DownloadHandler":
                self._trims.append((_trim_twisted, handler._pool))
            elif kind == "H2DownloadHandler":
                self._trims.append((_trim_http2, handler._pool))
                if scrapy.version_info < (2, 18):
                    http2.limit_bodies(handler._pool, self._limit_for)
            elif kind == "AiohttpDownloadHandler":
                connector = handler._session.connector
                connector._limit = self._widened(connector._limit)
                self._trims.append((_trim_aiohttp, connector))
            elif kind == "HttpxDownloadHandler":
                self._set_limits(find(handler, "_default_client|_client._transport._pool"), "_")
                if limits := getattr(handler, "_limits", None):  # for the pool of each proxy
                    self._set_limits(limits, "")

    def _set_limits(self, owner: Any, prefix: str) -> None:
        """Set the limits on httpx's pool or on its `Limits`, whose names differ by `prefix`."""
        most = f"{prefix}max_connections"
        idle = f"{prefix}max_keepalive_connections"
        setattr(owner, most, self._widened(getattr(owner, most)))
        setattr(owner, idle, min(getattr(owner, idle) or self._most_idle(), self._most_idle()))

    def _widened(self, limit: int | None) -> int | None:
        return limit and limit + self._most_fetches


def _trim_twisted(pool: Any, keep: int) -> None:
    timers = pool._timeouts
    while len(timers) > keep:
        timer = next(iter(timers.values()))
        expire = timer.func
        arguments = timer.args
        timer.cancel()
        expire(*arguments)


def _trim_http2(pool: Any, keep: int) -> None:
    connections = pool._connections.values()  # a closed one leaves at the reactor's next turn
    for connection in islice(connections, max(len(connections) - keep, 0)):
        if not connection.streams:
            connection.transport.abortConnection()


def _trim_aiohttp(connector: Any, keep: int) -> None:
    idle = connector._conns  # by host
    if len(idle) * (connector.limit_per_host or keep) <= keep:
        return
    excess = sum(map(len, idle.values())) - keep
    while excess > 0:
        for protocol, _ in idle.pop(next(iter(idle))):
            protocol.close()
            excess -= 1
