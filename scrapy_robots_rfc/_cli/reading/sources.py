"""From records to the targets that a command judges, and from an index to its sitemaps."""

import io
import re
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator

from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK

from ... import RobotsForbidden
from ..._core.text import describe
from ..._reporting.reasons import cause_of
from ..inputs import Target, quoted, target_at, target_for, unpacked
from ..terminal import InputError, complain, progress
from .files import UrlFile
from .records import AUDIT_LOG, SITEMAP, SITEMAP_INDEX, Line
from .sitemaps import SIZE_LIMIT, read_within_limit

_MOST_SITEMAPS = 50_000  # that indexes may list; the protocol allows as many in one index
_MOST_INDEXES_DEEP = 3
_MOST_NAMED = 100  # bad rows of one file; with the wrong --field, every row is bad

Targets = list[tuple[str, Target]]  # those of one record, each with its URL as it is written there


class Sources:
    """The sitemaps that a command has yet to download, and whether any of its input was bad."""

    def __init__(self, field: str | None, paths: bool) -> None:
        self.field = "url" if field is None else field.strip()
        if not self.field:
            raise InputError("--field is empty")
        self._paths = paths  # whether a bare path may stand for a URL
        self._depths: dict[str, int] = {}  # of each sitemap's URL: how many indexes led to it
        self._listed = 0  # how many of those an index has listed
        self._to_download: deque[str] = deque()
        self.bad_input = False

    @property
    def needs_network(self) -> bool:
        return bool(self._to_download)

    def name_bad_input(self, why: str) -> None:
        self.bad_input = True
        complain(why)

    def targets_in(self, file: UrlFile) -> Iterator[Targets]:
        """Yield each record's targets, and name what is bad. An index has only sitemaps to note."""
        bad_rows = urls = 0

        def bad_row(line: int, why: str) -> None:
            nonlocal bad_rows
            bad_rows += 1
            if bad_rows <= _MOST_NAMED:
                self.name_bad_input(f"{file.name}, line {line}: {why}")

        if file.layout.format == SITEMAP_INDEX:
            lines = [(record.line, record.urls[0]) for record in file.records(bad_row)]
            self._note_index(file.name, lines)
            urls = len(lines)
        else:
            for record in file.records(bad_row):
                urls += len(record.urls)
                targets = []
                for url in record.urls:
                    try:
                        targets.append((url, target_for(url, self._paths)))
                    except ValueError as error:
                        bad_row(record.line, f"{quoted(url)} is not a URL: {error}")
                yield targets
        if bad_rows > _MOST_NAMED:
            complain(f"{file.name}: {bad_rows - _MOST_NAMED:,} more bad rows")
        if not urls and not bad_rows:
            complain(f"{file.name} {_why_empty(file.layout.format)}")

    def download_later(self, url: str) -> None:
        """Note a URL that the user has given in place of a file."""
        self._note([("", url)], 0)

    async def downloads(self, crawler: Crawler) -> AsyncIterator[UrlFile]:
        """Yield the files that are noted, and those that are noted while these are read."""
        while self._to_download:
            done = len(self._depths) - len(self._to_download)
            progress.show(f"sitemaps: {done} of {len(self._depths)}")
            sitemap = target_at(self._to_download.popleft())
            try:
                with unpacked(_as_file(await _download(crawler, sitemap)), sitemap.shown) as file:
                    body = read_within_limit(file, sitemap.shown)
                yield UrlFile(_as_file(body), sitemap.shown, self.field)
            except InputError as error:
                self.name_bad_input(str(error))

    def _note_index(self, name: str, lines: list[Line]) -> None:
        depth = self._depths.get(name, 0) + 1
        if depth > _MOST_INDEXES_DEEP:
            raise InputError(f"{name}: indexes are nested more than {_MOST_INDEXES_DEEP} deep")
        listed = self._listed + len({url for _, url in lines} - self._depths.keys())
        if listed > _MOST_SITEMAPS:
            raise InputError(f"{name} brings the number of sitemaps above {_MOST_SITEMAPS}")
        self._listed = listed
        self._note(((f"{name}, line {number}: ", url) for number, url in lines), depth)

    def _note(self, urls: Iterable[tuple[str, str]], depth: int) -> None:
        """Queue the sitemaps that are new. Each URL comes with the place where it stands."""
        for where, url in urls:
            try:
                if not re.match("https?://", url, re.IGNORECASE):
                    raise ValueError("a sitemap's URL starts with http:// or https://")
                url = target_at(url).request.url
            except ValueError as error:
                self.name_bad_input(f"{where}{quoted(url)} is not a URL: {error}")
                continue
            if (name := target_at(url).shown) not in self._depths:
                self._depths[name] = depth
                self._to_download.append(url)


def _why_empty(kind: str) -> str:
    if kind == AUDIT_LOG:
        setting = "ROBOTSTXT_RFC_AUDIT_ALLOWED = True"
        return f"has no allowed request. A crawl records those only with {setting}"
    return "is a sitemap with no entries" if kind in (SITEMAP, SITEMAP_INDEX) else "holds no URL"


def _as_file(body: bytes) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(body))


async def _download(crawler: Crawler, sitemap: Target) -> bytes:
    """Fetch as the crawl fetches a page, so that robots.txt and its delay apply to each hop."""
    assert crawler.engine
    meta = {"allow_offsite": True, "download_maxsize": SIZE_LIMIT, "download_warnsize": 0}
    request = sitemap.request.replace(callback=NO_CALLBACK, meta=meta)
    try:
        response = await crawler.engine.download_async(request)
    except RobotsForbidden as error:
        cause = cause_of(error.reason, error.rule, error.line, error.rule_of)
        why = f"{error.agent} may not fetch it, or what it redirects to: {cause}"
        raise InputError(f"{sitemap.shown} is skipped, since {why}") from None
    except Exception as error:
        raise InputError(f"cannot fetch {sitemap.shown} ({describe(error)})") from None
    if response.status != 200:
        raise InputError(f"cannot fetch {sitemap.shown} (HTTP {response.status})")
    return response.body
