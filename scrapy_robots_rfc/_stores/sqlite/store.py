"""The `Store` protocol over the state file. A batch is one transaction."""

import json
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._core.copies import lifetime
from ..._core.text import describe, printable
from ..protocol import (
    ANY_AGENT,
    KEEP_COPY,
    KEEP_OUTAGE,
    LEASE,
    LONGEST_PAUSE,
    NEARLY_DUE,
    Found,
    Key,
    Pause,
    Reply,
    StoredCopy,
    StoredOutage,
    StoreError,
    StoreLocked,
)
from . import copies
from .file import FileTime, identity_of, open_file, read_time
from .turns import SharedTurn, is_dead, new_worker

logger = logging.getLogger("scrapy_robots_rfc")

# SQLite does not enforce a column's type, so a damaged row can also raise Python's own errors.
FAULTS = (sqlite3.Error, OSError, OverflowError, TypeError, ValueError)
_SQLITE_BUSY = 5  # the low byte of each code for another connection's lock
_SWEEP_EVERY = 60.0
_COPIES_PER_SWEEP = 1000  # keeps the lock short when a whole file has expired


def read_records(db: sqlite3.Connection, key: Key, now: float) -> Found:
    # An outage for any agent has ended for an agent that has since got a copy of its own.
    row = db.execute(
        "SELECT :now - since, until - :now, attempts, problem, status FROM outages"
        " WHERE address = :address AND expires > :now AND (agent = :agent OR agent = :any AND NOT"
        " EXISTS (SELECT 1 FROM copies WHERE address = :address AND agent = :agent))"
        " ORDER BY agent DESC",
        {"now": now, "any": ANY_AGENT, **key._asdict()},
    ).fetchone()
    return Found(
        copies.read(db, key, now),
        StoredOutage(*row) if row else None,
        claimed=False,
        previous=copies.read(db, key, now, is_previous=True),
    )


def _may_be_a_lock(error: BaseException) -> bool:
    """Python 3.10 gives no code. A full disk is then tried again too, and so reported later."""
    code: int = getattr(error, "sqlite_errorcode", _SQLITE_BUSY)
    return isinstance(error, sqlite3.OperationalError) and code & 0xFF == _SQLITE_BUSY


