"""A page in scrapy-playwright's browser: judging what it loads, and reading its headers."""

from __future__ import annotations

import asyncio
import logging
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
from .._fetch.stacks.browsers import BROWSER, INIT, is_document
from .._fetch.stacks.logins import LOADED_BY
from .._optouts.page import HEADERS
from .._rfc.origins import Origin, origin_of
from .._scrapy.downloader import Download
from .forbidden import Abandoned
from .parts import Parts

# How long a load waits for its robots.txt. The page has only 30 s in all, and meanwhile it holds
# its host's turn, which that very fetch may need.
_LONGEST_WAIT = 5.0

_Judge = Callable[[str], Coroutine[Any, Any, Exception | None]]
_PAGES: WeakKeyDictionary[Any, _BrowserPage] = WeakKeyDictionary()


async def abort_disallowed(request: Any) -> bool:
    """For `PLAYWRIGHT_ABORT_REQUEST`: whether robots.txt keeps a page from loading this."""
    in_browser = _PAGES.get(request.frame.page)
    # A page is unknown if the add-on is off, or if we opened it ourselves for robots.txt.
    return in_browser is not None and await in_browser.aborts(request)


def set_header_lines(response: Response, lines: list[tuple[str, str]]) -> None:
    """Put the true lines of the headers with opt-outs in place of a stack's version of them."""
    for name in HEADERS:
        if values := [value for written, value in lines if written.lower() == name]:
            response.headers.setlist(name, values)


class _BrowserPage:
    """What happens in a page while one Scrapy request has it."""

    def __init__(self, judge: _Judge) -> None:
        self._loop = asyncio.get_running_loop()
        self._judge = judge
        self.is_judged = False
        self.error: Exception | None = None  # set if the latest document was not allowed to load
        self.header_lines: list[tuple[str, str]] = []

    async def aborts(self, request: Any) -> bool:
        self.is_judged = True
        # On Windows the browser has an event loop of its own.
        judging = asyncio.run_coroutine_threadsafe(self._judge(request.url), self._loop)
        error = await asyncio.wrap_future(judging)
        if is_document(request):
            self.error = error
        return error is not None

    async def note_headers(self, answer: Any) -> None:
        """Playwright joins a header's lines, so that one line's `otherbot:` would hide the next."""
        with suppress(Exception):  # the page may close meanwhile
            if is_document(answer.request) and not 300 <= answer.status < 400:
                lines = await answer.headers_array()
                self.header_lines += [(line["name"], line["value"]) for line in lines]


class PageLoads:
    """Ties each page to the request that opened it, whose agent and exemption its loads share."""

    def __init__(self, parts: Parts) -> None:
        self._lookups = parts.lookups
        self._cache = parts.robots.cache
        self._admission = parts.admission
        self._say = parts.log.say
        self._fetching: dict[Origin, asyncio.Task[None]] = {}
        self._has_seen_a_page = False

    async def download(self, trip: Trip, send: Download, request: Request) -> Response:
        if not request.meta.get(BROWSER):
            return await send(request)
        own = request.meta.get(INIT)
        # `_PAGES` forgets a page once nothing refers to it. The request's meta may come to refer
        # to it, so we keep a copy of the request without that key.
        meta = {key: value for key, value in request.meta.items() if key != "playwright_page"}
        in_browser = _BrowserPage(partial(self._error_for, request.replace(meta=meta), trip.tokens))
        pages: list[Any] = []

        async def prepare(page: Any, request: Request) -> None:
            _PAGES[page] = in_browser
            pages.append(page)
            page.on("response", in_browser.note_headers)
            if own:
                await load_object(own)(page, request)

        request.meta[INIT] = prepare
        try:
            response = await send(request)
        except Exception:
            if in_browser.error is None:
                raise
        finally:  # a retry is copied from this meta, and may have to be stored
            del request.meta[INIT]
            if own:
                request.meta[INIT] = own
            for page in pages:  # a spider may use a page for its next request
                page.remove_listener("response", in_browser.note_headers)
        if in_browser.error:  # the browser now shows an error page of its own
            raise in_browser.error
        if pages and not (self._has_seen_a_page or trip.exemption):
            self._note_first_page(in_browser)
        set_header_lines(response, in_browser.header_lines)
        return response

    def _note_first_page(self, in_browser: _BrowserPage) -> None:
        """Warn if the crawl's first page has loaded without a call of `abort_disallowed`.

        PLAYWRIGHT_ABORT_REQUEST does not tell us that, since the user's function may call ours.
        """
        self._has_seen_a_page = True
        if not in_browser.is_judged:
            self._say(
                logging.WARNING,
                "What pages load in Playwright's browser, such as scripts, images and frames, is"
                " not judged by robots.txt. To judge it:"
                ' PLAYWRIGHT_ABORT_REQUEST = "scrapy_robots_rfc.abort_disallowed"',
            )

    async def _error_for(
        self, page: Request, tokens: tuple[str, ...], url: str
    ) -> Exception | None:
        origin = origin_of(url)
        if origin is None or is_same_address(url, page.url):
            return None  # the page itself has its verdict
        load = page.replace(url=url, method="GET", body=b"")
        load.headers["Referer"] = page.url
        load.meta[LOADED_BY] = page.url
        with self._admission.lookup(load, origin) as trip:
            trip.tokens = tokens
            if not (trip.exemption or await self._has_copy(load, origin, trip.agent)):
                options = trip.host.options
                # Scrapy retries a page that fails with this error, and the copy may come meanwhile.
                late = TimeoutError(f"{origin.robots_url} did not come in time")
                return late if options.enforces and options.unreachable == "drop" else None
            try:
                await self._admission.judge(trip)
            except (IgnoreRequest, Interruption) as error:
                return error
        return None

    async def _has_copy(self, load: Request, origin: Origin, agent: str) -> bool:
        """Wait a little for an origin's copy. Its fetch goes on, for the pages to come."""
        if self._cache.current(origin, agent):
            return True
        if origin not in self._fetching:
            self._fetching[origin] = asyncio.create_task(self._fetch(load, origin))
        elif (copy := self._cache.peek(origin, agent)) and copy.is_held:
            return False
        return bool((await asyncio.wait([self._fetching[origin]], timeout=_LONGEST_WAIT))[0])

    async def _fetch(self, load: Request, origin: Origin) -> None:
        try:
            with suppress(Abandoned, Interruption):
                await self._lookups.copy(load, origin)
        finally:
            del self._fetching[origin]
