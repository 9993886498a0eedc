"""The URLs that `check` is given, in batches whose origins are fetched side by side."""

import os
from collections.abc import AsyncIterator, Iterator

from scrapy.crawler import Crawler

from ..inputs import Target, is_url, name_of, open_file, quoted, target_for, unpacked
from ..reading.files import UrlFile
from ..reading.sources import Sources
from ..terminal import InputError

_BATCH = 1000


class UrlLists:
    """The arguments and files that are still to be read."""

    def __init__(
        self, arguments: list[str], files: list[str], paths: bool, field: str | None = None
    ) -> None:
        self._arguments = arguments
        self._files = files
        self._paths = paths  # whether a bare path may stand for a URL
        self._sources = Sources(field, paths)

    @property
    def needs_network(self) -> bool:
        return self._sources.needs_network

    @property
    def bad_input(self) -> bool:
        return self._sources.bad_input

    def local(self) -> Iterator[list[Target]]:
        """Yield batches from arguments and files, and note the sitemaps to download."""
        yield list(self._typed())
        for path in dict.fromkeys(self._files):
            if is_url(path):
                self._sources.download_later(path)
                continue
            try:
                with unpacked(open_file(path), name_of(path)) as file:
                    yield from self._batches(UrlFile(file, name_of(path), self._sources.field))
            except InputError as error:
                self._sources.name_bad_input(str(error))

    async def remote(self, crawler: Crawler) -> AsyncIterator[list[Target]]:
        """Yield batches from the sitemaps that `local` noted, and from those they lead to."""
        async for file in self._sources.downloads(crawler):
            try:
                for batch in self._batches(file):
                    yield batch
            except InputError as error:
                self._sources.name_bad_input(str(error))

    def _typed(self) -> Iterator[Target]:
        for url in map(str.strip, self._arguments):
            try:
                if not url.startswith("/") and os.path.isfile(url):
                    raise ValueError("it is a file, which goes after --urls or --file")
                yield target_for(url, self._paths)
            except ValueError as error:
                self._sources.name_bad_input(f"{quoted(url)} is not a URL: {error}")

    def _batches(self, file: UrlFile) -> Iterator[list[Target]]:
        """A batch ends early if a pipe has no more for now."""
        batch: list[Target] = []
        for targets in self._sources.targets_in(file):
            batch += (target for _, target in targets)
            if len(batch) >= _BATCH or not file.has_more:
                yield batch
                batch = []
        yield batch
