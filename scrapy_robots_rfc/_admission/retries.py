"""Reading a page's refusal, and deciding how many of the request's retries it uses up.

The retrying itself stays Scrapy's. We only set `retry_times` while its middleware looks at it.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from .._clock import Clock
from .._core import answers
from .._core.backoff import Refusal, Setback
from .._core.headers import quoted, retry_after_in
from .._pacing.hosts import Waiter
from .._scrapy.engine import is_revalidating
from .trips import SAFE_METHODS, Trip

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

_RETRIES = "retry_times"
_BEHIND_ALL = 1000  # taken from a retry's priority, to put it behind the host's other pages


def page_of(waiter: Waiter) -> int:
    """Identify a page across its retries. An API has many pages at one URL."""
    return hash((waiter.url, waiter.request.method, waiter.request.body))


class Retries:
    """Knows what Scrapy's middlewares will do with a status."""

    def __init__(self, crawler: Crawler, clock: Clock) -> None:
        settings = crawler.settings
        self._crawler = crawler
        self._clock = clock
        retried = settings.getlist("RETRY_HTTP_CODES") if settings.getbool("RETRY_ENABLED") else ()
        self._retried = {int(status) for status in retried}
        self._most_retries = settings.getint("RETRY_TIMES")
        self._all_handled = settings.getbool("HTTPERROR_ALLOW_ALL")
        self._handled = [int(status) for status in settings.getlist("HTTPERROR_ALLOWED_CODES")]

    def not_retried(self, statuses: set[int]) -> set[int]:
        """Return the statuses that Scrapy will not retry, or none if retries are switched off."""
        return statuses - self._retried if self._retried else set()

    def refusal_in(self, trip: Trip, response: Response) -> Refusal | None:
        """Return the site's refusal. Outside the back-off codes, only Retry-After makes one."""
        assert trip.sent is not None
        status, headers = response.status, response.headers
        asked = retry_after_in(headers, self._clock.utc())
        if status in trip.host.options.backoff_codes:
            only_pauses = self._is_handled(trip.request, status)
        elif not (only_pauses := bool(asked) and answers.heeds_retry_after(status)):
            return None
        said = quoted(headers, "Retry-After") if asked else ""
        return Refusal(page_of(trip), status, trip.sent, asked, only_pauses, said)

    def charge(self, trip: Trip, status: int, setback: Setback) -> tuple[Setback, bool]:
        """Have the coming retry use up `setback.retries_used` of the request's retries, not one.

        Return the setback as it is applied, and whether Scrapy will retry the request.
        """
        request: Request = trip.request
        meta = request.meta
        most = meta.get("max_retry_times")
        most = self._most_retries if most is None else most
        if status not in self._retried or meta.get("dont_retry") or most <= 0:
            return setback._replace(retries_used=1), False
        if request.method not in SAFE_METHODS:
            setback = setback._replace(retries_used=1)
        retries = meta.get(_RETRIES, 0) + setback.retries_used
        if setback.retries_used != 1:
            changes: dict[str, object] = {_RETRIES: max(retries - 1, 0)}
            if not setback.retries_used and not is_revalidating(request):
                changes["dont_cache"] = True  # or HTTPCACHE would answer the retry with the refusal
            before = {key: meta.get(key) for key in changes}
            trip.on_retry = partial(_correct_retry, request, before, retries, setback.goes_last)
            meta.update(changes)
        return setback, retries <= most

    def _is_handled(self, request: Request, status: int) -> bool:
        """Whether the spider takes this status itself, as HttpErrorMiddleware decides."""
        meta = request.meta
        listed = meta.get("handle_httpstatus_list")
        if request.callback is NO_CALLBACK:  # media pipelines ask for every status, and handle none
            return isinstance(listed, (list, tuple, set)) and status in listed
        if meta.get("handle_httpstatus_all"):
            return True
        if listed is None:
            listed = getattr(self._crawler.spider, "handle_httpstatus_list", self._handled)
            return self._all_handled or status in listed
        return status in listed


def _correct_retry(
    request: Request, before: dict[str, object], retries: int, goes_last: bool, result: object
) -> None:
    """Undo what `Retries.charge` put in the meta, and give the request's retry its true count."""
    counted = request.meta.get(_RETRIES, 0) + 1
    _restore(request, before)
    if isinstance(result, Request):
        is_counted = result.meta.get(_RETRIES) == counted  # a user's middleware may not count
        _restore(result, before)
        if is_counted:
            result.meta[_RETRIES] = retries
        if goes_last:
            result.priority = min(result.priority, 0) - _BEHIND_ALL


def _restore(request: Request, before: dict[str, object]) -> None:
    for key, value in before.items():
        request.meta.pop(key, None)
        if value is not None:
            request.meta[key] = value
