"""Giving the download stacks their say in each page's download."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from functools import partial

from scrapy import Request
from scrapy.http import Response

from .._scrapy.downloader import Download
from .._stacks.base import JudgeLoad, LoadTerms, Stack
from .._stacks.known import for_pages
from .events import Listener
from .page_loads import PageLoads
from .trips import Trip
from .under_way import Trips


@dataclass(frozen=True, slots=True)
class _TripForStacks:
    """A trip as a stack sees it. `PageDownload` in `_stacks/base.py` explains its members."""

    _trip: Trip
    _loads: PageLoads
    _events: Listener
    _reads_pages: bool

    @property
    def is_exempt(self) -> bool:
        return bool(self._trip.exemption)

    @property
    def needs_headers(self) -> bool:
        options = self._trip.host.options
        has_opt_outs = bool(options.purpose or options.obey_nofollow)
        return self._reads_pages and has_opt_outs and not self.is_exempt

    @property
    def delay(self) -> float:
        return self._trip.host.delay

    def judge_of_loads(self, request: Request, terms: LoadTerms) -> JudgeLoad:
        return partial(self._loads.error_for, request, self._trip.tokens, self._trip.agent, terms)

    def warn(self, message: str) -> None:
        self._events.stack_warned(message)


class PageStacks:
    """Puts the stacks that a crawl uses around the download of its pages."""

    def __init__(
        self,
        stacks: Sequence[Stack],
        trips: Trips,
        loads: PageLoads,
        events: Listener,
        reads_pages: bool,
    ) -> None:
        """`reads_pages` says that the crawl looks for opt-outs in responses."""
        self._stacks = stacks
        self._trips = trips.by_request
        self._loads = loads
        self._events = events
        self._reads_pages = reads_pages

    def wrap(self, send: Download) -> Download:
        """Add the stacks that are in use. Scrapy has loaded its download handlers by now."""
        stacks = for_pages(self._stacks)

        def send_page(request: Request) -> Awaitable[Response]:
            download = send
            if trip := self._trips.get(request):
                page = _TripForStacks(trip, self._loads, self._events, self._reads_pages)
                for stack in stacks:
                    download = partial(stack.download_page, page, download)
            return download(request)

        return send_page if stacks else send
