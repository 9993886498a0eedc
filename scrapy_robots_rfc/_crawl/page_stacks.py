"""What the download stacks need done around each page's download."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from .._admission.trips import Trip
from .._admission.under_way import Trips
from .._fetch.stacks.zyte import Zyte
from .._scrapy.downloader import Download
from .page_loads import PageLoads

_Wrapper = Callable[[Trip, Download, Request], Awaitable[Response]]


class PageStacks:
    def __init__(
        self, settings: BaseSettings, trips: Trips, loads: PageLoads, reads_pages: bool
    ) -> None:
        """`reads_pages` says that the crawl looks for opt-outs in responses."""
        self._settings = settings
        self._trips = trips.by_request
        self._loads = loads
        self._reads_pages = reads_pages

    def wrap(self, send: Download) -> Download:
        """Add the stacks that are in use. Scrapy has loaded its download handlers by now."""
        wrappers: list[_Wrapper] = []  # the innermost first
        has_zyte = "scrapy_zyte_api" in sys.modules
        if has_zyte and self._reads_pages:
            from .._usage.zyte import ZyteHeaders

            wrappers.append(ZyteHeaders(self._settings).download)
        if "scrapy_playwright" in sys.modules:
            wrappers.append(self._loads.download)
        if has_zyte:
            wrappers.append(Zyte(self._settings).download_page)

        def send_page(request: Request) -> Awaitable[Response]:
            download = send
            if trip := self._trips.get(request):
                for wrapper in wrappers:
                    download = partial(wrapper, trip, download)
            return download(request)

        return send_page if wrappers else send
