"""Sparing a site the second fetch of robots.txt that a `SitemapSpider` would make."""

from cachetools import LRUCache
from scrapy import Request
from scrapy.http import Response, TextResponse

from .._admission.copies import Copies
from .._admission.events import Listener
from .._admission.owners import Job, Trip
from .._core.answers import Answer
from .._core.refresh import OriginRefresh

_BYTES_KEPT = 16 * 1024 * 1024
_ENTRY_BYTES = 500
# Any other answer may differ for a request with the spider's cookies.
_STATUSES = (200, 404, 410)


class SitemapStart(Listener):
    """Keeps the latest answers as they came, since a parsed copy has lost their bytes."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._answers: LRUCache[str, tuple[Answer, str | None]] = LRUCache(
            _BYTES_KEPT, lambda kept: len(kept[0].body or b"") + _ENTRY_BYTES
        )

    def answered(self, job: Job, answer: Answer, known: OriginRefresh) -> None:
        self._answers.pop(job.origin.name, None)
        if answer.status in _STATUSES and known.robots and not known.robots.truncated:
            self._answers[job.origin.name] = answer, known.digest

    def response_for(self, trip: Trip, request: Request) -> Response | None:
        """Answer the first plain request for a robots.txt. One that comes again wants it anew."""
        if request.url != trip.origin.robots_url or request.method != "GET" or trip.exemption:
            return None
        if request.cookies or "Cookie" in request.headers or "Authorization" in request.headers:
            return None
        answer, digest = self._answers.pop(trip.origin.name, (None, None))
        known = self._copies.current(trip.origin)
        if not (answer and answer.status and known and known.digest == digest):
            return None
        # Relative sitemaps go by where a redirect led, but the spider knows the file by its name.
        url = answer.url if answer.url.endswith("/robots.txt") else request.url
        body, headers = answer.body or b"", {"Content-Type": "text/plain"}
        # HTTPCACHE does not store a response with this flag over the real one.
        return TextResponse(url, answer.status, headers, body, flags=["cached"], request=request)
