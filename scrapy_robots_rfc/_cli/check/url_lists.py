"""The URLs that `check` is given: arguments, lists, sitemaps and feeds."""

import io
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from select import select

from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK

from ... import RobotsForbidden
from ..._core.text import describe
from ..._reporting.reasons import cause_of
from ..inputs import (
    Target,
    is_url,
    name_of,
    numbered_lines,
    open_file,
    quoted,
    target_at,
    target_for,
    unpacked,
)
from ..terminal import InputError, complain, progress
from .sitemaps import parse_sitemap

_BATCH = 1000  # the origins in a batch are fetched side by side
_MOST_SITEMAPS = 50_000  # that indexes may list; the protocol allows as many in one index
_MOST_INDEXES_DEEP = 3
SIZE_LIMIT = 50 * 1024 * 1024  # what the protocol allows for one sitemap
_BLANKS = re.compile(rb"(?:\s|\xef\xbb\xbf)+")
_XML = re.compile(rb"<|(?:\xff\xfe|\xfe\xff)[\s\0\xfe\xff]*<")  # the second is UTF-16

_Lines = list[tuple[int, str]]  # with their line numbers; an argument has the number 0


class UrlLists:
    """The sources still to be read, and whether any part of them was bad."""

    def __init__(self, arguments: list[str], sources: list[str], paths: bool) -> None:
        self._arguments = arguments
        self._sources = sources
        self._paths = paths  # whether a bare path may stand for a URL
        self._seen: set[str] = set()  # the URLs of sitemaps
        self._listed = 0  # how many of those an index has listed
        self._to_download: deque[tuple[str, int]] = deque()  # each with its depth in indexes
        self.bad_input = False

    @property
    def needs_network(self) -> bool:
        return bool(self._to_download)

    def local(self) -> Iterator[list[Target]]:
        """Yield batches from arguments and files, and note the sitemaps to download."""
        yield self._targets("", [(0, url) for url in self._arguments])
        for source in dict.fromkeys(self._sources):
            try:
                if is_url(source):
                    self._download_later("", [(0, source)], 0)
                    continue
                with unpacked(open_file(source), name_of(source), padded=True) as file:
                    yield from self._read(file, name_of(source), 0)
            except InputError as error:
                self._bad_input(str(error))

    async def remote(self, crawler: Crawler) -> AsyncIterator[list[Target]]:
        """Yield batches from the sitemaps that `local` noted, and from those they lead to."""
        while self._to_download:
            done = len(self._seen) - len(self._to_download)
            progress.show(f"sitemaps: {done} of {len(self._seen)}")
            url, depth = self._to_download.popleft()
            sitemap = target_at(url)
            try:
                body = await _download(crawler, sitemap)
                with unpacked(_as_file(body), sitemap.shown, padded=True) as file:
                    body = _read_within_limit(file, sitemap.shown)
                for batch in self._read(_as_file(body), sitemap.shown, depth):
                    yield batch
            except InputError as error:
                self._bad_input(str(error))

    def _read(self, file: io.BufferedReader, name: str, depth: int) -> Iterator[list[Target]]:
        skipped = _skip_blanks(file)
        if not _XML.match(file.peek(1024)):
            for lines in _batches_of_lines(file, name, skipped):
                yield self._targets(name, lines)
            return
        url = name if is_url(name) else ""
        sitemap = parse_sitemap(_read_within_limit(file, name), name, skipped, url)
        locations = sitemap.locations
        if not locations:
            complain(f"{name} is a sitemap with no entries")
        if sitemap.is_index:
            self._download_later(name, locations, depth + 1)
            return
        for start in range(0, len(locations), _BATCH):
            yield self._targets(name, locations[start : start + _BATCH])

    def _download_later(self, name: str, lines: _Lines, depth: int) -> None:
        if depth > _MOST_INDEXES_DEEP:
            raise InputError(f"{name}: indexes are nested more than {_MOST_INDEXES_DEEP} deep")
        listed = self._listed + (len({url for _, url in lines} - self._seen) if depth else 0)
        if listed > _MOST_SITEMAPS:
            raise InputError(f"{name} brings the number of sitemaps above {_MOST_SITEMAPS}")
        self._listed = listed
        for number, url in lines:
            try:
                if not re.match("https?://", url, re.IGNORECASE):
                    raise ValueError("a sitemap's URL starts with http:// or https://")
                url = target_at(url).request.url
            except ValueError as error:
                self._bad_url(name, number, url, error)
                continue
            if url not in self._seen:
                self._seen.add(url)
                self._to_download.append((url, depth))

    def _targets(self, name: str, lines: Iterable[tuple[int, str]]) -> list[Target]:
        targets = []
        for number, line in lines:
            url = line.strip()
            if number and url[:1] in ("", "#"):
                continue
            try:
                if not number and not url.startswith("/") and os.path.isfile(url):
                    raise ValueError("it is a file, which goes after --urls or --file")
                targets.append(target_for(url, self._paths))
            except ValueError as error:
                self._bad_url(name, number, url, error)
        return targets

    def _bad_url(self, name: str, number: int, url: str, error: ValueError) -> None:
        where = f"{name}, line {number}: " if number else ""
        self._bad_input(f"{where}{quoted(url)} is not a URL: {error}")

    def _bad_input(self, why: str) -> None:
        self.bad_input = True
        complain(why)


def _as_file(body: bytes) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(body))


def _skip_blanks(file: io.BufferedReader) -> int:
    """Read past the blanks and byte order marks that start a file. Return the lines skipped."""
    skipped = 0
    while blanks := _BLANKS.match(file.peek(1024)):
        skipped += file.read(blanks.end()).count(b"\n")
    return skipped


def _batches_of_lines(binary: io.BufferedReader, name: str, skipped: int) -> Iterator[_Lines]:
    """Yield numbered lines in batches that end early if a pipe has no more for now."""
    with io.TextIOWrapper(binary, "utf-8", "surrogateescape") as file:
        batch = []
        for number, line in numbered_lines(file, name, most_mib=1, number=skipped):
            batch.append((number, line))
            if len(batch) == _BATCH or not _has_more(file):
                yield batch
                batch = []
        yield batch


def _has_more(file: io.TextIOWrapper) -> bool:
    return file.seekable() or (os.name == "posix" and bool(select([file], [], [], 0)[0]))


def _read_within_limit(file: io.BufferedReader, name: str) -> bytes:
    body = file.read(SIZE_LIMIT + 1)
    if len(body) > SIZE_LIMIT:
        raise InputError(f"{name} is longer than 50 MiB, the limit for a sitemap")
    return body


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
