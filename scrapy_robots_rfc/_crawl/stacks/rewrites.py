"""Telling a rewrite to an endpoint from a redirect, when a request comes out as another."""

from urllib.parse import urlsplit
from weakref import WeakSet

from scrapy import Request

from ..._admission.owners import Trip
from ..hops import HOP, HOP_META
from ..identity import KEY, Identity
from ..requests import OPT_OUT
from . import relays

_REDIRECTS = "redirect_urls"


class Rewrites:
    """Marks each request that stands for a judged one, so that its trip is the site's."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._failed: WeakSet[Request] = WeakSet()

    def failed(self, request: Request) -> None:
        """Note an error or a ban, after which a middleware may try again through an API."""
        self._failed.add(request)

    def replaced(self, trip: Trip, successor: Request) -> None:
        if not self._stands_for(trip, successor):
            return
        if trip.has_left or trip.outcome == "forbidden":  # a second try is counted as a retry is
            relays.mark(successor, trip.url, None, None)
        else:
            relays.mark(successor, trip.url, trip.outcome, trip.override)
        meta = successor.meta
        if trip.job:  # the middleware may have built its request from nothing
            kept = (*HOP_META, HOP, "dont_cache", "download_timeout")
            meta.update({key: trip.request.meta[key] for key in kept if key in trip.request.meta})
            return
        if trip.exemption == OPT_OUT:
            meta[OPT_OUT] = True
        else:  # a middleware that sets it means the endpoint's robots.txt, which we never ask for
            meta.pop(OPT_OUT, None)
        if trip.tokens and trip.tokens != self._identity.tokens(successor):
            meta[KEY] = list(trip.tokens)

    def _stands_for(self, trip: Trip, successor: Request) -> bool:
        request: Request = trip.request
        if successor.url == trip.url or not relays.carries(successor, trip.url):
            return False
        at_endpoint = urlsplit(request.url).hostname == urlsplit(successor.url).hostname
        if at_endpoint and relays.carries(request, trip.url):
            return True  # a retry, or the endpoint's own redirect
        if len(successor.meta.get(_REDIRECTS, ())) > len(request.meta.get(_REDIRECTS, ())):
            return False
        if trip.has_left and request not in self._failed:
            return False
        # A detour, as to a login page that is told where to go next, has a callback of its own.
        return trip.job is not None or successor.callback == request.callback
