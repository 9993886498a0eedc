"""Keeping pages from running far ahead of their items' files.

No scheduler can store a direct download, so a crawl that stops must finish every one that waits.
Stock Scrapy keeps them few, since they count against CONCURRENT_REQUESTS until no page may start.
That would let one delayed host of files stop all other hosts. So we stop only the hosts whose
pages are still in the scraper, which is where a page stays until its items have their files.
"""

from collections import Counter
from collections.abc import Mapping

from .._fetch.records import Fetch
from .._pacing.hosts import Host
from .._pacing.limits import Places
from .._scrapy.engine import Engine
from .requests import site_of
from .trips import Sender, Trip

_LIMIT_IF_NONE = 16  # if CONCURRENT_REQUESTS is 0


class MediaBacklog:
    """Owns the direct downloads that wait for a host, and the pages that wait for those."""

    def __init__(self, engine: Engine, places: Places, fetches: Mapping[str, Fetch]) -> None:
        self._engine = engine
        self._places = places
        self._fetches = fetches
        self.by_host: dict[Host, dict[Trip, None]] = {}
        self.waiting_pages: dict[Host, dict[Trip, None]] = {}

    def add(self, trip: Trip) -> None:
        if not trip.is_canary:
            self.by_host.setdefault(trip.host, {})[trip] = None

    def discard(self, trip: Trip) -> None:
        _take_out(trip, self.by_host)

    def keeps_back(self, trip: Trip) -> bool:
        """Whether a request from the scheduler must wait until fewer files do."""
        return trip.sender is not Sender.DIRECT and self._keeps_back(trip, *self._count())

    async def wait(self, page: Trip) -> None:
        """Wait while `keeps_back`. Each page that goes on wakes the next one of its host."""
        self.waiting_pages.setdefault(page.host, {})[page] = None
        try:
            while self.keeps_back(page):
                await page.sleep()
        finally:
            _take_out(page, self.waiting_pages)
            if others := self.waiting_pages.get(page.host):
                next(iter(others)).wake()

    def review(self) -> int:
        """Wake the pages that may go on. Return how many of CONCURRENT_REQUESTS the files use up.

        The engine has this called after each download and after each page's last item.
        """
        files, in_scraper = self._count()
        for pages in self.waiting_pages.values():
            if not self._keeps_back(first := next(iter(pages)), files, in_scraper):
                first.wake()
        return self._places_used(files, in_scraper)

    @property
    def _limit(self) -> int:
        return self._engine.concurrency() or _LIMIT_IF_NONE

    def _count(self) -> tuple[int, Counter[str]]:
        """Return the longest line of files, and how many pages each host has in the scraper."""
        if not (files := self._longest_line()):
            return 0, Counter()
        origins = filter(None, map(site_of, self._engine.requests_in_scraper()))
        return files, Counter(origin.host for origin in origins)

    def _keeps_back(self, page: Trip, files: int, in_scraper: Counter[str]) -> bool:
        """Whether the files, and the pages that are about to add to them, fill the limit."""
        others = [one for one in self._places.occupants if one is not page]
        if (used := self._places_used(files, in_scraper)) and used + len(others) >= self._limit:
            return True
        if not (pages := in_scraper[page.host.name]):
            return False
        pages += sum(isinstance(one, Trip) and one.host is page.host for one in others)
        return files + pages >= self._limit

    def _places_used(self, files: int, in_scraper: Counter[str]) -> int:
        """If many sites keep their files on one host, even one page of each is too many."""
        return max(len(in_scraper) - len(self.by_host), 0) if files >= self._limit else 0

    def _longest_line(self) -> int:
        """Count the downloads that wait for one host, since the busiest decides a stop's length.

        A host whose robots.txt is unreachable does not count. It may be dead, and if it is, all of
        its downloads end together.
        """
        longest = 0
        for waiting in self.by_host.values():
            if len(waiting) > longest:
                fetch = self._fetches.get(next(iter(waiting)).origin.name)
                if fetch is None or fetch.hold_ends is None:
                    longest = len(waiting)
        return longest


def _take_out(trip: Trip, by_host: dict[Host, dict[Trip, None]]) -> None:
    if (trips := by_host.get(trip.host)) is not None:
        trips.pop(trip, None)
        if not trips:
            del by_host[trip.host]
