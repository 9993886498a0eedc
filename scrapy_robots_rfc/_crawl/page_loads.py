"""Judging what a page in scrapy-playwright's browser loads for itself."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.misc import load_object

from .._admission.requests import is_same_address
from .._admission.trips import Trip
from .._core.errors import Interruption
from .._fetch.stacks.browsers import BROWSER, INIT
from .._rfc.origins import Origin, origin_of
from .._scrapy.downloader import Download
from .forbidden import Abandoned
from .parts import Parts

# How long a load waits for its robots.txt. The page has only 30 s in all, and meanwhile it holds
# its host's turn, which that very fetch may need.
_LONGEST_WAIT = 5.0

_Judge = Callable[[str], Coroutine[Any, Any, bool]]
_PAGES: WeakKeyDictionary[Any, tuple[asyncio.AbstractEventLoop, _Judge]] = WeakKeyDictionary()


async def abort_disallowed(request: Any) -> bool:
    """For `PLAYWRIGHT_ABORT_REQUEST`: whether robots.txt keeps a page from loading this."""
    found = _PAGES.get(request.frame.page)
    if found is None:  # the add-on is off, or the page is the one that shows robots.txt
        return False
    loop, judge = found
    # On Windows the browser has an event loop of its own.
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(judge(request.url), loop))


class PageLoads:
    """Ties each page to the request that opened it, whose agent and exemption its loads share."""

    def __init__(self, parts: Parts) -> None:
        self._lookups = parts.lookups
        self._cache = parts.robots.cache
        self._admission = parts.admission
        self._fetching: dict[Origin, asyncio.Task[None]] = {}

    async def download(self, trip: Trip, send: Download, request: Request) -> Response:
        if not request.meta.get(BROWSER):
            return await send(request)
        own, loop = request.meta.get(INIT), asyncio.get_running_loop()
        # A copy, since the request's meta may come to hold the page, which would then never go.
        meta = {key: value for key, value in request.meta.items() if key != "playwright_page"}
        judge = partial(self._is_refused, request.replace(meta=meta), trip.tokens)

        async def prepare(page: Any, request: Request) -> None:
            _PAGES[page] = loop, judge
            if own:
                await load_object(own)(page, request)

        request.meta[INIT] = prepare
        try:
            return await send(request)
        finally:  # a retry is copied from this meta, and may have to be stored
            del request.meta[INIT]
            if own:
                request.meta[INIT] = own

    async def _is_refused(self, page: Request, tokens: tuple[str, ...], url: str) -> bool:
        origin = origin_of(url)
        if origin is None or is_same_address(url, page.url):
            return False  # the page itself has its verdict
        load = page.replace(url=url, method="GET", body=b"")
        load.headers["Referer"] = page.url
        with self._admission.lookup(load, origin) as trip:
            trip.tokens = tokens
            if not (trip.exemption or await self._has_copy(load, origin)):
                options = trip.host.options
                return options.enforces and options.unreachable == "drop"
            try:
                await self._admission.judge(trip)
            except (IgnoreRequest, Interruption):
                return True
        return False

    async def _has_copy(self, load: Request, origin: Origin) -> bool:
        """Wait a little for an origin's copy. Its fetch goes on, for the pages to come."""
        if self._cache.current(origin):
            return True
        if origin not in self._fetching:
            self._fetching[origin] = asyncio.create_task(self._fetch(load, origin))
        elif (copy := self._cache.peek(origin)) and copy.is_held:
            return False
        return bool((await asyncio.wait([self._fetching[origin]], timeout=_LONGEST_WAIT))[0])

    async def _fetch(self, load: Request, origin: Origin) -> None:
        try:
            with suppress(Abandoned, Interruption):
                await self._lookups.copy(load, origin)
        finally:
            del self._fetching[origin]