class SqliteStore:
    """Owns one worker's connection to the state file, and the transaction of its batch."""

    kind = copies.SOURCE

    def __init__(
        self,
        path: str | os.PathLike[str],
        longest_delay: float,
        wall_clock: Callable[[], float] = time.time,
        monotonic_clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.name = f"the state file {printable(os.fspath(path))}"
        self._connection: sqlite3.Connection | None = None
        self._identity: object = None  # of the files that the connection has open
        self._worker = new_worker()
        self._longest_delay = longest_delay
        self._clocks = wall_clock, monotonic_clock
        self._batch_time: FileTime | None = None  # set while a batch has the write lock
        self._last_pause = 0  # the id of the newest pause that we have read
        self._to_bring_along: tuple[float, list[Any], list[Any]] | None = None
        self._next_sweep = float("-inf")
        try:
            self._path = Path(os.path.realpath(os.path.expanduser(path)))
            with suppress(StoreLocked):  # the crawl starts, and its first batch waits for the lock
                self.probe()
        except (StoreError, ValueError) as error:
            self.close()
            message = f"ROBOTSTXT_RFC_STATE_FILE: cannot use {self.name} ({error})"
            raise StoreError(message) from None

    def probe(self) -> None:
        self.close()
        self._last_pause = 0  # the path may lead to another file by now
        with self.batch():
            self._begin()

    def close(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
            self._connection = None

    @property
    def _db(self) -> sqlite3.Connection:
        if not self._connection:
            self._connection = open_file(self._path)
            self._connection.execute("SELECT 1 FROM clock").fetchall()  # which opens the log
            self._identity = identity_of(self._path)
        return self._connection

    def _follow_path(self) -> None:
        """Move to the file that is now at the path, since new jobs will look for us there.

        The turns and pauses come along, so that no delay is broken by the move.
        """
        if not self._connection or identity_of(self._path) == self._identity:
            return
        logger.warning("Opening %s again, since it was deleted or replaced.", self.name)
        then = read_time(self._db, *self._clocks).pace_time
        turns = self._db.execute("SELECT * FROM turns WHERE expires > ?", (then,)).fetchall()
        pauses = self._db.execute("SELECT host, worker, expires FROM pauses").fetchall()
        self._to_bring_along = then, turns, pauses
        self.close()
        self._last_pause = 0

    def _bring_along(self, then: float, turns: list[Any], pauses: list[Any]) -> None:
        """Write the rows of a deleted file, unless another job has been quicker."""
        shift = self._begin().pace_time - then  # each file has a time of its own
        for host, last, before, delay, holder, _, expires in turns:
            turn = host, last + shift, before + shift, delay, holder, expires + shift
            self._db.execute("INSERT OR IGNORE INTO turns VALUES (?, ?, ?, ?, ?, NULL, ?)", turn)
        for host, worker, expires in pauses:
            self._db.execute(
                "INSERT OR IGNORE INTO pauses (host, worker, expires) VALUES (?, ?, ?)",
                (host, worker, expires + shift),
            )

    @contextmanager
    def batch(self) -> Iterator[None]:
        last_pause = self._last_pause
        try:
            self._follow_path()
            last_pause = self._last_pause
            with self._db:  # commits, or rolls back
                if self._to_bring_along:
                    self._bring_along(*self._to_bring_along)
                yield
            self._to_bring_along = None
        except BaseException as error:
            self._last_pause = last_pause  # the pauses that this batch read reached nobody
            if isinstance(error, FAULTS):
                kind = StoreLocked if _may_be_a_lock(error) else StoreError
                raise kind(describe(error)) from None
            raise
        finally:
            self._batch_time = None

    def _begin(self) -> FileTime:
        """Take the write lock for the rest of the batch, and return the batch's time."""
        if self._batch_time is None:
            self._db.execute("BEGIN IMMEDIATE")
            self._batch_time = read_time(self._db, *self._clocks)
            self._db.execute("REPLACE INTO clock VALUES (1, ?, ?, ?, ?)", self._batch_time)
            if self._batch_time.pace_time >= self._next_sweep:
                self._sweep(self._batch_time)
        return self._batch_time

    def _sweep(self, now: FileTime) -> None:
        """Free the space of expired rows. Every read already ignores them."""
        for table in ("claims", "turns", "pauses"):
            self._db.execute(f"DELETE FROM {table} WHERE expires <= ?", (now.pace_time,))
        self._db.execute("DELETE FROM outages WHERE expires <= ?", (now.age_time,))
        deleted = copies.delete_oldest(self._db, _COPIES_PER_SWEEP, now.age_time - KEEP_COPY)
        self._next_sweep = now.pace_time + (_SWEEP_EVERY if deleted < _COPIES_PER_SWEEP else 1)

    def look_up(self, key: Key, ttl: float) -> Reply[Found]:
        records = read_records(self._db, key, self._begin().age_time)
        copy = records.copy
        outage = records.outage
        fresh = copy and copy.age < lifetime(ttl, copy.answer.max_age)
        waiting = outage and outage.retry_in > NEARLY_DUE
        found = records._replace(claimed=not fresh and not waiting and self._claim(key))
        return lambda: found

    def _claim(self, key: Key) -> bool:
        now = self._begin().pace_time
        row = self._db.execute(
            "SELECT worker FROM claims WHERE address = ? AND agent = ? AND expires > ?", (*key, now)
        ).fetchone()
        if row and row[0] != self._worker and not is_dead(row[0]):
            return False
        claim = *key, self._worker, now + LEASE
        self._db.execute("REPLACE INTO claims VALUES (?, ?, ?, ?)", claim)
        return True

    def save_copy(self, key: Key, copy: StoredCopy) -> None:
        copies.write(self._db, key, copy, self._begin().age_time)
        self._db.execute("DELETE FROM outages WHERE address = ? AND agent = ?", key)
        copies.evict(self._db)

    def save_previous(self, key: Key, copy: StoredCopy) -> None:
        copies.write(self._db, key, copy, self._begin().age_time, is_previous=True)
        copies.evict(self._db)

    def save_outage(self, key: Key, outage: StoredOutage) -> None:
        now = self._begin().age_time
        since = now - outage.age
        until = now + outage.retry_in
        problem = printable(outage.problem, 300)
        expires = max(until, now) + KEEP_OUTAGE
        self._db.execute(
            "REPLACE INTO outages VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (*key, since, until, outage.attempts, problem, outage.status, expires),
        )

    def renew_claim(self, key: Key) -> Reply[bool]:
        now = self._begin().pace_time
        renewed = self._db.execute(
            "UPDATE claims SET expires = ?"
            " WHERE address = ? AND agent = ? AND worker = ? AND expires > ?",
            (now + LEASE, *key, self._worker, now),
        ).rowcount
        return lambda: bool(renewed)

    def release_claim(self, key: Key) -> None:
        self._begin()
        claim = *key, self._worker
        self._db.execute("DELETE FROM claims WHERE (address, agent, worker) = (?, ?, ?)", claim)

    def take_turn(
        self, host: str, delay: float, grace: float, longest_pause: float = LONGEST_PAUSE
    ) -> Reply[float]:
        with self._turn(host) as (turn, now):
            pause = self._pause_left(host, now)
            pause = pause if pause <= longest_pause else 0
            wait = turn.take(self._worker, now, delay, grace, pause)
        return lambda: wait

    def renew_turn(self, host: str) -> Reply[bool]:
        with self._turn(host) as (turn, now):
            if turn.holder == self._worker:
                turn.last = now + LEASE
        return lambda: turn.holder == self._worker

    def give_back_turn(self, host: str, delay: float, used: bool) -> None:
        with self._turn(host) as (turn, now):
            turn.give_back(self._worker, now, delay, used)

    def leave_line(self, host: str) -> None:
        with self._turn(host) as (turn, _):
            turn.line.pop(self._worker, None)

    @contextmanager
    def _turn(self, host: str) -> Iterator[tuple[SharedTurn, float]]:
        """Yield a host's turn and the time, and store the turn again if the caller changed it."""
        now = self._begin().pace_time
        row = self._db.execute(
            "SELECT last, previous, delay, holder, line FROM turns WHERE host = ? AND expires > ?",
            (host, now),
        ).fetchone()
        turn = SharedTurn(*row[:4]) if row else SharedTurn()
        if row and row[4]:
            with suppress(TypeError, ValueError):  # a damaged line loses only the workers' order
                turn.line = {str(worker): float(end) for worker, end in json.loads(row[4])}
        turn.drop_absent_workers(now)
        unchanged = replace(turn, line=dict(turn.line))
        yield turn, now
        if turn != unchanged:
            line = json.dumps([*turn.line.items()]) if turn.line else None
            # The row is kept for the longest delay, since another worker may ask with that one.
            keep = max(self._longest_delay, turn.delay) + 1
            expires = max(now, turn.last, *turn.line.values()) + keep
            self._db.execute(
                "REPLACE INTO turns VALUES (?, ?, ?, ?, ?, ?, ?)",
                (host, turn.last, turn.before, turn.delay, turn.holder, line, expires),
            )

    def _pause_left(self, host: str, now: float) -> float:
        row = self._db.execute("SELECT expires FROM pauses WHERE host = ?", (host,)).fetchone()
        return max(float(row[0]) - now, 0.0) if row else 0.0

    def announce_pause(self, host: str, seconds: float) -> None:
        now = self._begin().pace_time
        seconds = min(seconds, LONGEST_PAUSE)
        if seconds > self._pause_left(host, now):
            self._db.execute(
                "REPLACE INTO pauses (host, worker, expires) VALUES (?, ?, ?)",
                (host, self._worker, now + seconds),
            )

    def new_pauses(self) -> Reply[list[Pause]]:
        rows = self._db.execute(
            "SELECT id, host, worker, expires FROM pauses WHERE id > ? ORDER BY id",
            (self._last_pause,),
        ).fetchall()
        if not rows:
            return list
        self._last_pause = rows[-1][0]
        now = (self._batch_time or read_time(self._db, *self._clocks)).pace_time
        pauses = [
            Pause(host, expires - now)
            for _, host, worker, expires in rows
            if worker != self._worker and expires > now
        ]
        return lambda: pauses
