"""The state file's format and time, and how to open it. An unusable file is left as it is."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ..._core.text import printable
from ..protocol import StoreError

APPLICATION_ID = int.from_bytes(b"RbTx", "big")
VERSION = 2
# How long one statement waits for another process's lock. The client tries a locked batch again.
LOCK_WAIT = 0.1

_NOT_OURS = "it is not a state file of scrapy-robots-rfc"
_DROP_UNUSED_BODY = """BEGIN DELETE FROM bodies WHERE id = old.body
    AND NOT EXISTS (SELECT 1 FROM copies WHERE body = old.body); END"""
_SCHEMA = {
    "clock": """TABLE clock (id INTEGER PRIMARY KEY, wall REAL NOT NULL, steady REAL NOT NULL,
        pace_offset REAL NOT NULL, age_offset REAL NOT NULL)""",
    "bodies": """TABLE bodies (id INTEGER PRIMARY KEY, sha256 BLOB NOT NULL UNIQUE,
        zlib BLOB NOT NULL)""",
    "copies": """TABLE copies (address TEXT NOT NULL, agent TEXT NOT NULL,
        is_previous INTEGER NOT NULL, fetched REAL NOT NULL, max_age REAL, status INTEGER, url TEXT,
        body INTEGER, is_challenge INTEGER NOT NULL, UNIQUE (address, agent, is_previous))""",
    "copies_by_age": "INDEX copies_by_age ON copies (fetched)",
    "copies_by_body": "INDEX copies_by_body ON copies (body)",
    "copy_deleted": f"TRIGGER copy_deleted AFTER DELETE ON copies {_DROP_UNUSED_BODY}",
    "copy_replaced": f"TRIGGER copy_replaced AFTER UPDATE ON copies {_DROP_UNUSED_BODY}",
    "outages": """TABLE outages (address TEXT, agent TEXT, since REAL NOT NULL,
        until REAL NOT NULL, attempts INTEGER NOT NULL, problem TEXT NOT NULL,
        status INTEGER NOT NULL, expires REAL NOT NULL, PRIMARY KEY (address, agent))
        WITHOUT ROWID""",
    "claims": """TABLE claims (address TEXT, agent TEXT, worker TEXT NOT NULL,
        expires REAL NOT NULL, PRIMARY KEY (address, agent)) WITHOUT ROWID""",
    "turns": """TABLE turns (host TEXT PRIMARY KEY, last REAL NOT NULL, previous REAL NOT NULL,
        delay REAL NOT NULL, holder TEXT, line TEXT, expires REAL NOT NULL) WITHOUT ROWID""",
    "pauses": """TABLE pauses (id INTEGER PRIMARY KEY AUTOINCREMENT, host TEXT NOT NULL UNIQUE,
        worker TEXT NOT NULL, expires REAL NOT NULL)""",
}
# The tables that version 2 has changed, as read from a file of version 1. Their records belong to
# `ANY_AGENT`. Version 1 also kept failures such as a job's own DNS, which must make no other job
# wait.
_FROM_VERSION_1 = {
    "copies": """SELECT replace(origin, '#previous', '') AS address, '' AS agent,
        origin GLOB '*#previous' AS is_previous, fetched, max_age, status, url, body,
        0 AS is_challenge FROM main.copies""",
    "outages": """SELECT origin AS address, '' AS agent, since, until, attempts, problem,
        CAST(substr(problem, 6, 3) AS INTEGER) AS status, expires FROM main.outages
        WHERE problem GLOB 'HTTP [0-9][0-9][0-9]*'""",
    "claims": "SELECT origin AS address, '' AS agent, worker, expires FROM main.claims",
}

_CLOCK_NOISE = 0.001  # two clocks are never read at quite the same moment


class FileTime(NamedTuple):
    """The row of the `clock` table, which gives the file two times that survive a clock step.

    The wall clock can be set. The monotonic clock stops while the machine sleeps, and restarts at
    boot. Comparing both with their last readings shows a step, which is added to the offsets.
    """

    wall: float
    monotonic: float
    pace_offset: float = 0.0
    age_offset: float = 0.0

    @property
    def pace_time(self) -> float:
        """For delays, pauses and leases. It follows the slower clock, so none is cut short."""
        return self.wall + self.pace_offset

    @property
    def age_time(self) -> float:
        """For copies and outages. It follows the wall clock, but never goes back."""
        return self.wall + self.age_offset

    def advance(self, wall: float, monotonic: float) -> "FileTime":
        spans = wall - self.wall, monotonic - self.monotonic
        step = spans[0] - min((span for span in spans if span >= 0), default=0.0)
        if abs(step) < _CLOCK_NOISE:
            step = 0.0
        return FileTime(wall, monotonic, self.pace_offset - step, self.age_offset - min(step, 0.0))


def read_time(db: sqlite3.Connection, *clocks: Callable[[], float]) -> FileTime:
    """Return the file's time now, by a wall clock and a monotonic clock."""
    row = db.execute("SELECT wall, steady, pace_offset, age_offset FROM clock").fetchone()
    # Read after the row, the clocks cannot be earlier than those of the row's writer.
    readings = [clock() for clock in clocks]
    return FileTime(*row).advance(*readings) if row else FileTime(*readings)


def pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def open_file(path: Path) -> sqlite3.Connection:
    """Return a connection to a sound state file, which is made or migrated if need be."""
    _check_access(path)
    if path.exists() and path.stat().st_size:
        _check_header(path)
        _check_contents(path)
    db = _connect(path, "mode=rwc")
    try:
        if not _has_tables(db):
            with db:
                db.execute("BEGIN IMMEDIATE")
                if not _has_tables(db):  # another process may have come first
                    # Jobs may still use this index of a deleted file's log. It must not be ours.
                    Path(f"{path}-shm").unlink(missing_ok=True)
                    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                    db.execute(f"PRAGMA user_version = {VERSION}")
                    for definition in _SCHEMA.values():
                        db.execute(f"CREATE {definition}")
        _check_format(db)
        if pragma(db, "user_version") < VERSION:
            _migrate(db)
        # With a write-ahead log, readers do not wait for a writer, nor a commit for the disk.
        # It is switched on last, so that the id and version are in the file's own header.
        db.execute("PRAGMA journal_mode = WAL").fetchall()
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute(f"PRAGMA journal_size_limit = {8 * 2**20}").fetchall()
    except BaseException:
        db.close()
        raise
    return db


def _migrate(db: sqlite3.Connection) -> None:
    """Bring a file of version 1 up to date, in one transaction."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        if pragma(db, "user_version") == VERSION:  # another process has come first
            return
        for table, query in _FROM_VERSION_1.items():
            db.execute(f"CREATE TABLE old_{table} AS {query}")
            db.execute(f"DROP TABLE {table}")  # with its indexes and triggers, which do not fire
        kept = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        for name, definition in _SCHEMA.items():
            if name not in kept:
                db.execute(f"CREATE {definition}")
        for table in _FROM_VERSION_1:
            db.execute(f"INSERT OR IGNORE INTO {table} SELECT * FROM old_{table}")
            db.execute(f"DROP TABLE old_{table}")
        db.execute(f"PRAGMA user_version = {VERSION}")


def identity_of(path: Path) -> list[tuple[int, int] | None]:
    """Tell which files are at the path of a state file and of its log, if any."""
    identity: list[tuple[int, int] | None] = []
    for suffix in ("", "-wal", "-shm"):
        try:
            status = os.stat(f"{path}{suffix}")
        except FileNotFoundError:
            identity.append(None)
        else:
            identity.append((status.st_dev, status.st_ino))
    return identity


def open_to_read(path: Path) -> sqlite3.Connection:
    """Return a connection that leaves an existing state file as it is."""
    _check_header(path)
    db = _connect_to_read(path)
    try:
        if pragma(db, "user_version") < VERSION:
            for table, query in _FROM_VERSION_1.items():
                db.execute(f"CREATE TEMP VIEW {table} AS {query}")  # it hides the file's table
    except BaseException:
        db.close()
        raise
    return db


def _connect_to_read(path: Path) -> sqlite3.Connection:
    # On closing, a read-write connection would merge an existing log into the file, and a read-only
    # one would leave a new log behind.
    return _connect(path, "mode=ro" if os.path.exists(f"{path}-wal") else "mode=rw")


def _connect(path: Path, options: str) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?{options}"
    return sqlite3.connect(
        uri, timeout=LOCK_WAIT, isolation_level=None, check_same_thread=False, uri=True
    )


def _has_tables(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0])


def _check_access(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"its folder cannot be made: {error.strerror}") from None
    if path.exists() and not path.is_file():
        raise StoreError("it is not a regular file")
    # SQLite would silently open an unwritable file for reading, and leave -wal and -shm files.
    if path.exists() and not os.access(path, os.R_OK | os.W_OK):
        raise StoreError("it is not writable")
    if not os.access(path.parent, os.W_OK):
        raise StoreError("its folder is not writable")


def _check_format(db: sqlite3.Connection) -> None:
    version = pragma(db, "user_version")
    if pragma(db, "application_id") != APPLICATION_ID or version < 1:
        raise StoreError(_NOT_OURS)
    if version > VERSION:
        raise StoreError(f"its format {version} is newer than this release's {VERSION}")


def _check_header(path: Path) -> None:
    # An immutable connection takes no lock and replays no journal. A plain open() will not do:
    # closing it would drop the locks of every connection that this process has to the file.
    had_writer = _has_writer(path)
    with closing(_connect(path, "mode=ro&immutable=1")) as db:
        try:
            _check_format(db)
        except sqlite3.OperationalError:
            pass  # the next connection meets the same fault, and reports it
        except sqlite3.DatabaseError:
            # During a write the header may count pages that are not there yet. A writer keeps a
            # log or a journal, and then only `_check_contents` can tell.
            if not (had_writer or _has_writer(path)):
                raise StoreError(f"{_NOT_OURS}, or it is corrupt") from None


def _has_writer(path: Path) -> bool:
    return any(os.path.exists(f"{path}{suffix}") for suffix in ("-wal", "-journal"))


def _check_contents(path: Path) -> None:
    with closing(_connect_to_read(path)) as db:  # an unusable file must stay as it is
        try:
            names = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
            if not names:  # the process that was creating the file died
                return
            _check_format(db)
            (fault,) = db.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.OperationalError:
            raise
        except (sqlite3.DatabaseError, UnicodeError) as error:
            fault = str(error)
    if fault != "ok":
        raise StoreError(f"it is corrupt: {printable(fault.splitlines()[-1], 100)}")
    if missing := _SCHEMA.keys() - names:
        raise StoreError(f"it is corrupt: {min(missing)} is missing")
