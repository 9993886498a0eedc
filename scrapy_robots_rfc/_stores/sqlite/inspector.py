"""The `Inspector` protocol over the state file."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ..._core.text import describe, printable
from ..protocol import LEASE, Found, Key, StoreError
from .file import FileTime, open_file, open_to_read, read_time
from .store import FAULTS, read_records


class SqliteInspector:
    """Owns a reading connection to a state file, which has to exist."""

    def __init__(self, path: str) -> None:
        self.name = f"the state file {printable(path)}"
        self._path = Path(os.path.realpath(os.path.expanduser(path)))
        with self._faults():
            if not self._path.is_file():
                raise StoreError("there is no such file")
            self._db = open_to_read(self._path)

    def keys_with(self, text: str) -> set[Key]:
        return self._keys("copies WHERE instr(address, ?)", text) | self._keys(
            "outages WHERE instr(address, ?)", text
        )

    def unreachable(self) -> set[Key]:
        return self._keys("outages")

    def changed(self) -> set[Key]:
        return self._keys("copies WHERE is_previous")

    def read(self, keys: Sequence[Key]) -> Iterator[Found]:
        for key in keys:
            with self._faults():
                found = read_records(self._db, key, self._now().age_time)
            yield found

    def pauses(self) -> dict[str, float]:
        query = "SELECT host, expires - :now FROM pauses WHERE expires > :now"
        with self._faults():
            return dict(self._db.execute(query, {"now": self._now().pace_time}))

    def delay(self, host: str) -> float | None:
        query = "SELECT delay FROM turns WHERE host = ? AND expires > ?"
        with self._faults():
            row = self._db.execute(query, (host, self._now().pace_time)).fetchone()
            return float(row[0]) if row else None

    def clear(self, host: str, keys: set[Key]) -> None:
        with self._faults(), closing(open_file(self._path)) as db, db:
            db.execute(f"PRAGMA busy_timeout = {LEASE * 1000:.0f}")  # as long as a crawl waits
            db.execute("BEGIN IMMEDIATE")
            db.execute("DELETE FROM pauses WHERE host = ?", (host,))
            for table in ("copies", "outages"):
                db.executemany(f"DELETE FROM {table} WHERE address = ? AND agent = ?", keys)

    def close(self) -> None:
        self._db.close()

    def _keys(self, rows: str, *values: str) -> set[Key]:
        with self._faults():
            found = self._db.execute(f"SELECT address, agent FROM {rows}", values)
            return {Key(str(address), str(agent)) for address, agent in found}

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
