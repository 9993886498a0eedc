"""What a Scrapy request is to us."""

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from .._rfc.origins import Origin, origin_at, origin_of
from .stacks import relays

OPT_OUT = "dont_obey_robotstxt"


def origin_for(request: Request) -> Origin | None:
    """Return None for a scheme that has no robots.txt; raise ValueError for a bad address."""
    parts = urlparse_cached(request)
    return origin_at(parts.scheme, parts.netloc)


def usable_origin(request: Request) -> Origin | None:
    """Return the site that a request is for. A bad address is the middleware's to report."""
    try:
        if relays.SITE in request.meta and (url := relays.site_of(request)):
            return origin_of(url)
        return origin_for(request)
    except ValueError:
        return None
