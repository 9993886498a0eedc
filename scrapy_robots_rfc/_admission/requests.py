"""What we read from a Scrapy request, and the marks that we leave in its meta.

JOBDIR and shared queues store those marks, so each key carries the version of its format.
"""

from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from .._core.decision import Outcome
from .._rfc.origins import Origin, origin_at, origin_of
from .._rfc.spelling import target_of
from .._stacks.known import NESTED_KEYS
from .._stacks.relays import RELAYED, carries, checksum_of, relayed_url
from .identity import AGENT, Identity
from .trips import SCHEDULED, State, Trip

DONT_OBEY = "dont_obey_robotstxt"

_HANDED_BACK = "_robotstxt_rfc_handed_back_v1"
_PUT_BACK = "_robotstxt_rfc_put_back_v1"
_UNFILTERED = "_robotstxt_rfc_unfiltered_v1"  # we have set its `dont_filter` to `_OUR_TRUE`
# It has been kept for a later run. The value is its URL, since redirects and spiders copy meta.
KEPT = "_robotstxt_rfc_kept_v1"
MARKS = frozenset({_HANDED_BACK, RELAYED})  # those that `read_marks` is needed for

# This equals True, but is another object. So we can tell a `dont_filter` that a middleware has set
# from ours, which it has only copied.
_OUR_TRUE: Any = 1

_START = "is_start_request"
_REDIRECTS = "redirect_urls"


def origin_for(request: Request) -> Origin | None:
    """Return None for a scheme that has no robots.txt. Raise ValueError for a bad address."""
    parts = urlparse_cached(request)
    return origin_at(parts.scheme, parts.netloc)


def site_of(request: Request) -> Origin | None:
    """Return the origin that a request is for, even if a middleware has sent it to an API.

    A bad address gives None here, and the middleware reports it.
    """
    try:
        if RELAYED in request.meta and (url := relayed_url(request)):
            return origin_of(url)
        parts = urlparse_cached(request)
        return origin_at(parts.scheme, parts.netloc)
    except ValueError:
        return None


def final_origin(trip: Trip, response: Response) -> Origin | None:
    """Return the origin that a response really came from, if that URL needs its own verdict."""
    if trip.exemption == DONT_OBEY or response.url == trip.request.url:
        return None
    try:
        return None if is_same_address(response.url, trip.url) else origin_of(response.url)
    except ValueError:  # no site has such an address
        return None


def is_same_address(one: str, other: str) -> bool:
    """Whether two URLs differ only in a browser's respelling, which changes no verdict."""
    return origin_of(one) == origin_of(other) and target_of(one) == target_of(other)


def outer_of(trip: Trip, trips: Iterable[Trip]) -> Trip | None:
    """Return the scheduled request whose page a middleware downloads in `trip`, if there is one."""
    for one in () if NESTED_KEYS.isdisjoint(trip.request.meta) else trips:
        is_unsent = one.state is State.JUDGED and one.url == trip.url and not one.outer
        is_retry = one.ruling.is_handed_on and "retry_times" in trip.request.meta
        if is_unsent and one.sender in SCHEDULED and (is_retry or not one.ruling.is_handed_on):
            return one
    return None


def read_marks(
    trip: Trip, is_offsite: Callable[[Request], bool]
) -> tuple[Outcome | None, str | None]:
    """Read the marks of `mark_handed_back` and `mark_if_relayed` into a request's new trip.

    Return the outcome and the override that were handed on to it.
    """
    request: Request = trip.request
    meta = request.meta
    if _HANDED_BACK in meta:
        request.dont_filter, is_start = meta.pop(_HANDED_BACK)
        # The middlewares have seen it, so it comes as a retry does, or one might drop it as a
        # duplicate. That must not take it past `allowed_domains`, which may have changed since.
        if not (request.dont_filter or is_offsite(request)):
            request.dont_filter = _OUR_TRUE
            meta[_UNFILTERED] = True
        if is_start:
            meta[_START] = is_start
        request.priority = meta.pop(_PUT_BACK, request.priority)
        trip.was_handed_back = True
    if relayed_url(request) is None:
        meta.pop(RELAYED, None)
        return None, None
    url, checksum, outcome, override = meta[RELAYED]
    trip.url = url
    meta[RELAYED] = [trip.url, checksum, None, None]  # a retry is counted anew
    return outcome, override


def filter_again(request: Request, result: object = None) -> None:
    """Undo our `dont_filter`, or redirects and rewrites would skip Scrapy's filters.

    `result` is what the middlewares gave, if they ended its way before it was sent.
    """
    for one in (request, result) if isinstance(result, Request) else (request,):
        if one.meta.pop(_UNFILTERED, False) and one.dont_filter is not True:
            one.dont_filter = False


def mark_handed_back(request: Request) -> Request:
    """Get a request past the duplicate filter, which has seen it, and to the front of the line."""
    filter_again(request)
    # Start requests have a first-in queue of their own, in which this one would be last.
    request.meta[_HANDED_BACK] = [request.dont_filter, request.meta.pop(_START, False)]
    request.dont_filter = True
    return request


def mark_put_back(request: Request, priority: int) -> None:
    """Have a request that is handed back queue with another priority, and then regain its own."""
    request.meta[_PUT_BACK] = request.priority
    request.priority = priority


def is_put_back(request: Request) -> bool:
    return _PUT_BACK in request.meta


def is_handed_back(request: Request) -> bool:
    return _HANDED_BACK in request.meta


def mark_if_relayed(trip: Trip, successor: Request, identity: Identity) -> bool:
    """Mark a request that a middleware sends to an API or a renderer in place of the trip's site.

    It is then judged, queued and paced as a request to that site. Return whether it takes over
    the trip's verdict.
    """
    if not _stands_for(trip, successor):
        return False
    ruling = trip.ruling
    meta = successor.meta
    meta[RELAYED] = [trip.url, checksum_of(successor), None, None]
    # A second try is counted as a retry is.
    takes_over = trip.sent is None and ruling.outcome != "forbidden"
    if takes_over:
        meta[RELAYED][2:] = ruling.outcome, ruling.override
    if trip.exemption == DONT_OBEY:
        meta[DONT_OBEY] = True
    else:  # a middleware sets this key to skip the API's robots.txt, and not the site's
        meta.pop(DONT_OBEY, None)
    if trip.tokens and trip.tokens != identity.tokens(successor):
        meta[AGENT] = list(trip.tokens)
    return takes_over


def _stands_for(trip: Trip, successor: Request) -> bool:
    """Tell a rewrite to an endpoint from a redirect, or from a detour such as a login."""
    request: Request = trip.request
    if successor.url == trip.url or not carries(successor, trip.url):
        return False
    is_at_endpoint = urlsplit(request.url).hostname == urlsplit(successor.url).hostname
    if is_at_endpoint and carries(request, trip.url):
        return True  # a retry, or the endpoint's own redirect
    if _is_redirect(request, successor):
        return False
    if trip.sent is not None and trip.state not in (State.FAILED, State.BLAMED):
        return False
    # A login page that is told where to go next has a callback of its own.
    return successor.callback == request.callback


def _is_redirect(request: Request, successor: Request) -> bool:
    return len(successor.meta.get(_REDIRECTS, ())) > len(request.meta.get(_REDIRECTS, ()))
