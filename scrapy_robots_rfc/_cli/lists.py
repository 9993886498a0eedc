"""The URLs that `check` is given: arguments, lists and sitemaps."""

import io
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from select import select

from scrapy.crawler import Crawler

from . import sitemaps
from .files import name_of, open_file, unpacked
from .targets import Target, is_url, quoted, target_at, target_for
from .terminal import InputError, complain, progress

_LONGEST_LINE = 1024 * 1024
_BATCH = 1000  # the origins in a batch are fetched side by side
_MOST_SITEMAPS = 50_000  # what the protocol allows in one index
_MOST_INDEXES_DEEP = 3

_Lines = list[tuple[int, str]]


class Lists:
    """The sources still to be read, and whether any part of them was bad."""

    def __init__(self, arguments: list[str], sources: list[str], paths: bool) -> None:
        self._arguments = arguments
        self._sources = sources
        self._paths = paths
        self._seen: set[str] = set()
        self._to_download: deque[tuple[str, int]] = deque()  # with the count of indexes above
        self.bad_input = False

    @property
    def needs_network(self) -> bool:
        return bool(self._to_download)

    def local(self) -> Iterator[list[Target]]:
        """Yield batches from arguments and files, and put aside what has to be downloaded."""
        yield self._targets("", [(0, url) for url in self._arguments])
        for source in dict.fromkeys(self._sources):
            try:
                if is_url(source):
                    self._put_aside("", [(0, source)], 0)
                    continue
                with unpacked(open_file(source), name_of(source)) as file:
                    yield from self._read(file, name_of(source), 0)
            except InputError as error:
                self._refuse(str(error))

    async def remote(self, crawler: Crawler) -> AsyncIterator[list[Target]]:
        """Yield batches from the sitemaps that were put aside, and from those they lead to."""
        while self._to_download:
            done = len(self._seen) - len(self._to_download)
            url, depth = self._to_download.popleft()
            sitemap = target_at(url)
            try:
                with progress("sitemaps", len(self._seen), done):
                    body = await sitemaps.download(crawler, sitemap)
                with unpacked(_as_file(body), sitemap.shown) as file:
                    body = sitemaps.read_within_limit(file, sitemap.shown)
                for batch in self._read(_as_file(body), sitemap.shown, depth):
                    yield batch
            except InputError as error:
                self._refuse(str(error))

    def _read(self, file: io.BufferedReader, name: str, depth: int) -> Iterator[list[Target]]:
        if not sitemaps.is_xml(file):
            for lines in _batches_of_lines(file, name):
                yield self._targets(name, lines)
            return
        is_index, locations = sitemaps.parse(sitemaps.read_within_limit(file, name), name)
        if not locations:
            complain(f"{name} is a sitemap with no entries")
        if is_index:
            self._put_aside(name, locations, depth + 1)
            return
        for start in range(0, len(locations), _BATCH):
            yield self._targets(name, locations[start : start + _BATCH])

    def _put_aside(self, name: str, lines: _Lines, depth: int) -> None:
        if depth > _MOST_INDEXES_DEEP:
            raise InputError(f"{name}: indexes are nested more than {_MOST_INDEXES_DEEP} deep")
        if len(self._seen) + len({url for _, url in lines} - self._seen) > _MOST_SITEMAPS:
            raise InputError(f"{name} brings the number of sitemaps above {_MOST_SITEMAPS}")
        for number, url in lines:
            try:
                if not re.match("https?://", url, re.IGNORECASE):
                    raise ValueError("a sitemap's starts with http:// or https://")
                url = target_at(url).request.url
            except ValueError as error:
                self._refuse_url(name, number, url, error)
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
                self._refuse_url(name, number, url, error)
        return targets

    def _refuse_url(self, name: str, number: int, url: str, error: ValueError) -> None:
        where = f"{name}, line {number}: " if number else ""
        self._refuse(f"{where}{quoted(url)} is no URL: {error}")

    def _refuse(self, why: str) -> None:
        self.bad_input = True
        complain(why)


def _as_file(body: bytes) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(body))


def _batches_of_lines(binary: io.BufferedReader, name: str) -> Iterator[_Lines]:
    """Yield numbered lines in batches that end early if a pipe has no more for now."""
    with io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape") as file:
        batch = []
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE:
                raise InputError(f"{name}: line {number} is longer than 1 MiB")
            batch.append((number, line))
            if len(batch) == _BATCH or not _has_more(file):
                yield batch
                batch = []
        yield batch


def _has_more(file: io.TextIOWrapper) -> bool:
    return file.seekable() or (os.name == "posix" and bool(select([file], [], [], 0)[0]))
