"""`scrapy robots recheck`: which stored pages may no longer be used.

A run has three steps. It reads the URLs into a worksheet on the disk, asks their origins side by
side, and then reports in the order of the inputs. So neither the size of a dataset nor the order
of its records changes how much memory it takes, or how often a site is asked.
"""

import argparse
import os
import signal
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from scrapy.settings import Settings

from ..._core.options import PREFIX
from ..._crawl.addon import NO_OPTIONAL_MIDDLEWARES
from ..._crawl.errand import Errand
from ..._reporting.words import counted
from ..crawl import SIDE_BY_SIDE, Crawl
from ..inputs import is_url, stdin_once
from ..project import Project
from ..reading.files import UrlFile
from ..reading.records import UrlRecord
from ..reading.sources import Sources
from ..terminal import InputError, complain, progress
from .asking import Asker
from .datasets import Dataset
from .kept import KeptFile
from .pages import pass_visit_on
from .report import Sums, print_results
from .results import REFUSED, UNKNOWN
from .worksheet import SavedResults, Worksheet

# Unlike the other commands, this one shares the project's store, and requests a page just as a
# crawl does. Of Scrapy's extensions only AutoThrottle stays, since it sets a site's pace.
_WITH_PAGES = {"EXTENSIONS_BASE": {"scrapy.extensions.throttle.AutoThrottle": 0}}
# Without requests for pages the cache can be small, since `Asker` keeps the files that it needs.
_WITHOUT_PAGES = {NO_OPTIONAL_MIDDLEWARES: True, PREFIX + "CACHE_SIZE": 2 * SIDE_BY_SIDE}


class _Stopped(Exception):
    """The user has pressed Ctrl-C, or the process was told to end."""


