"""Making our limits hold on each of Scrapy's download handlers."""

from collections.abc import Callable
from typing import Any

import scrapy
from scrapy import Request
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from . import ftp, http2
from .downloader import Download
from .pools import Pools

_FTP = "scrapy.core.downloader.handlers.ftp"


class Handlers:
    """Sends our own requests to their handler, with what that one needs on top."""

    def __init__(
        self, handlers: Any, pools: Pools, limit_for: Callable[[Request], http2.IsEnough | None]
    ) -> None:
        self._handler_for = getattr(handlers, "_get_handler", lambda scheme: None)
        self._pools = pools
        self.close_idle = pools.close_idle
        self._limit_for = limit_for
        self._http2_pools: dict[str, Any] = {}  # by scheme

    def _prepare(self, scheme: str) -> None:
        if scheme not in self._http2_pools:
            pool = self._http2_pools[scheme] = http2.pool_of(self._handler_for(scheme))
            self._pools.adopt_new()
            if pool and scrapy.version_info < (2, 18):
                http2.limit_bodies(pool, self._limit_for)

    async def send(self, send: Download, request: Request) -> Response:
        scheme = urlparse_cached(request).scheme
        self._prepare(scheme)
        if pool := self._http2_pools[scheme]:
            http2.forget_failed_connections(pool)
        if scheme == "ftp" and (is_enough := self._limit_for(request)):
            handler = self._handler_for(scheme)
            if type(handler).__module__ == _FTP:  # and not a user's own, which may do more
                return await ftp.retrieve(handler, request, is_enough)
        return await send(request)
