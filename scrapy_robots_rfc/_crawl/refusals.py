"""Recognising a page's refusal, and keeping it from using up the request's retries."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from .._admission.owners import Trip
from .._core.backoff import Refusal
from .._rfc.answers import retry_after_in
from .._runtime.clock import Clock

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

_RETRIES = "retry_times"


class Refusals:
    """Knows what Scrapy will do with a status. We only pace: the retrying stays Scrapy's."""

    def __init__(self, crawler: Crawler, clock: Clock) -> None:
        settings = crawler.settings
        self._crawler = crawler
        self._clock = clock
        retried = settings.getlist("RETRY_HTTP_CODES") if settings.getbool("RETRY_ENABLED") else ()
        self._retried = {int(status) for status in retried}
        self._most_retries = settings.getint("RETRY_TIMES")
        self._all_handled = settings.getbool("HTTPERROR_ALLOW_ALL")
        self._handled = [int(status) for status in settings.getlist("HTTPERROR_ALLOWED_CODES")]
        self._counts_before: dict[Request, int | None] = {}

    def read(self, trip: Trip, response: Response) -> Refusal | None:
        options = trip.host.options
        if response.status not in options.backoff_codes or not options.backs_off or trip.job:
            return None
        assert trip.sent is not None
        date = (response.headers.get("Date") or b"").decode("latin-1")
        asked = [
            retry_after_in(value.decode("latin-1"), self._clock.utc(), date) or 0.0
            for value in response.headers.getlist("Retry-After")
        ]
        handled = self._is_handled(trip.request, response.status)
        return Refusal(trip.url, response.status, trip.sent, max(asked, default=None), handled)

    def charge(self, request: Request, status: int, retries: int) -> bool:
        """Make the coming retry cost `retries`, and not 1. Return whether one is coming."""
        meta = request.meta
        most = meta.get("max_retry_times")
        may_retry = (self._most_retries if most is None else most) > 0
        if status not in self._retried or meta.get("dont_retry") or not may_retry:
            return False
        self._counts_before[request] = meta.get(_RETRIES)
        meta[_RETRIES] = meta.get(_RETRIES, 0) + retries - 1
        return True

    def forget(self, request: Request) -> None:
        """The retry is a copy, so the request itself gets its own count back."""
        if self._counts_before and request in self._counts_before:
            request.meta.pop(_RETRIES, None)
            if (before := self._counts_before.pop(request)) is not None:
                request.meta[_RETRIES] = before

    def _is_handled(self, request: Request, status: int) -> bool:
        """Whether the spider takes this status itself, as HttpErrorMiddleware decides."""
        meta = request.meta
        listed = meta.get("handle_httpstatus_list")
        if request.callback is NO_CALLBACK:  # media pipelines ask for all, and handle none
            return isinstance(listed, (list, tuple, set)) and status in listed
        if meta.get("handle_httpstatus_all"):
            return True
        if listed is None:
            listed = getattr(self._crawler.spider, "handle_httpstatus_list", self._handled)
            return self._all_handled or status in listed
        return status in listed
