"""What a Scrapy request is to us."""

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from .._rfc.origins import Origin, origin_at

OPT_OUT = "dont_obey_robotstxt"


def origin_for(request: Request) -> Origin | None:
    """Return None for a scheme that has no robots.txt; raise ValueError for a bad address."""
    parts = urlparse_cached(request)
    return origin_at(parts.scheme, parts.netloc)


def usable_origin(request: Request) -> Origin | None:
    """As `origin_for`, but leave a bad address to the middleware, whose error has an errback."""
    try:
        return origin_for(request)
    except ValueError:
        return None