def run(paths: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if not paths:
        raise InputError("give at least one FILE")
    if len(opts.agent) > 1:
        raise InputError("a dataset has one agent; ROBOTSTXT_RFC_ALSO_OBEY adds others' rules")
    if opts.keep is not None and any(map(is_url, paths)):
        raise InputError("--keep copies the records of files, so download the URL first")
    sources = Sources(opts.field, paths=False)
    stdin_once(paths)
    project = Project(settings, opts, _WITH_PAGES if opts.pages else _WITHOUT_PAGES)
    if project.config.options.anywhere("purpose"):  # headers and tags are then part of the result
        if opts.pages is None:
            opts.pages = True
            project = Project(settings, opts, _WITH_PAGES)
        elif not opts.pages:
            complain(
                "with --no-pages, the opt-outs and licences in the pages' own headers and tags"
                " are not looked at"
            )
    try:
        return _Recheck(opts, project, sources).run(list(dict.fromkeys(paths)))
    except sqlite3.Error as error:
        where = "in TMPDIR or beside the state file"
        raise InputError(f"cannot write a working file, {where} ({error})") from None


class _Recheck:
    """One run of the command."""

    def __init__(self, opts: argparse.Namespace, project: Project, sources: Sources) -> None:
        self._sources = sources
        self._opts = opts
        self._project = project
        self._sheet = Worksheet()
        self._records: dict[Dataset, int] = {}  # how many each has, those with a bad URL included
        self._total = 0
        self._signal = 0  # the number of the signal that has asked us to stop
        self._remarks: list[str] = []  # to print after the results

    def run(self, paths: list[str]) -> int:
        datasets = []
        for path in paths:
            if is_url(path):
                self._sources.download_later(path)
                continue
            with self._reading():
                datasets.append(Dataset(path, self._sources.field, self._opts.keep is not None))
        kept = None if self._opts.keep is None else KeptFile(self._opts.keep, datasets)
        for dataset in datasets:
            with self._reading(), dataset.opened() as file:
                self._records[dataset] = self._read(file)
        if not (self._sheet.urls or self._sources.needs_network):
            return 2
        if not self._project.config.options.anywhere("purpose"):
            complain("no purpose is set, so opt-outs of AI use are not read; see --purpose")
        saved = self._open_saved_results(paths)
        try:
            with self._catching_stops():
                self._ask(saved)
                if kept:
                    kept.write(self._allowed_records(kept))
        except _Stopped:
            self._remark_on_stop(kept)
        finally:
            if saved:
                saved.close()
        print_results(self._sheet.results(), self._opts.json)
        (summary := Sums(self._sheet.counts())).show()
        for remark in self._remarks:
            complain(remark)
        if self._signal:
            return 128 + self._signal
        if saved:
            saved.remove()
        if self._sources.bad_input or not self._sheet.urls:
            return 2
        return 3 if summary.by_status[UNKNOWN] else 1 if summary.by_status[REFUSED] else 0

    # Reading

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Go on without a file that cannot be read, unless `--keep` would then lack its records."""
        try:
            yield
        except InputError as error:
            if self._opts.keep is not None:
                raise
            self._sources.name_bad_input(str(error))

    def _read(self, file: UrlFile) -> int:
        """Put a file's URLs on the worksheet, and return the number of its records."""
        before = self._total
        for targets in self._sources.targets_in(file):
            self._total += 1
            for url, target in targets:
                self._sheet.add(url, target)
            progress.show(f"read {self._total:,} records")
        return self._total - before

    # Asking

    def _open_saved_results(self, paths: list[str]) -> SavedResults | None:
        project = self._project
        config = self._project.config
        if not (self._opts.pages and config.state_file):
            return None
        terms = [sorted(map(os.path.abspath, paths)), project.agents[0], project.our_settings]
        return SavedResults(config.state_file, terms, config.cache_ttl)

    def _ask(self, saved: SavedResults | None) -> None:
        sheet = self._sheet
        asker = Asker(sheet, self._project, bool(self._opts.pages), saved)

        def tick() -> None:
            origins = f"{asker.origins_done:,} of {sheet.origins:,} origins"
            self._tick(f"checked {sheet.settled:,} of {sheet.pages:,} pages, {origins}")

        async def ask(crawl: Crawl) -> None:
            async for file in self._sources.downloads(crawl.crawler):
                with self._reading():
                    self._read(file)
                tick()
            await asker.run(crawl, tick)

        self._project.run_in_crawl(ask, Errand([asker.stored], on_replaced=pass_visit_on))
        if sheet.settled < sheet.pages:
            raise InputError("Scrapy has closed the crawl early; -L INFO shows why")
        if asker.stored.answers:
            answers = counted(asker.stored.answers, "answer")
            self._remarks.append(f"{answers} for robots.txt came from the project's shared state")
        if saved and saved.used:
            self._remarks.append(f"a stopped run had already fetched {counted(saved.used, 'page')}")

    @contextmanager
    def _catching_stops(self) -> Iterator[None]:
        """Let the first Ctrl-C end the run in order, at its next tick. A second ends it at once."""
        stops = signal.SIGINT, signal.SIGTERM

        def restore() -> None:
            for number in stops:
                signal.signal(number, signal.SIG_DFL)

        def note(number: int, frame: object) -> None:
            self._signal = number
            restore()

        for number in stops:
            signal.signal(number, note)
        try:
            yield
        finally:
            restore()

    def _tick(self, how_far: str) -> None:
        if self._signal:
            complain("stopping; press Ctrl-C again to end at once")
            raise _Stopped
        progress.show(how_far)

    def _remark_on_stop(self, kept: KeptFile | None) -> None:
        sheet = self._sheet
        remark = f"stopped after {sheet.settled:,} of {counted(sheet.pages, 'page')}"
        remark += f", so {kept.name} is not written" if kept else ""
        if self._project.config.state_file:
            self._remarks.append(f"{remark}. The same command goes on from here")
        else:
            self._remarks.append(f"{remark}. With a state file, a run can go on after a stop")

    # Keeping

    def _allowed_records(self, kept: KeptFile) -> Iterator[UrlRecord]:
        seen = written = 0
        for dataset, count in self._records.items():
            before = seen
            for record in dataset.records():
                seen += 1
                self._tick(f"went through {seen:,} of {self._total:,} records for --keep")
                if all(map(self._sheet.allows, record.urls)):
                    written += 1
                    yield record
            if seen - before != count:
                raise InputError(f"{dataset.name} has changed, so {kept.name} is not written")
        self._remarks.append(f"{kept.name} has {written:,} of {counted(seen, 'record')}")
