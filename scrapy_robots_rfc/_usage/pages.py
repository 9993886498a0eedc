"""What a response asks for: that it is not used for a purpose, or that its links are left alone."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.http import Response

from .._admission.admission import Admission
from .._admission.events import Listener
from .._admission.forbidden import RobotsForbidden
from .._admission.identity import Identity
from .._admission.passages import judged_as
from .._admission.requests import DONT_OBEY, site_of
from .._admission.trips import Trip
from .._admission.under_way import Trips
from .._admission.verdicts import Verdicts
from .._admission.waiting import WaitingTrips
from .._clock import Clock
from .._core.options import OptionsByHost
from .._core.text import public_url
from .._optouts.opt_outs import NOFOLLOW, PURPOSE, OptOut
from .._optouts.page import Page
from .._optouts.rule import first_opt_out
from .._optouts.sources import HEADER, META, Reading
from .._scrapy.sitemaps import is_for_sitemap
from .._stacks.known import lacks_site_headers
from .files import OptOutFiles
from .responses import Links, is_large_page, page_in, said_in

# Large pages are read here. Each further thread would take more time from the reactor's.
_THREAD = ThreadPoolExecutor(1, "robotstxt-pages")


class PageCheck:
    """Reads a response's headers, tags and licences, and drops it if it opts out."""

    def __init__(
        self,
        clock: Clock,
        trips: Trips,
        verdicts: Verdicts,
        waiting: WaitingTrips,
        admission: Admission,
        files: OptOutFiles | None,
        nofollow: Nofollow,
        events: Listener,
    ) -> None:
        """Only a crawl with a purpose has `files`."""
        self._clock = clock
        self._trips = trips.by_request
        self._verdicts = verdicts
        self._waiting = waiting
        self._admission = admission
        self._files = files
        self._nofollow = nofollow
        self._events = events

    async def read(self, request: Request, response: Response) -> Request | None:
        """Return or raise as `Admission.judge` does."""
        trip = self._trips.get(request)
        # A request whose page another has fetched in its place gets only a dummy response.
        if trip is None or trip.exemption or (trip.ruling.is_handed_on and trip.sent is None):
            return None
        options = trip.host.options
        if not (options.purpose or options.obey_nofollow) or is_for_sitemap(request):
            return None
        if lacks_headers := lacks_site_headers(request, response):
            self._events.came_without_headers(trip)
        if not trip.tokens:  # an earlier middleware has responded
            self._admission.identify(trip)
        read = partial(said_in, response, trip.url, trip.tokens, lacks_headers)
        if is_large_page(response):
            page, said, linked = await self._clock.in_thread(read, _THREAD)
            if options.obey_nofollow:
                await self._nofollow.read_ahead(response, page)
        else:
            page, said, linked = read()
        if page.directives().noindex:
            self._events.noindex(trip)
        if not options.purpose:
            return None
        self._verdicts.note(trip, said)
        return await self._admission.judge_response(trip, partial(self._check, trip, linked))

    async def _check(self, trip: Trip, linked: list[Reading]) -> None:
        """Read the licences that a response links to, and drop it if it opts out of a purpose."""
        assert self._files
        if trip.ruling.outcome == "would_forbid":  # report mode keeps the first reason
            return
        opt_out_in = partial(first_opt_out, purposes=trip.host.options.purpose, url=trip.url)
        opt_out = opt_out_in(tuple(one for one in trip.ruling.said if one.in_response))
        known = {(one.source, one.url) for one in trip.ruling.said}
        if not opt_out and (
            wanted := [one for one in linked if (one.source, one.url) not in known]
        ):
            wait = self._waiting.for_linked_copy
            said = await self._files.read(wanted, trip, None, wait, opt_out_in)
            if trip.sent is not None and self._files.drop_made_up(trip, said):
                said = await self._files.read(wanted, trip, None, wait, opt_out_in)
            self._verdicts.note(trip, said)
            opt_out = opt_out_in(said)
        if opt_out:
            self._verdicts.forbid(trip, PURPOSE, opt_out)


class Nofollow:
    """Tells a callback's requests for the links of a `nofollow` page from its other output."""

    def __init__(
        self,
        clock: Clock,
        options: OptionsByHost,
        trips: Trips,
        identity: Identity,
        verdicts: Verdicts,
    ) -> None:
        self._clock = clock
        self._options = options
        self._trips = trips
        self._identity = identity
        self._verdicts = verdicts
        self._read: WeakKeyDictionary[Response, tuple[OptOut, Links] | None] = WeakKeyDictionary()

    async def read_ahead(self, response: Response, page: Page) -> None:
        """Read a large page in a thread, since the filter of its callback's output cannot wait."""

        def read() -> tuple[OptOut, Links] | None:
            # It reads a copy, so that the callback gets no tree that another thread has built.
            if said := _nofollow_in(response.replace(), page):
                said[1].canonical()
            return said

        self._read[response] = await self._clock.in_thread(read, _THREAD)

    def filter_for(self, response: Response | None) -> Callable[[Any], bool]:
        """Return a test of whether an output passes. It reads the page at the first request."""
        if response is None or response.request is None or _is_exempt(response.request):
            return lambda output: True
        origin = site_of(response.request)
        options = self._options.of(origin.host) if origin else None
        if not (origin and options and options.obey_nofollow) or options.exempt:
            return lambda output: True
        tokens = judged_as(response.request) or self._identity.tokens(response.request)

        @cache
        def read() -> tuple[OptOut, Links] | None:
            if response in self._read:
                return self._read[response]
            return _nofollow_in(response, page_in(response, tokens))

        def passes(output: Any) -> bool:
            if not isinstance(output, Request) or _is_exempt(output) or not (said := read()):
                return True
            opt_out, links = said
            if output not in links or not site_of(output):
                return True
            # The opt-out is that of the page's host, so its settings apply and its name is counted.
            with self._trips.lookup(output, origin, tokens) as trip:
                try:
                    self._verdicts.forbid(trip, NOFOLLOW, opt_out)
                except RobotsForbidden:
                    return False
            return True

        return passes


def _is_exempt(request: Request) -> bool:
    """Whether nofollow leaves a request alone. A sitemap is no page, and its URLs are no links."""
    return bool(request.meta.get(DONT_OBEY)) or is_for_sitemap(request)


def _nofollow_in(response: Response, page: Page) -> tuple[OptOut, Links] | None:
    for source, part in ((HEADER, page.only("header")), (META, page.only("meta"))):
        if statement := part.saying(NOFOLLOW):
            return OptOut(NOFOLLOW, source, statement, public_url(response.url)), Links(response)
    return None
