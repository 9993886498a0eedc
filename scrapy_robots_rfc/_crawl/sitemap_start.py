"""Answering a `SitemapSpider`'s own request for robots.txt from the crawl's fetch."""

from cachetools import LRUCache
from scrapy import Request
from scrapy.http import Response, TextResponse

from .._admission.trips import RobotsCopy, Trip
from .._core.answers import Answer
from .._core.copies import Cache
from .._fetch.records import Fetch
from .._rfc.robots import RobotsTxt

_ANSWER_BYTES_KEPT = 16 * 1024 * 1024
_ENTRY_BYTES = 500
_SAME_FOR_EVERYONE = (200, 404, 410)  # any other status may differ with the spider's cookies


class SitemapStart:
    """Spares a site the second fetch of robots.txt that a `SitemapSpider` would make.

    It keeps the latest answers as they came, since a parsed copy has lost their bytes.
    """

    def __init__(self, cache: Cache[RobotsTxt]) -> None:
        self._cache = cache
        self._answers: LRUCache[str, tuple[Answer, str | None]] = LRUCache(
            _ANSWER_BYTES_KEPT, lambda kept: len(kept[0].body or b"") + _ENTRY_BYTES
        )

    def attempt_ended(self, fetch: Fetch, answer: Answer, copy: RobotsCopy) -> None:
        self._answers.pop(fetch.origin.name, None)
        if answer.status in _SAME_FOR_EVERYONE and copy.file and not copy.file.truncated:
            self._answers[fetch.origin.name] = answer, copy.digest

    def fetch_ended(self, fetch: Fetch) -> None:
        pass

    def response_for(self, trip: Trip, request: Request) -> Response | None:
        """Answer the first plain request for a robots.txt. One that comes again wants it anew."""
        if request.url != trip.origin.robots_url or request.method != "GET" or trip.exemption:
            return None
        if request.cookies or "Cookie" in request.headers or "Authorization" in request.headers:
            return None
        answer, digest = self._answers.pop(trip.origin.name, (None, None))
        copy = self._cache.current(trip.origin, trip.agent)
        if not (answer and answer.status and copy and copy.digest == digest):
            return None
        # Relative sitemaps go by where a redirect led, but the spider knows the file by its name.
        url = answer.url if answer.url.endswith("/robots.txt") else request.url
        body = answer.body or b""
        headers = {"Content-Type": "text/plain"}
        # With the flag "cached", HTTPCACHE does not store this made-up response over the real one.
        return TextResponse(url, answer.status, headers, body, flags=["cached"], request=request)
