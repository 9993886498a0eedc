"""Making our bounds hold on each of Scrapy's download handlers.

Their connection pools do not expect a request for robots.txt to every host, whose pages may follow
minutes later. So we close idle connections past a limit, and widen the pools that would otherwise
let hosts that hang take every connection. A handler of an unknown kind is left alone.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import scrapy
from scrapy import Request
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from . import ftp, http2
from .check import can_reach_handlers, find, kind_of
from .downloader import Download


class Handlers:
    """One downloader's handlers. Scrapy may load each only when it is first used."""

    def __init__(
        self,
        handlers: Any,
        most_idle: Callable[[], int],
        most_fetches: int,
        limit_for: Callable[[Request], http2.IsEnough | None],
    ) -> None:
        """For a request of ours, `limit_for` returns a test of whether enough body has come."""
        self._handlers = handlers if can_reach_handlers(handlers) else None
        self._loaded: dict[str, Any] = handlers._handlers if self._handlers else {}
        self._most_idle = most_idle
        self._most_fetches = most_fetches
        self._limit_for = limit_for
        self._kinds: dict[str, str | None] = {}  # by scheme
        self._trims: list[Callable[[int], None]] = []

    async def send(self, send: Download, request: Request) -> Response:
        """Download a request of our own, with what its handler needs on top."""
        scheme = urlparse_cached(request).scheme
        handler: Any = self._handlers and self._handlers._get_handler(scheme)
        self._set_up_new_handlers()
        kind = self._kinds.get(scheme)
        if kind == "H2DownloadHandler":
            http2.forget_failed_connections(handler._pool)
        # A user's own subclass may do more than we would, so it keeps the download.
        is_stock_ftp = kind == "FTPDownloadHandler" and type(handler).__module__[:7] == "scrapy."
        if is_stock_ftp and (is_enough := self._limit_for(request)):
            return await ftp.retrieve(handler, request, is_enough)
        return await send(request)

    def close_idle(self) -> None:
        """Close the oldest idle connections, until at most `most_idle` are left."""
        if len(self._kinds) != len(self._loaded):
            self._set_up_new_handlers()
        for trim in self._trims:
            trim(self._most_idle())

    def _set_up_new_handlers(self) -> None:
        for scheme, handler in islice(self._loaded.items(), len(self._kinds), None):
            kind = self._kinds[scheme] = kind_of(handler)
            if kind == "HTTP11DownloadHandler":
                self._trims.append(partial(_trim_twisted, handler._pool))
            elif kind == "H2DownloadHandler":
                self._trims.append(partial(_trim_http2, handler._pool))
                if scrapy.version_info < (2, 18):
                    http2.limit_bodies(handler._pool, self._limit_for)
            elif kind == "AiohttpDownloadHandler":
                connector = handler._session.connector
                connector._limit = self._widened(connector._limit)
                self._trims.append(partial(_trim_aiohttp, connector))
            elif kind == "HttpxDownloadHandler":
                self._set_limits(find(handler, "_default_client|_client._transport._pool"), "_")
                if hasattr(handler, "_limits"):  # for the clients that it makes for each proxy
                    self._set_limits(handler._limits, "")

    def _set_limits(self, holder: Any, prefix: str) -> None:
        most, idle = f"{prefix}max_connections", f"{prefix}max_keepalive_connections"
        setattr(holder, most, self._widened(getattr(holder, most)))
        setattr(holder, idle, min(getattr(holder, idle) or self._most_idle(), self._most_idle()))

    def _widened(self, limit: int | None) -> int | None:
        return limit and limit + self._most_fetches


def _trim_twisted(pool: Any, keep: int) -> None:
    timers = pool._timeouts
    while len(timers) > keep:
        timer = next(iter(timers.values()))
        expire, arguments = timer.func, timer.args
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
