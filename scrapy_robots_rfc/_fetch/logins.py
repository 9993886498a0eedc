"""Credentials go to the origin that the spider sent them to, and nowhere else.

Our request to that origin gets the login of its cause. We also ask origins that the spider never
named: a redirect's target, or a host that a page loads from. Any header may hold a key, so such a
request keeps only the headers that we know to be harmless.
"""

from base64 import b64encode
from contextlib import suppress
from urllib.parse import unquote_to_bytes

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.python import to_bytes

from .._rfc.origins import Origin, origin_at, origin_of
from .._stacks.header_names import is_login
from .._stacks.relays import relayed_url

# The meta key of a request that a browser makes for a page. It holds that page's URL.
LOADED_BY = "_robotstxt_rfc_loaded_by"
LOGIN_META = ("http_user", "http_pass", "http_auth_domain", "ftp_user", "ftp_password")


def logins_in(request: Request) -> frozenset[str]:
    """Return the names of a request's headers that may hold a login, `Cookie` among them."""
    headers = request.headers
    names = [name.decode("latin-1").lower() for name in headers]
    logins = [name for name in names if (name == "cookie" or is_login(name)) and headers.get(name)]
    if login_in_url(request):
        logins.append("authorization")
    return frozenset(logins)


def login_in_url(request: Request) -> bytes | None:
    """Return a URL's `user:password@` as an `Authorization` header, since our URLs are logged."""
    if "@" not in request.url:
        return None
    parts = urlparse_cached(request)
    if not (parts.username or parts.password):
        return None
    return b"Basic " + b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}"))


def own_cookie(request: Request) -> bytes | None:
    """Return the `Cookie` header for the cookies that a request has of its own."""
    given = request.cookies
    pairs = given.items() if isinstance(given, dict) else [(c["name"], c["value"]) for c in given]
    texts = [b"=".join(map(_in_bytes, pair)) for pair in pairs]
    return request.headers.get("Cookie") or b"; ".join(texts) or None


def _in_bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else to_bytes(str(value))


def home_of(request: Request) -> Origin | None:
    """Return the origin that the spider meant a request, and so its credentials, for."""
    with suppress(ValueError):
        if url := request.meta.get(LOADED_BY) or relayed_url(request):
            return origin_of(url)
        parts = urlparse_cached(request)
        return origin_at(parts.scheme, parts.netloc)
    return None


def may_share_login(cause: Request, origin: Origin | None) -> bool:
    """Whether our request to `origin` gets the cause's own headers and login.

    If a middleware has sent the cause to an API, those may be for the API and not for the site.
    """
    return relayed_url(cause) is None and home_of(cause) == origin
