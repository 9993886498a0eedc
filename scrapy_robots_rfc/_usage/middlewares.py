"""The two middlewares that the add-on installs for purposes, `nofollow` and visiting hours."""

from __future__ import annotations

import logging
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.http import Response

from .._admission.passages import judged_as
from .._admission.requests import DONT_OBEY, site_of
from .._admission.trips import Trip
from .._core.decision import Decision
from .._core.text import public_url
from .._crawl.forbidden import RobotsForbidden
from .._crawl.parts import Parts, parts_of
from .._optouts.opt_outs import NOFOLLOW, PURPOSE, OptOut
from .._optouts.rule import first_opt_out
from .._optouts.sources import Reading
from .._reporting.words import shown
from .._scrapy.sitemaps import is_for_sitemap
from .checks import HoursCheck, PurposeCheck
from .file_reports import FileReport
from .files import OptOutFiles
from .responses import Links, lacks_site_headers, page_in, said_in
from .zyte import ZyteHeaders

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self


def _forbid(parts: Parts, trip: Trip, reason: str, opt_out: OptOut) -> None:
    """Count and record an opt-out. Raise `RobotsForbidden`, unless the host is only reported on."""
    before = trip.decision or Decision(trip.url, trip.tokens)
    decision = before.as_forbidden(trip.host.options, reason, opt_out)
    parts.admission.record(trip, decision, None)


class UsageMiddleware:
    """Adds the checks before a request is sent, and holds back a response that opts out."""

    def __init__(self, crawler: Crawler) -> None:
        self._parts = parts = parts_of(crawler)
        self._trips = parts.admission.trips
        # Hours come first, so that the requests for files with opt-outs keep to them.
        hours = None
        if parts.config.options.anywhere("obey_visit_time"):
            parts.admission.checks.append(hours := HoursCheck(parts))
        self._files = None
        if parts.config.options.anywhere("purpose"):
            report = parts.stats, parts.log.say, parts.audit, parts.events
            self._files = OptOutFiles.of(parts, lambda source: FileReport(source, *report))
            purposes = PurposeCheck(parts.clock, parts.robots, parts.admission, self._files, hours)
            parts.admission.checks.append(purposes)
            parts.lookups.read_files = purposes.files_for_lookup
        if "scrapy_zyte_api" in sys.modules:
            parts.admission.wrap_downloads(ZyteHeaders(crawler.settings).download)
        self._has_warned = False

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        trip = self._trips.get(request)
        # A request with a nested one, as scrapy-poet makes them, gets only a dummy response.
        if trip is None or trip.exemption or (trip.has_nested and trip.sent is None):
            return response
        options = trip.host.options
        if not (options.purpose or options.obey_nofollow) or is_for_sitemap(request):
            return response
        lacks_headers = lacks_site_headers(request, response)
        if lacks_headers and not self._has_warned:
            self._has_warned = True
            self._parts.log.say(
                logging.WARNING,
                "%s came without the site's headers. In such responses, opt-outs like X-Robots-Tag"
                " and tdm-reservation are seen only as meta tags. This warning is not repeated.",
                shown(trip.url),
            )
        # An earlier middleware may have answered before the request was judged.
        trip.tokens = trip.tokens or self._parts.identity.tokens(request)
        page, said, linked = said_in(response, trip.url, trip.tokens, lacks_headers)
        if page.directives().noindex:
            self._parts.stats.count("noindex")
        if not options.purpose:
            return response
        trip.said += said
        check = partial(self._check_response, trip, linked)
        return await self._parts.admission.judge_response(trip, check) or response

    async def _check_response(self, trip: Trip, linked: list[Reading]) -> None:
        """Read the licences that a response links to, and drop it if it refuses a purpose."""
        assert self._files
        if trip.outcome == "would_forbid":  # report mode has counted it, at an earlier check
            return
        refusal = partial(first_opt_out, purposes=trip.host.options.purpose, url=trip.url)
        opt_out = refusal(tuple(one for one in trip.said if one.in_response))
        known = {(one.source, one.url) for one in trip.said}
        if not opt_out and (
            wanted := [one for one in linked if (one.source, one.url) not in known]
        ):
            wait = self._parts.admission.wait_with_response
            said = await self._files.read(wanted, trip, None, wait, refusal)
            trip.said += said
            opt_out = refusal(said)
        if opt_out:
            _forbid(self._parts, trip, PURPOSE, opt_out)


class NofollowMiddleware:
    """Drops a callback's requests for the links of a `nofollow` page, before the dupe filter."""

    def __init__(self, crawler: Crawler) -> None:
        self._parts = parts_of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_spider_output(self, response: Response | None, result: Iterable[Any]) -> Any:
        yield from filter(self._filter_for(response), result)

    async def process_spider_output_async(
        self, response: Response | None, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        passes = self._filter_for(response)
        async for output in result:
            if passes(output):
                yield output

    def _filter_for(self, response: Response | None) -> Callable[[Any], bool]:
        """Return a test of whether an output passes. It reads the page at the first request."""
        if response is None or response.request is None or _is_exempt(response.request):
            return lambda output: True
        parts, page_request = self._parts, response.request
        origin = site_of(page_request)
        options = parts.config.options.of(origin.host) if origin else None
        if not (origin and options and options.obey_nofollow) or options.exempt:
            return lambda output: True
        tokens = judged_as(page_request) or parts.identity.tokens(page_request)
        read = cache(partial(_nofollow_in, response, tokens))

        def passes(output: Any) -> bool:
            if not isinstance(output, Request) or _is_exempt(output) or not (said := read()):
                return True
            opt_out, links = said
            if output not in links or not site_of(output):
                return True
            # The opt-out is that of the page's host, so its settings apply and its name is counted.
            host = parts.hosts.get(origin.host)
            trip = Trip(parts.clock, output, output.url, origin, host)
            trip.tokens = tokens
            try:
                _forbid(parts, trip, NOFOLLOW, opt_out)
            except RobotsForbidden:
                return False
            return True

        return passes


def _is_exempt(request: Request) -> bool:
    """Whether nofollow leaves a request alone. A sitemap is no page, and its URLs are no links."""
    return bool(request.meta.get(DONT_OBEY)) or is_for_sitemap(request)


def _nofollow_in(response: Response, tokens: tuple[str, ...]) -> tuple[OptOut, Links] | None:
    statement = page_in(response, tokens).saying(NOFOLLOW)
    if statement is None:
        return None
    return OptOut(NOFOLLOW, statement, public_url(response.url)), Links(response)
