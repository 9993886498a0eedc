"""The URLs of one run and what was found for them, kept on the disk so that memory stays flat."""

import glob
import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..._core.text import public_url
from ..._rfc.origins import Origin
from ..inputs import Target
from .results import ALLOWED, UNKNOWN, Result

# A `url` is spelled as in its record. Its `page` is what a request would ask for, which several
# spellings may share. Origins and results are few, so a page has only their row numbers.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -32000;
CREATE TABLE urls (url TEXT UNIQUE, page INTEGER);
CREATE TABLE pages (origin INTEGER, url TEXT, result INTEGER, UNIQUE (origin, url));
CREATE TABLE origins (name TEXT UNIQUE, host TEXT, hostname TEXT);
CREATE TABLE results (json TEXT UNIQUE);
"""
_JUDGED = "urls JOIN pages ON pages.rowid = page"
_AT_ONCE = 100  # pages in memory for each origin that is being asked
_VERSION = 1  # of the file of saved results


class PageRow(NamedTuple):
    number: int
    url: str


class Worksheet:
    """Owns a temporary database, which SQLite removes however the process ends."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._number_of_origin = lru_cache(20_000)(self._add_origin)
        self._number_of_result = lru_cache(5_000)(self._add_result)
        self._result = lru_cache(5_000)(self._read_result)
        self.urls = self.pages = self.origins = self.settled = 0

    def add(self, url: str, target: Target) -> None:
        page = self._number_of_origin(target.origin), target.request.url.partition("#")[0]
        added = self._db.execute("INSERT OR IGNORE INTO pages VALUES (?, ?, NULL)", page)
        self.pages += added.rowcount
        query = "INSERT OR IGNORE INTO urls SELECT ?, rowid FROM pages WHERE origin = ? AND url = ?"
        self.urls += self._db.execute(query, (public_url(url), *page)).rowcount

    def all_origins(self) -> Iterator[Origin]:
        return (Origin(*row) for row in self._db.execute("SELECT * FROM origins ORDER BY rowid"))

    def pages_of(self, origin: Origin) -> Iterator[list[PageRow]]:
        query = "SELECT rowid, url FROM pages WHERE origin = ? AND url > ? ORDER BY url LIMIT ?"
        number = self._number_of_origin(origin)
        last = ""
        while rows := self._db.execute(query, (number, last, _AT_ONCE)).fetchall():
            yield [PageRow(*row) for row in rows]
            last = rows[-1][1]

    def settle(self, page: PageRow, result: Result) -> None:
        values = self._number_of_result(result), page.number
        self._db.execute("UPDATE pages SET result = ? WHERE rowid = ?", values)
        self.settled += 1

    def results(self) -> Iterator[tuple[str, Result]]:
        """Yield each URL that is settled, once, in the order of the inputs."""
        query = f"SELECT urls.url, result FROM {_JUDGED} WHERE result ORDER BY urls.rowid"
        return ((url, self._result(number)) for url, number in self._db.execute(query))

    def allows(self, url: str) -> bool:
        query = f"SELECT result FROM {_JUDGED} WHERE urls.url = ?"
        row = None
        with suppress(UnicodeEncodeError):  # such a URL was named as a bad row
            row = self._db.execute(query, [public_url(url)]).fetchone()
        return row is not None and bool(row[0]) and self._result(row[0]).status == ALLOWED

    def counts(self) -> Iterator[tuple[str, Result, int]]:
        """Yield how many URLs of a host have a result, host by host."""
        query = (
            f"SELECT host, result, count(*) FROM {_JUDGED} JOIN origins ON origins.rowid = origin"
            " WHERE result GROUP BY host, result"
        )
        return ((host, self._result(one), count) for host, one, count in self._db.execute(query))

    def _add_origin(self, origin: Origin) -> int:
        added = self._db.execute("INSERT OR IGNORE INTO origins VALUES (?, ?, ?)", origin)
        self.origins += added.rowcount
        return self._number("SELECT rowid FROM origins WHERE name = ?", origin.name)

    def _add_result(self, result: Result) -> int:
        self._db.execute("INSERT OR IGNORE INTO results VALUES (?)", [text := json.dumps(result)])
        return self._number("SELECT rowid FROM results WHERE json = ?", text)

    def _read_result(self, number: int) -> Result:
        [text] = self._db.execute("SELECT json FROM results WHERE rowid = ?", [number]).fetchone()
        return Result(*json.loads(text))

    def _number(self, query: str, key: str) -> int:
        return int(self._db.execute(query, [key]).fetchone()[0])


class SavedResults:
    """The results of fetched pages, kept beside the state file so that a stopped run can go on.

    A result is valid only for the same inputs, agent and settings. Those are the `terms`, and their
    digest is part of the file's name.
    """

    def __init__(self, state_file: str, terms: Iterable[object], lifetime: float) -> None:
        name = _digest(json.dumps([_VERSION, *terms], default=_in_order))[:12]
        prefix = f"{os.path.expanduser(state_file)}.recheck-"
        self._path = Path(prefix + name)
        for other in glob.glob(glob.escape(prefix) + "?" * len(name)):  # those of any stopped run
            files = _files_of(other)
            with suppress(FileNotFoundError, ValueError):  # another run has just removed them
                if time.time() - max(one.stat().st_mtime for one in files) > lifetime:
                    _remove(other)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(self._path, isolation_level=None, timeout=30)
        # Each row is written at once, and outlasts a kill. Only a power cut may take the last few.
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS notes (page TEXT PRIMARY KEY, json TEXT) WITHOUT ROWID;"
        )
        self.used = 0

    def recall(self, url: str) -> Result | None:
        row = self._db.execute("SELECT json FROM notes WHERE page = ?", [_digest(url)]).fetchone()
        self.used += bool(row)
        return Result(*json.loads(row[0])) if row else None

    def save(self, url: str, result: Result) -> None:
        """Keep a result, unless the page could not be read and may be readable next time."""
        if result.status != UNKNOWN or result.reason == "gone":
            values = _digest(url), json.dumps(result)
            self._db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", values)

    def close(self) -> None:
        self._db.close()

    def remove(self) -> None:
        _remove(str(self._path))


def _in_order(value: object) -> object:
    """A setting may be a set, whose order differs from one process to the next."""
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else str(value)


def _files_of(database: str) -> list[Path]:
    return [path for end in ("", "-wal", "-shm") if (path := Path(database + end)).exists()]


def _remove(database: str) -> None:
    for path in _files_of(database):
        path.unlink(missing_ok=True)


def _digest(text: str) -> str:
    """A URL may hold a password, which must not be stored."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]
