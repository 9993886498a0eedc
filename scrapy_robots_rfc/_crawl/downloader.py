"""The downloader that the add-on installs."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from .._fetch.records import HOP
from .._fetch.stacks.zyte import Zyte
from .._scrapy.check import check_downloader
from .._scrapy.downloader import HookedDownloader
from .parts import parts_of

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


class PoliteDownloader(HookedDownloader):
    """Scrapy's downloader, or the user's own, in which no request leaves before its time."""

    def __init__(self, crawler: Crawler) -> None:
        parts = parts_of(crawler)  # first, so that a bad setting's traceback is short
        super().__init__(crawler)
        check_downloader(self)
        self._admission, self._file_requests = parts.admission, parts.downloads.by_request
        parts.attach(self)
        self.install_hooks(parts.admission, parts.downloads, HOP)
        if "scrapy_playwright" in sys.modules:  # Scrapy has loaded its handlers by now
            from .page_loads import PageLoads

            parts.admission.wrap_downloads(PageLoads(parts, crawler.settings).download)
        if "scrapy_zyte_api" in sys.modules:
            parts.admission.wrap_downloads(Zyte(crawler.settings).download_page)

    def _is_full(self, requests: int) -> bool:
        """Requests that wait for a host, and our own for robots.txt, do not count."""
        admission = self._admission
        waiting = len(admission.room.inside)
        requests -= waiting + len(self._file_requests)
        if admission.media.by_host or admission.media.held_pages:
            requests += admission.media.review()
        if 0 < self.total_concurrency <= requests:
            return True
        return admission.queue_control.is_backed_up(waiting)
