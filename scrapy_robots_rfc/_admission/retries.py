"""What Scrapy will do with a failed page, and how we change its retry.

The retrying stays Scrapy's. We only set a few keys of the request's meta while the middlewares look
at its failure, and correct the retry that they make. If the host was the cause of a status that
Scrapy does not retry, we make that retry ourselves.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.misc import load_object

from .._backoff.blame import FailureCount
from .._scrapy.engine import is_revalidating
from .._stacks.relays import Repeats, checksum_of
from .requests import mark_handed_back
from .trips import Trip

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

_RETRIES = "retry_times"
_BEHIND_ALL = 1000  # taken from a retry's priority, to put it behind the host's other pages
# The meta key that marks a retry which we have put first. Its value is what that added to the
# retry's priority, which the next retry does not keep.
_RAISED_BY = "_robotstxt_rfc_raised_by_v1"
# The meta key with a retry's checksum and its page's `FailureCount`, for the worker that gets it.
TALLY = "_robotstxt_rfc_tally_v1"


def take_tally(trip: Trip) -> FailureCount | None:
    """Take a retry's tally out of its meta. A middleware may have copied it to another request."""
    checksum, *counts = trip.request.meta.pop(TALLY)
    is_own = checksum == checksum_of(trip.request) and not trip.is_canary
    return FailureCount(*counts) if is_own else None


class _Arrangement(NamedTuple):
    status: int | None
    before: dict[str, object]  # the meta that we have changed, as it was
    is_free: bool
    goes_first: bool
    goes_last: bool
    tally: FailureCount | None


class Retries:
    """Knows what Scrapy's middlewares will do with a failure, and owns our changes to that."""

    def __init__(self, crawler: Crawler, repeats: Repeats) -> None:
        settings = crawler.settings
        self._crawler = crawler
        self._repeats = repeats
        self._is_enabled = settings.getbool("RETRY_ENABLED")
        self._statuses = {int(status) for status in settings.getlist("RETRY_HTTP_CODES")}
        self._errors = tuple(map(load_object, settings.getlist("RETRY_EXCEPTIONS")))
        self._most_retries = settings.getint("RETRY_TIMES")
        self._all_handled = settings.getbool("HTTPERROR_ALLOW_ALL")
        self._handled = [int(status) for status in settings.getlist("HTTPERROR_ALLOWED_CODES")]
        self._arranged: dict[Trip, _Arrangement] = {}

    def is_network_error(self, error: BaseException) -> bool:
        return isinstance(error, self._errors)

    def is_handled(self, trip: Trip, status: int) -> bool:
        """Whether the spider takes this status itself, as HttpErrorMiddleware decides."""
        request: Request = trip.request
        meta = request.meta
        listed = meta.get("handle_httpstatus_list")
        if trip.is_canary:
            return False
        if request.callback is NO_CALLBACK:  # media pipelines ask for every status, and handle none
            return isinstance(listed, (list, tuple, set)) and status in listed
        if meta.get("handle_httpstatus_all"):
            return True
        if listed is None:
            listed = getattr(self._crawler.spider, "handle_httpstatus_list", self._handled)
            return self._all_handled or status in listed
        return status in listed

    def may_repeat(self, trip: Trip) -> bool:
        """Whether we may send a request more often than stock Scrapy would."""
        return self._repeats.is_safe(trip.request) and self._most_for(trip.request) > 0

    def may_hand_back(self, trip: Trip) -> bool:
        """Whether a scheduler may have the request back, and send it later."""
        request = trip.request
        return trip.is_from_a_scheduler and (trip.sent is None or self._repeats.is_safe(request))

    def tries_for(self, trip: Trip, status: int | None) -> tuple[int, int]:
        """Return how many tries Scrapy gives a page that fails so, and how many of those remain."""
        is_retried = status is None or status in self._statuses
        most = self._most_for(trip.request) if is_retried else 0
        return most + 1, max(most - trip.request.meta.get(_RETRIES, 0), 0)

    def arrange(
        self,
        trip: Trip,
        status: int | None,
        is_free: bool,
        goes_first: bool,
        goes_last: bool,
        tally: FailureCount | None,
    ) -> None:
        """Prepare a failed page's meta for the middlewares. `correct` must follow."""
        request: Request = trip.request
        changes: dict[str, object] = {}
        if is_free:
            changes[_RETRIES] = max(
                min(request.meta.get(_RETRIES, 0), self._most_for(request)) - 1, 0
            )
        is_retried = is_free or (self.may_repeat(trip) and self.tries_for(trip, status)[1])
        if is_retried and status and not is_revalidating(request):
            changes["dont_cache"] = True  # or HTTPCACHE would give the retry this failure
        before = {key: request.meta.get(key) for key in changes}
        request.meta.update(changes)
        self._arranged[trip] = _Arrangement(status, before, is_free, goes_first, goes_last, tally)

    def correct(self, trip: Trip, result: object) -> object:
        """Undo what `arrange` put in the meta, and return the middlewares' result or our retry."""
        status, before, is_free, goes_first, goes_last, tally = self._arranged.pop(trip)
        request: Request = trip.request
        counted = request.meta.get(_RETRIES, 0) + 1
        _restore(request, before)
        is_left_to_us = is_free and status not in self._statuses
        if is_left_to_us and isinstance(result, Response) and result.status == status:
            result = mark_handed_back(request.copy())
        if not isinstance(result, Request):
            return result
        if _RETRIES in before and result.meta.get(_RETRIES) not in (counted, counted - 1):
            del before[_RETRIES]  # a user's middleware counts in a way of its own
        _restore(result, before)
        if result.url == request.url:
            _queue(result, request.priority, goes_first, goes_last)
            if tally:
                result.meta[TALLY] = [checksum_of(result), *tally]
        return result

    def _most_for(self, request: Request) -> int:
        if not self._is_enabled or request.meta.get("dont_retry"):
            return 0
        most = request.meta.get("max_retry_times")
        return int(self._most_retries if most is None else most)


def _queue(retry: Request, priority: int, goes_first: bool, goes_last: bool) -> None:
    retry.priority -= retry.meta.pop(_RAISED_BY, 0)
    if goes_last:
        retry.priority = min(retry.priority, 0) - _BEHIND_ALL
    elif goes_first and retry.priority <= priority:
        retry.meta[_RAISED_BY] = priority + 1 - retry.priority
        retry.priority = priority + 1


def _restore(request: Request, before: dict[str, object]) -> None:
    for key, value in before.items():
        request.meta.pop(key, None)
        if value is not None:
            request.meta[key] = value
