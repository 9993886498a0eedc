"""Recognising a request that a middleware has sent to a renderer or an API in place of its site."""

import base64
import zlib
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from scrapy import Request
from scrapy.http.request import NO_CALLBACK

from .base import Stack
from .known import STACKS

RELAYED = "_robotstxt_rfc_site_v1"  # the meta key that holds the site's URL in such a request

_SAFE_METHODS = ("GET", "HEAD")


def carries(request: Request, url: str) -> bool:
    """Whether a request to another address has `url` in its path, query, body or headers."""
    site = urlsplit(url)
    own = urlsplit(request.url)
    if own.netloc.lower() == site.netloc.lower():
        return False
    # A renderer may be given the URL as the spider spelt it, so the search below might miss it.
    if _is_relay(request):
        return True
    values = [v for name, vs in request.headers.items() if name.lower() != b"referer" for v in vs]
    sent = b"\n".join([f"{own.path}?{own.query}".encode(), request.body, *values]).decode("latin-1")
    address = f"{site.netloc}{site.path.rstrip('/')}" + (f"?{site.query}" if site.query else "")
    if _plain(address) in _plain(sent):
        return True
    forms = base64.b64encode(url.encode()), base64.urlsafe_b64encode(url.encode())
    return any(form.rstrip(b"=").decode() in unquote(sent) for form in forms)


def is_request_for(request: Request, url: str) -> bool:
    """Whether a request asks for the file at `url`: at the site, at a mirror or through an API."""
    if request.url == url or urlsplit(request.url).path == urlsplit(url).path != "/":
        return True
    # A login page that is told where to go next has a callback of its own.
    return has_no_callback(request) and carries(request, url)


def has_no_callback(request: Request) -> bool:
    return request.callback is None or request.callback is NO_CALLBACK


def is_indirect(request: Request, url: str) -> bool:
    """Whether a request for `url` has a proxy, or is sent to an API in place of the site."""
    meta = request.meta
    if meta.get("proxy") or meta.get("proxies") or any(one.has_proxy(meta) for one in STACKS):
        return True
    return request.url != url and carries(request, url)


class Repeats:
    """Knows which requests may be sent twice, in view of what the stacks make of them."""

    def __init__(self, stacks: Sequence[Stack]) -> None:
        self._stacks = stacks

    def is_safe(self, request: Request) -> bool:
        """Whether the site gets a GET or a HEAD. Any other request may have its effect twice."""
        # A request to a renderer is always a POST, and the meta says what the site is sent.
        methods: list[object] = [] if _is_relay(request) else [request.method]
        for stack in self._stacks:
            methods += stack.methods_in(request.meta)
        return all(str(method).upper() in _SAFE_METHODS for method in methods if method)


def relayed_url(request: Request) -> str | None:
    """Return the site's URL that a request to an API stands for, if it is marked with one.

    Redirects and spiders copy meta to other requests, so the mark holds its request's checksum.
    """
    mark = request.meta.get(RELAYED)
    return str(mark[0]) if mark and mark[1] == checksum_of(request) else None


def checksum_of(request: Request) -> int:
    return zlib.crc32(request.body, zlib.crc32(request.url.encode()))


def _is_relay(request: Request) -> bool:
    return any(stack.is_relay(request) for stack in STACKS)


def _plain(text: str) -> str:
    """Undo the quoting of URLs, forms and JSON."""
    text = unquote(unquote(unquote(text.replace("\\/", "/").replace("\\u0026", "&"))))
    return text.replace("+", " ").replace("/?", "?")
