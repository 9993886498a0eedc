"""Requesting the stored pages again, and following each request to its end."""

from collections.abc import Callable
from typing import Any, NamedTuple

from scrapy import Request, signals
from scrapy.exceptions import StopDownload
from scrapy.http import Headers, Response
from scrapy.spidermiddlewares.httperror import HttpError

from ..._admission.forbidden import Abandoned, RobotsForbidden
from ..._admission.identity import AGENT
from ..._admission.passages import PASSAGES, Passage
from ..._core.decision import Decision
from ..._core.headers import is_challenge
from ..crawl import Crawl

# After this many pages in a row without any response, the site's other pages are not tried.
MOST_FAILURES = 20
# Back-off needs a few of a site's pages at hand, to tell one broken page from an outage.
_FEWEST_QUEUED = 8
_VISIT = "_robotstxt_rfc_visit"  # the meta key that marks the request for a page
_WITHOUT_TAGS = (b"image/", b"audio/", b"video/", b"application/pdf", b"application/zip")


class Visit(NamedTuple):
    """How the request for a page has ended."""

    url: str  # after redirects
    status: int = 0
    is_challenge: bool = False
    dropped: Decision | None = None  # before it was sent, or by its own headers and tags
    error: BaseException | None = None
    passage: Passage | None = None  # of its response


def prepare_for_visits(crawl: Crawl) -> None:
    crawl.crawler.signals.connect(_skip_body_without_tags, signals.headers_received)


class Visits:
    """The requests for one origin's pages that are under way."""

    def __init__(self, crawl: Crawl) -> None:
        assert crawl.crawler.engine
        self._engine = crawl.crawler.engine
        self._sleeper = crawl.sleeper()
        at_once = crawl.crawler.settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN")
        self._most = max(at_once, _FEWEST_QUEUED)
        self._running = self._failures = 0

    async def wait_for_room(self) -> bool:
        """Return whether the site is still worth trying."""
        while self._running >= self._most or (self._running and self._failures >= MOST_FAILURES):
            await self._sleeper.sleep()
        return self._failures < MOST_FAILURES

    async def wait_for_all(self) -> None:
        while self._running:
            await self._sleeper.sleep()
        await self._sleeper.sleep(0)  # raises the error, if `on_end` has failed for the last page

    def start(self, request: Request, on_end: Callable[[Visit], None]) -> None:
        """Hand a page to the scheduler, which takes the hosts in turn and keeps each one's pace."""

        def ended(visit: Visit) -> None:
            self._running -= 1
            is_failure = visit.error is not None and visit.url == request.url
            self._failures = self._failures + 1 if is_failure else 0
            try:
                on_end(visit)
            except Exception as error:  # such as a full disk, which Scrapy would only log
                self._sleeper.stop(error)
            else:
                self._sleeper.wake()

        def responded(response: Response) -> None:
            assert response.request
            url = _page_url(response.request)
            passage = PASSAGES.get(response.request)
            ended(Visit(url, response.status, is_challenge(response.headers), passage=passage))

        def failed(failure: Any) -> None:
            if isinstance(error := failure.value, HttpError):
                responded(error.response)
            elif isinstance(error, RobotsForbidden):
                decision = PASSAGES[failure.request].ruling.decision
                assert decision
                ended(Visit(decision.url, dropped=decision))
            elif not isinstance(error, Abandoned):  # that one only says that the crawl is closing
                ended(Visit(_page_url(failure.request), error=error))

        request.meta.update({_VISIT: True, "allow_offsite": True})
        request.callback = responded
        request.errback = failed
        request.dont_filter = True
        self._running += 1
        self._engine.crawl(request)


def pass_visit_on(request: Request, successor: Request) -> None:
    """A middleware may build a request from scratch, and we would wait for its end for ever."""
    if _VISIT in request.meta and successor.callback in (None, request.callback):
        successor.callback = request.callback
        successor.errback = request.errback
        successor.dont_filter = True
        for key in request.meta.keys() & {_VISIT, AGENT, "allow_offsite"}:
            successor.meta.setdefault(key, request.meta[key])


def _page_url(request: Request) -> str:
    """A middleware may send a request to a proxy's API, whose own URL holds the user's key."""
    passage = PASSAGES.get(request)
    return passage.url if passage else request.url


def _skip_body_without_tags(headers: Headers, request: Request) -> None:
    """Only a page's headers and meta tags are read, so a film or a PDF need not be downloaded."""
    kind = (headers.get("Content-Type") or b"").lower()
    if _VISIT in request.meta and kind.startswith(_WITHOUT_TAGS) and b"xml" not in kind:
        raise StopDownload(fail=False)
