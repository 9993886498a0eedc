"""A page in scrapy-playwright's browser: judging what it loads, and reading its headers.

By default a load is aborted only if a rule disallows it. Nobody has chosen to crawl the third
parties that a page needs, so one whose robots.txt is down must not leave the page empty. A user who
sets PLAYWRIGHT_ABORT_REQUEST to our function has each load judged in full, as a request is.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from .._admission.admission import Admission
from .._admission.forbidden import Abandoned, RobotsForbidden
from .._admission.lookups import Lookups
from .._admission.requests import is_same_address
from .._admission.trips import RobotsCopy, Sender, Trip
from .._admission.under_way import Trips
from .._admission.verdicts import Verdicts
from .._clock import Clock
from .._core.decision import decide
from .._core.errors import Interruption
from .._fetch.files import RobotsFiles
from .._fetch.stacks.base import set_header_lines
from .._fetch.stacks.browsers import BROWSER, INIT, is_document
from .._fetch.stacks.logins import LOADED_BY
from .._reporting.reasons import cause_of
from .._reporting.stats import Stats
from .._reporting.words import Once, Say, setting_for, shown
from .._rfc.origins import Origin, origin_of
from .._scrapy.downloader import Download
from .._scrapy.engine import Engine
from .addon import ABORT_REQUEST

# How long a load waits for its robots.txt. The page has only 30 s in all, and meanwhile it holds
# its host's turn, which that very fetch may need.
_LONGEST_WAIT = 5.0
_LOOK_AGAIN = 0.5  # for whether the crawl still has a use for such a fetch
_EXEMPTION = "browser_load"  # the audit log's reason for a load that passes with no rules to ask

_Judge = Callable[[str, bool], Coroutine[Any, Any, Exception | None]]
_PAGES: WeakKeyDictionary[Any, _BrowserPage] = WeakKeyDictionary()


async def abort_disallowed(request: Any) -> bool:
    """For `PLAYWRIGHT_ABORT_REQUEST`: whether robots.txt keeps a page from loading this."""
    in_browser = _PAGES.get(request.frame.page)
    # A page is unknown if the add-on is off, or if we opened it ourselves for robots.txt.
    return in_browser is not None and await in_browser.aborts(request)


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
        judging = asyncio.run_coroutine_threadsafe(
            self._judge(request.url, is_document(request)), self._loop
        )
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


class _Fetching(NamedTuple):
    task: asyncio.Task[None]
    began: float


class PageLoads:
    """Ties each page to the request that opened it, whose agent and exemption its loads share."""

    def __init__(
        self,
        settings: BaseSettings,
        engine: Engine,
        clock: Clock,
        robots: RobotsFiles,
        trips: Trips,
        verdicts: Verdicts,
        admission: Admission,
        lookups: Lookups,
        stats: Stats,
        say: Say,
    ) -> None:
        self._engine = engine
        self._now = clock.now
        self._robots = robots
        self._trips = trips
        self._verdicts = verdicts
        self._admission = admission
        self._lookups = lookups
        self._count = stats.count
        self._say = say
        self._judges_only_rules = not settings.getpriority(ABORT_REQUEST)
        self._is_switched_off = not settings[ABORT_REQUEST]
        self._fetching: dict[tuple[Origin, str], _Fetching] = {}  # by origin and agent
        self._warned_hosts = Once()
        self._has_seen_a_page = False

    async def download(self, trip: Trip, send: Download, request: Request) -> Response:
        if not request.meta.get(BROWSER):
            return await send(request)
        own = request.meta.get(INIT)
        # `_PAGES` forgets a page once nothing refers to it. The request's meta may come to refer
        # to it, so we keep a copy of the request without that key.
        meta = {key: value for key, value in request.meta.items() if key != "playwright_page"}
        in_browser = _BrowserPage(
            partial(self._error_for, request.replace(meta=meta), trip.tokens, trip.agent)
        )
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
        if not (in_browser.is_judged or self._is_switched_off):
            self._say(
                logging.WARNING,
                "What pages load in Playwright's browser, such as scripts, images and frames, is"
                " not judged by robots.txt, since %s names a function of your own. Have that"
                " function also await scrapy_robots_rfc.abort_disallowed(request).",
                ABORT_REQUEST,
            )

    async def _error_for(
        self, page: Request, tokens: tuple[str, ...], agent: str, url: str, is_document: bool
    ) -> Exception | None:
        """Return why a page may not load a URL, or None if it may."""
        try:
            origin = origin_of(url)
            if origin is None or is_same_address(url, page.url):
                return None  # the page itself has its verdict
            load = page.replace(url=url, method="GET", body=b"")
        except ValueError as error:  # a browser takes names that no site can have
            return None if self._judges_only_rules else error
        load.headers["Referer"] = page.url
        load.meta[LOADED_BY] = page.url
        with self._trips.lookup(load, origin) as trip:
            trip.tokens = tokens
            trip.agent = agent
            try:
                if trip.exemption:
                    await self._admission.judge(trip)
                elif self._judges_only_rules:
                    await self._judge_by_rules(trip, page)
                else:
                    await self._judge_in_full(trip)
            except (IgnoreRequest, Interruption, TimeoutError) as error:
                if isinstance(error, RobotsForbidden):
                    self._count("browser/aborted")
                    if not is_document:  # for that one, the page's errback gets the error
                        self._warn_of_abort(trip, page, error)
                return error
            if trip.ruling.outcome:
                self._count("browser/passed")
        return None

    async def _judge_by_rules(self, trip: Trip, page: Request) -> None:
        copy = await self._copy_at_hand(trip, page)
        if copy and copy.file:
            await self._robots.prepare(trip.origin, copy, trip.tokens)
            decision = decide(trip.host.options, copy.file, trip.tokens, trip.url)
            if decision.reason in (None, "rule"):
                self._verdicts.give_by_rules(trip, decision, copy)
                return
        trip.exemption = _EXEMPTION
        await self._admission.judge(trip)

    async def _copy_at_hand(self, trip: Trip, page: Request) -> RobotsCopy | None:
        """Return the newest copy that can be had soon. A slow site makes pages wait only once."""
        cache = self._robots.cache
        if copy := cache.current(trip.origin, trip.agent):
            return copy
        copy = cache.peek(trip.origin, trip.agent)
        task, began = self._fetch(trip)
        # The page may have its host's turn, and then the fetch cannot leave before the page ends.
        is_own_host = (own := origin_of(page.url)) is not None and own.host == trip.origin.host
        if copy and copy.file and is_own_host:
            return copy
        # A failed attempt ends the wait, though the fetch goes on trying.
        while not (task.done() or (copy and copy.is_held)) and self._now() < began + _LONGEST_WAIT:
            await asyncio.wait([task], timeout=_LOOK_AGAIN)
            copy = cache.peek(trip.origin, trip.agent)
        return copy

    async def _judge_in_full(self, trip: Trip) -> None:
        options = trip.host.options
        if await self._has_copy(trip):
            await self._admission.judge(trip)
        elif options.enforces and not options.allows_unreachable:
            # Scrapy retries a page that fails with this error, and the copy may come meanwhile.
            raise TimeoutError(f"{trip.origin.robots_url} did not come in time")

    async def _has_copy(self, trip: Trip) -> bool:
        """Wait a little for an origin's copy. Its fetch goes on, for the pages to come."""
        if self._robots.cache.current(trip.origin, trip.agent):
            return True
        copy = self._robots.cache.peek(trip.origin, trip.agent)
        if copy and copy.is_held and (trip.origin, trip.agent) in self._fetching:
            return False
        return bool((await asyncio.wait([self._fetch(trip).task], timeout=_LONGEST_WAIT))[0])

    def _fetch(self, trip: Trip) -> _Fetching:
        key = trip.origin, trip.agent
        if key not in self._fetching:
            task = asyncio.create_task(self._fetch_while_of_use(trip.request, trip.origin))
            task.add_done_callback(lambda _: self._fetching.pop(key))
            self._fetching[key] = _Fetching(task, self._now())
        return self._fetching[key]

    async def _fetch_while_of_use(self, load: Request, origin: Origin) -> None:
        """Give up once no page is left, so that a third party that hangs keeps no crawl open."""
        lookup = asyncio.create_task(self._lookups.copy(load, origin))
        try:
            while not (await asyncio.wait([lookup], timeout=_LOOK_AGAIN))[0]:
                trips = self._trips.by_request.values()
                has_pages = any(trip.sender is not Sender.LOOKUP for trip in trips)
                if not (has_pages or self._engine.requests_in_scraper()):
                    return
            with suppress(Abandoned, Interruption):
                lookup.result()
        finally:
            lookup.cancel()

    def _warn_of_abort(self, trip: Trip, page: Request, error: RobotsForbidden) -> None:
        if error.reason == "rule" and self._warned_hosts.is_first(trip.host.name):
            self._say(
                logging.WARNING,
                "Kept %s from loading %s in the browser, so the page may lack content: %s. This is"
                " said once for each host. To ignore that host's rules: %s. To let pages load"
                " anything: %s = None",
                shown(page.url),
                shown(trip.url),
                cause_of(error.reason, error.rule, error.line, error.rule_of),
                setting_for(trip.host.name, obey_rules=False),
                ABORT_REQUEST,
            )
