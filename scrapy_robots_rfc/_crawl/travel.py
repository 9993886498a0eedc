"""The request for robots.txt goes the way of its cause, without that one's rendering or cost."""

from copy import copy
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import BaseSettings

from .._scrapy.downloader import Download
from .._scrapy.engine import proxy_meta
from .hops import HOP, HOP_META, Hop
from .stacks.impersonate import Impersonate
from .stacks.playwright import Playwright
from .stacks.relays import carries
from .stacks.splash import Splash
from .stacks.stack import Stack
from .stacks.zyte import Zyte

_HARMLESS_HEADERS = {"accept", "accept-encoding", "accept-language", "from", "user-agent"}
_FTP_LOGIN = ("ftp_user", "ftp_password", "ftp_passive")


class Travel:
    """Decides the meta and headers of our requests, and lets each known stack adapt them."""

    def __init__(self, settings: BaseSettings, inherited: tuple[str, ...]) -> None:
        self._inherited = inherited
        self._stacks: tuple[Stack, ...] = (
            Impersonate(),
            Playwright(settings, always="playwright" in inherited),
            Splash(always="splash" in inherited),
            Zyte(settings),
        )
        defaults = map(str.lower, settings.getdict("DEFAULT_REQUEST_HEADERS"))
        self._private_headers = set(defaults) - _HARMLESS_HEADERS - {"proxy-authorization"}

    def request_for(self, hop: Hop) -> Request:
        cause: Request = hop.job.cause.request
        given = cause.meta
        meta = proxy_meta(cause)
        for key in self._inherited if hop.elsewhere else (*self._inherited, *_FTP_LOGIN):
            if key in given:  # a middleware may write into the value
                meta[key] = copy(given[key]) if isinstance(given[key], (dict, list)) else given[key]
        for stack in self._stacks:
            meta.update(stack.off)
            if not given.keys().isdisjoint(stack.keys):
                meta.update(stack.inherit(given, hop))
        meta.update(HOP_META, download_timeout=hop.timeout, dont_cache=not hop.cache_only)
        meta[HOP] = hop
        headers: dict[Any, Any] = {"Cookie": hop.cookie} if hop.cookie else {}
        for name in ("User-Agent", "Proxy-Authorization"):
            if name in cause.headers:
                headers[name] = cause.headers.getlist(name)
        return Request(hop.url, NO_CALLBACK, headers=headers, meta=meta, priority=1000)

    def last_touch(self, request: Request, hop: Hop) -> None:
        """Remove what other middlewares added that must not leave with our request."""
        headers = request.headers
        hop.relayed = request.url != hop.url and carries(request, hop.url)
        headers.pop("Cookie", None)
        if hop.cookie:
            headers["Cookie"] = hop.cookie
        if not request.meta.get("impersonate"):  # which must look like its browser
            headers["Accept-Encoding"] = "gzip"
        if hop.elsewhere:
            # A relayed request's Authorization is for the endpoint.
            for name in (*self._private_headers, *(() if hop.relayed else ("authorization",))):
                headers.pop(name, None)

    async def download(self, send: Download, request: Request) -> Response:
        """Download our request. Stacks change a copy, so that HTTPCACHE's key stays the same."""
        request.meta[HOP].received = 0  # it may have been cut off, and be starting again
        for stack in self._stacks:
            if stack.takes(request.meta):
                send = partial(stack.download, send)
        return await send(request)
