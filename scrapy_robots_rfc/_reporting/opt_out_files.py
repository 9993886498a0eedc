"""The stats, log lines and audit records for the files with opt-outs.

Those for robots.txt must not count these files.
"""

import logging

from .._core.answers import Answer
from .._core.copies import Copy
from .._core.once import Once
from .._core.text import printable
from .._fetch.records import Fetch, FetchListener
from .._optouts.sources import Document, FileSource
from .audit import AuditLog
from .stats import Stats
from .words import Say, about, shown

_DROPPED = "Dropping the pages that it is for, unless their only purpose is search"


class FileReport(FetchListener):
    """Reports on the fetches for one source."""

    def __init__(
        self,
        stats: Stats,
        say: Say,
        audit: AuditLog | None,
        crawl: FetchListener,
        source: FileSource,
    ) -> None:
        self._source = source
        self._stats = stats
        self._say = say
        self._audit = audit
        self._crawl = crawl
        self._stand_in_level = logging.WARNING
        self._is_first = Once().is_first

    def answered(self, fetch: Fetch, answer: Answer, copy: Copy[Document]) -> None:
        name = self._source.name
        file = copy.file
        if self._audit:
            self._audit.answered_for(self._source, fetch, answer, copy)
        if answer.source == "site":
            self._stats.count(f"{name}/request_count")
        if answer.problem or not (file and file.problem):
            return
        self._stats.count(f"{name}/unreadable")
        level = logging.WARNING
        if self._source.is_linked:
            outcome = f"{_DROPPED}."
        elif file.is_stand_in:  # a broad crawl meets thousands of these
            level = self._stand_in_level
            self._stand_in_level = logging.INFO
            outcome = (
                "The site's pages are crawled as if it had no such file. Many sites serve a page"
                " for any unknown path, so only the first warns."
            )
        else:
            outcome = "What it plainly reserves is dropped, and the site's other pages are crawled."
        problem = printable(file.problem, 300)
        self._say(level, "%s cannot be read, because %s. %s", shown(fetch.url), problem, outcome)

    def holding(self, fetch: Fetch, copy: Copy[Document]) -> None:
        if fetch.is_outage and (outage := copy.outage):
            message = "%s is unreachable (%s). The pages that need it wait for up to %s."
            hold = about(outage.hold_ends - outage.since)
            self._say(logging.INFO, message, shown(fetch.url), outage.problem, hold)

    def settled(self, fetch: Fetch) -> None:
        copy = fetch.result
        if isinstance(copy, Copy) and copy.outage and copy.file is None:
            self._stats.count(f"{self._source.name}/unreachable")
            outcome = f"{_DROPPED}," if self._source.is_linked else "Crawling on without it"
            message = "%s is unreachable (%s). %s until the next attempt."
            is_news = self._is_first(fetch.url, copy.outage.problem)
            level = logging.WARNING if is_news else logging.DEBUG
            self._say(level, message, shown(fetch.url), copy.outage.problem, outcome)

    def crashed(self, url: str, error: Exception) -> None:
        self._crawl.crashed(url, error)
