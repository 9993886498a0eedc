"""The vendors of proxies: how each marks an error as its own, and scrapy-rotating-proxies."""

from scrapy import Request

from .._core.headers import CHALLENGES, Headers, Marks, quoted

_PROXY_ERRORS = Marks(
    {
        "Zyte-Error-Type": "",
        "X-Crawlera-Error": "",
        "X-Luminati-Error": "",  # Bright Data's old name
    }
)
# Bright Data may send these even with a 200.
_ERRORS_OF_ANY_STATUS = Marks({"X-Brd-Err-Code": "", "X-Brd-Error-Code": "", "X-Brd-Error": ""})
# A site's own CDN or cache may send these too.
_ERRORS_OF_ANY_PROXY = Marks(
    {
        "Proxy-Status": "error=",  # RFC 9209
        "X-Squid-Error": "",
        "X-Error-Description": "",  # Oxylabs
    }
)
# With a header of one of these names, in any letter case, even a 200 needs a closer look.
TELLING_HEADERS = _ERRORS_OF_ANY_STATUS.names | CHALLENGES.names | {b"age"}


def proxy_error_in(status: int, headers: Headers, is_indirect: bool) -> str | None:
    """Quote the header with which a proxy or an API marks an error as its own, if there is one.

    `is_indirect` says that the request went through a proxy or a relay of the user's.
    """
    name = _ERRORS_OF_ANY_STATUS.first_in(headers)
    if status >= 400:
        name = name or _PROXY_ERRORS.first_in(headers)
        if is_indirect:
            name = name or _ERRORS_OF_ANY_PROXY.first_in(headers)
    return quoted(headers, name) if name else None


def spare_proxy(request: Request) -> None:
    """Keep scrapy-rotating-proxies from taking this request's response for a ban of its proxy."""
    request.meta.pop("_rotating_proxy", None)  # not public, so only the tests notice a change
