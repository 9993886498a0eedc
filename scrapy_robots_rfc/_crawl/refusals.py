"""Recognising a page's refusal, and keeping it from using up the request's retries."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from scrapy import Request
from scrapy.http import Headers, Response
from scrapy.http.request import NO_CALLBACK

from .._admission.owners import Trip
from .._core.answers import retry_after_in
from .._core.backoff import Refusal, Setback
from .._runtime.clock import Clock

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

_RETRIES = "retry_times"
_DONT_CACHE = "dont_cache"
_BEHIND_ALL = 1000


class _Charge(NamedTuple):
    """What was changed in a request's meta while the middlewares decide on its retry."""

    before: dict[str, object]  # None for a key that was absent
    retries: int  # that the retry will have used
    goes_last: bool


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
        self._charges: dict[Request, _Charge] = {}

    def read(self, trip: Trip, response: Response) -> Refusal | None:
        options = trip.host.options
        if response.status not in options.backoff_codes or not options.backs_off or trip.job:
            return None
        assert trip.sent is not None
        request = trip.request
        page = trip.url, request.method, request.body  # an API has many pages at one URL
        handled = self._is_handled(request, response.status)
        asked = self.retry_after(response.headers)
        return Refusal(page, response.status, trip.sent, asked, handled)

    def retry_after(self, headers: Headers) -> float | None:
        if b"Retry-After" not in headers:
            return None
        date = (headers.get("Date") or b"").decode("latin-1")
        asked = [
            retry_after_in(value.decode("latin-1"), self._clock.utc(), date) or 0.0
            for value in headers.getlist("Retry-After")
        ]
        return max(asked, default=None)

    def charge(self, request: Request, status: int, setback: Setback) -> bool:
        """Make the coming retry cost what the setback says. Return whether one is coming."""
        meta = request.meta
        most = meta.get("max_retry_times")
        may_retry = (self._most_retries if most is None else most) > 0
        if status not in self._retried or meta.get("dont_retry") or not may_retry:
            return False
        retries = meta.get(_RETRIES, 0) + setback.retries_used
        changes: dict[str, object] = {_RETRIES: max(retries - 1, 0)}
        if not setback.retries_used and "cached_response" not in meta:
            changes[_DONT_CACHE] = True  # or HTTPCACHE would answer the retry with this refusal
        before = {key: meta.get(key) for key in changes}
        self._charges[request] = _Charge(before, retries, setback.goes_last)
        meta.update(changes)
        return True

    def settle(self, request: Request, result: object) -> None:
        """Undo `charge` on the request, and finish it on the copy that is its retry."""
        if not self._charges or (charge := self._charges.pop(request, None)) is None:
            return
        counted = request.meta.get(_RETRIES, 0) + 1
        _restore(request, charge.before)
        if isinstance(result, Request):
            is_counted = result.meta.get(_RETRIES) == counted  # a user's middleware may not count
            _restore(result, charge.before)
            if is_counted:
                result.meta[_RETRIES] = charge.retries
            if charge.goes_last:
                result.priority = min(result.priority, 0) - _BEHIND_ALL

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


def _restore(request: Request, before: dict[str, object]) -> None:
    for key, value in before.items():
        request.meta.pop(key, None)
        if value is not None:
            request.meta[key] = value
