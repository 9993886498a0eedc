"""The `Inspector` protocol over the state file."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ..._core.text import describe, printable
from ..protocol import LEASE, PREVIOUS, Found, StoreError
from . import copies
from .file import FileTime, open_file, open_to_read, read_time
from .store import FAULTS, read_outage


class SqliteInspector:
    """Owns a reading connection to a state file, which has to exist."""

    def __init__(self, path: str) -> None:
        self.name = f"the state file {printable(path)}"
        self._path = Path(os.path.realpath(os.path.expanduser(path)))
        with self._faults():
            if not self._path.is_file():
                raise StoreError("there is no such file")
            self._db = open_to_read(self._path)

    def origins(self, containing: str) -> set[str]:
        query = "SELECT origin FROM (SELECT origin FROM copies UNION SELECT origin FROM outages)"
        with self._faults():
            rows = self._db.execute(f"{query} WHERE instr(origin, ?)", (containing,))
            return {str(origin) for (origin,) in rows}

    def unreachable(self) -> set[str]:
        with self._faults():
            return {str(origin) for (origin,) in self._db.execute("SELECT origin FROM outages")}

    def read(self, origins: Sequence[str]) -> Iterator[Found]:
        for origin in origins:
            with self._faults():
                db, now = self._db, self._now().age_time
                copy, previous = (copies.read(db, origin + end, now) for end in ("", PREVIOUS))
                outage = read_outage(db, origin, now)
            yield Found(copy, outage, False, previous)

    def pauses(self) -> dict[str, float]:
        query = "SELECT host, expires - :now FROM pauses WHERE expires > :now"
        with self._faults():
            return dict(self._db.execute(query, {"now": self._now().pace_time}))

    def delay(self, host: str) -> float | None:
        query = "SELECT delay FROM turns WHERE host = ? AND expires > ?"
        with self._faults():
            row = self._db.execute(query, (host, self._now().pace_time)).fetchone()
            return float(row[0]) if row else None

    def clear(self, host: str, origins: set[str]) -> None:
        with self._faults(), closing(open_file(self._path)) as db, db:
            db.execute(f"PRAGMA busy_timeout = {LEASE * 1000:.0f}")  # as long as a crawl waits
            db.execute("BEGIN IMMEDIATE")
            db.execute("DELETE FROM pauses WHERE host = ?", (host,))
            for table in ("copies", "outages"):
                db.executemany(f"DELETE FROM {table} WHERE origin = ?", zip(origins))

    def close(self) -> None:
        self._db.close()

    def _now(self) -> FileTime:
        return read_time(self._db, time.time, time.monotonic)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            raise StoreError(f"cannot use {self.name} ({error})") from None
        except FAULTS as error:
            raise StoreError(f"cannot use {self.name} ({describe(error)})") from None
