"""The two middlewares that the add-on installs when a setting asks for them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.http import Response

from .._admission.errors import Forbidden
from .._admission.owners import Sender, Trip
from .._core.decision import refuse
from .._core.text import public_url
from .._crawl.forbidden import RobotsForbidden
from .._crawl.identity import JUDGED_AS
from .._crawl.requests import OPT_OUT, usable_origin
from .._crawl.wiring import Wiring, wiring_of
from .._rfc.rulings import Ruling
from .._usage.opt_outs import NOFOLLOW, PURPOSE, OptOut, first_opt_out, is_robots_txt
from .checks import add_checks
from .links import Links
from .responses import page_of

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self


def _refuse(wiring: Wiring, trip: Trip, reason: str, refusal: OptOut) -> None:
    """Count and record a refusal. Raise `RobotsForbidden`, unless the host is only reported on."""
    decision = refuse(trip.host.options, Ruling(trip.url, trip.tokens, None, reason, refusal))
    try:
        wiring.parts.admission.record(trip, decision, None)
    except Forbidden as forbidden:
        wiring.arrivals.turn_back(trip, forbidden)


class WishesMiddleware:
    """Adds the checks before a request is sent, and holds back a response that refuses us."""

    def __init__(self, crawler: Crawler) -> None:
        self._wiring = wiring_of(crawler)
        self._trips = self._wiring.parts.trips.by_request
        add_checks(self._wiring)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_response(self, request: Request, response: Response) -> Response:
        trip = self._trips.get(request)
        if trip is None or trip.job or trip.exemption:
            return response
        options = trip.host.options
        if not (options.purpose or options.obey_nofollow):
            return response
        # An earlier middleware may have answered before the request was judged.
        trip.tokens = trip.tokens or self._wiring.identity.tokens(request)
        page = page_of(response, trip.tokens)
        if page.directives().noindex:
            self._wiring.output.count("noindex")
        refusal = first_opt_out(options.purpose, page.statement)
        is_counted = trip.outcome == "would_forbid"
        if refusal and not (is_counted or is_robots_txt(trip.url)):
            _refuse(self._wiring, trip, PURPOSE, refusal)
        return response


class NofollowMiddleware:
    """Drops a callback's requests for the links of a `nofollow` page, before the dupe filter."""

    def __init__(self, crawler: Crawler) -> None:
        self._wiring = wiring_of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_spider_output(self, response: Response | None, result: Iterable[Any]) -> Any:
        yield from filter(self._sieve(response), result)

    async def process_spider_output_async(
        self, response: Response | None, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        passes = self._sieve(response)
        async for output in result:
            if passes(output):
                yield output

    def _sieve(self, response: Response | None) -> Callable[[Any], bool]:
        """Return whether an output passes. The page is read when the first request comes."""
        if response is None or response.request is None or response.request.meta.get(OPT_OUT):
            return lambda output: True
        wiring, asked = self._wiring, response.request
        origin = usable_origin(asked)
        options = wiring.config.options.of(origin.host) if origin else None
        if not (origin and options and options.obey_nofollow) or options.exempt:
            return lambda output: True
        tokens = JUDGED_AS.get(asked) or wiring.identity.tokens(asked)
        read = cache(partial(_nofollow_in, response, tokens))

        def passes(output: Any) -> bool:
            if not isinstance(output, Request) or output.meta.get(OPT_OUT) or not (said := read()):
                return True
            refusal, links = said
            if output not in links or not usable_origin(output):
                return True
            # The wish is that of the page's host, so its settings apply and its name is counted.
            host = wiring.parts.hosts.get(origin.host)
            trip = Trip(wiring.clock, output, output.url, origin, host, Sender.QUESTION, (0, 0))
            trip.tokens = tokens
            try:
                _refuse(wiring, trip, NOFOLLOW, refusal)
            except RobotsForbidden:
                return False
            return True

        return passes


def _nofollow_in(response: Response, tokens: tuple[str, ...]) -> tuple[OptOut, Links] | None:
    statement = page_of(response, tokens).saying(NOFOLLOW)
    if statement is None:
        return None
    return OptOut(NOFOLLOW, statement, public_url(response.url)), Links(response)
