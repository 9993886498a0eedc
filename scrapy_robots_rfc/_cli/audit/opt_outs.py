"""What a log shows of the files with opt-outs, as readings for the rule for purposes."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from ..._core.answers import DENIALS
from ..._optouts.sources import FILE_SOURCES, Document, FileSource, Reading
from ..audit_records import Record

BY_TYPE = {source.name: source for source in FILE_SOURCES}


def file_url_in(record: Record) -> str:
    """Return the URL that was asked for, in a record of a type in `BY_TYPE`."""
    path = BY_TYPE[record["type"]].path
    return str(record["origin"] + path if path else record["file"])


class NotLatest(Exception):
    """A verdict cites a file that is not its run's latest. The argument is the source's title."""


class RecordedFiles:
    """The latest answers for these files in one log."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        # By run and URL, and then by agent: the SHA-256 of the last good answer.
        self._latest: dict[tuple[str, str], dict[object, str | None]] = {}
        self._lacking: set[tuple[str, str]] = set()  # those whose last answer gave us no text
        self._parse: Callable[[FileSource, str], Document] = lru_cache(maxsize=64)(
            lambda source, digest: source.parse(read(digest))
        )

    def note(self, record: Record) -> None:
        key = (record["run"], file_url_in(record))
        status = record["status"] or 0
        if record["error"] is None:
            self._latest.setdefault(key, {})[record.get("fetched_as")] = record["sha256"]
        if record["error"] is not None or status in DENIALS or 300 <= status < 400:
            self._lacking.add(key)
        elif len(self._latest[key]) == 1:  # with several agents, another may still lack it
            self._lacking.discard(key)

    def was_at_hand(self, run: str, url: str) -> bool:
        """Whether the run had the file's text, or knew that there is no such file."""
        return (run, url) in self._latest and (run, url) not in self._lacking

    def cited(self, record: Record, origin: str) -> Iterator[Reading]:
        """Yield the readings of the files that a verdict cites. Raise `NotLatest`."""
        for source in (one for one in FILE_SOURCES if one.name in record):
            given = record[source.name]
            for url, digest in ({origin + source.path: given} if source.path else given).items():
                if digest not in self._latest.get((record["run"], url), {}).values():
                    raise NotLatest(source.title)
                reader = self._parse(source, digest) if digest else None
                yield Reading(source, reader, url=url)


def with_wanted(cited: Iterable[Reading], wanted: Iterable[Reading]) -> list[Reading]:
    """Add the files that robots.txt calls for. One that the verdict does not cite was not read."""
    found = {(one.source, one.url): one for one in cited}
    for file in wanted:
        unread = file._replace(problem="it is not in the log")
        known = found.get((file.source, file.url), unread)
        found[file.source, file.url] = known._replace(rule_of=file.rule_of)
    return list(found.values())
