"""The downloader that the add-on installs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._fetch.records import HOP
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
        self._waiting = parts.waiting
        self._media = parts.media
        self._queue_control = parts.queue_control
        self._file_downloads = parts.downloads
        parts.run.attach(self)
        self.install_hooks(parts.admission, parts.downloads, HOP, parts.page_stacks.wrap)

    def _is_full(self, requests: int) -> bool:
        """Requests that wait for a host, and our own for robots.txt, do not count."""
        waiting = len(self._waiting.inside)
        requests -= waiting + len(self._file_downloads.by_request)
        if self._media.by_host or self._media.waiting_pages:
            requests += self._media.review()
        if 0 < self.total_concurrency <= requests:
            return True
        return self._queue_control.is_backed_up(waiting)
