"""Telling a request for one of a page's links from the other requests of its callback."""

from contextlib import suppress
from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import HtmlResponse, Response, XmlResponse
from scrapy.utils.response import get_base_url
from w3lib.html import strip_html5_whitespace
from w3lib.url import canonicalize_url, safe_url_string

from .markup import select

_TARGETS = "//*[local-name()='a' or local-name()='area' or local-name()='link']/@href"


class Links:
    """The URLs that one page links to."""

    def __init__(self, response: Response) -> None:
        self._urls: set[str] = set()
        self._canonical: set[str] | None = None
        if not isinstance(response, (HtmlResponse, XmlResponse)):
            return
        base = get_base_url(response)
        for href in set(select(response, _TARGETS)):
            # `follow` spells a query in the page's encoding, and a plain `Request` in UTF-8.
            for encoding in {"utf-8", "utf-8" if href.isascii() else response.encoding}:
                with suppress(ValueError):
                    url = urljoin(base, strip_html5_whitespace(href))
                    self._urls.add(safe_url_string(url, encoding).partition("#")[0])
        self._urls.discard(response.url.partition("#")[0])  # a callback may retry its own page

    def __contains__(self, request: Request) -> bool:
        if request.method not in ("GET", "HEAD"):
            return False
        if request.url.partition("#")[0] in self._urls:
            return True
        if self._canonical is None:  # a link extractor may have put the URL in that form
            self._canonical = set(map(_canonical, self._urls))
        return _canonical(request.url) in self._canonical


def _canonical(url: str) -> str:
    try:
        return canonicalize_url(url)
    except ValueError:
        return url
