"""The downloader that the add-on installs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._scrapy.check import check_downloader
from .._scrapy.downloader import HookedDownloader
from .wiring import wiring_of

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


class PoliteDownloader(HookedDownloader):
    """Scrapy's downloader, or the user's own, with our gate in it."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        check_downloader(self)
        self._hook(wiring_of(crawler).gate_for(self))
