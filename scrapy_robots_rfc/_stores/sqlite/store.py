"""The store for processes on one machine: a SQLite file."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..._core.lifetime import lifetime
from ..._core.text import describe, printable
from ..protocol import (
    KEEP_COPY,
    KEEP_OUTAGE,
    LEASE,
    LONGEST_PAUSE,
    NEARLY_DUE,
    Found,
    Pause,
    Reply,
    StoredCopy,
    StoredOutage,
    StoreError,
)
from . import copies
from .file import Reading, open_file, prepare
from .turns import SharedTurn, is_dead, new_worker

Clock = Callable[[], float]

# SQLite does not enforce a column's type, so damage can also show as one of the last three.
_FAULTS = (sqlite3.Error, OSError, OverflowError, TypeError, ValueError)
_SWEEP_EVERY = 60.0
_COPIES_PER_SWEEP = 1000  # keeps the lock short when a whole file has expired


class SqliteStore:
    """Owns one worker's connection to the state file, and the transaction of its batch."""

    kind = copies.SOURCE
    _path: Path | None = None  # if the connection is ours to open and close

    def __init__(
        self,
        path: str | os.PathLike[str],
        longest_delay: float,
        clock: Clock = time.time,
        steady_clock: Clock | None = None,
    ) -> None:
        """`steady_clock` shows up the steps of `clock`. For real time, it is the monotonic one."""
        self._set_up(longest_delay, clock, steady_clock)
        self.name = f"the state file {printable(os.fspath(path))}"
        try:
            self._path = Path(os.path.realpath(os.path.expanduser(path)))
            self.probe()
        except (StoreError, ValueError) as error:
            message = f"ROBOTSTXT_RFC_STATE_FILE: cannot use {self.name} ({error})"
            raise StoreError(message) from None

    @classmethod
    def over(
        cls, connection: sqlite3.Connection, longest_delay: float, clock: Clock
    ) -> SqliteStore:
        """Return a worker on a connection that stays the caller's, and that others may share."""
        store = cls.__new__(cls)
        store._set_up(longest_delay, clock, None)
        store.name, store._connection = "the state file", connection
        prepare(connection)
        return store

    def _set_up(self, longest_delay: float, clock: Clock, steady_clock: Clock | None) -> None:
        self._connection: sqlite3.Connection | None = None
        self._worker = new_worker()
        self._longest_delay = longest_delay
        self._clock = clock
        self._steady_clock = steady_clock or (time.monotonic if clock is time.time else clock)
        self._began: Reading | None = None  # while a batch has the write lock
        self._last_pause = 0  # the id of the newest that we have read
        self._next_sweep = float("-inf")

    def probe(self) -> None:
        try:
            if self._path:
                self.close()
                self._connection = open_file(self._path)
                self._last_pause = 0  # it may be another file by now
            with self.batch():
                self._begin()
        except _FAULTS as error:
            raise StoreError(describe(error)) from None
        except StoreError:
            self.close()
            raise

    def close(self) -> None:
        if self._path and self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
            self._connection = None

    @property
    def _db(self) -> sqlite3.Connection:
        if self._connection is None:
            raise StoreError("the file is closed")
        return self._connection

    @contextmanager
    def batch(self) -> Iterator[None]:
        last_pause = self._last_pause
        try:
            with self._db:  # commits, or rolls back
                yield
        except BaseException as error:
            self._last_pause = last_pause
            if isinstance(error, _FAULTS):
                raise StoreError(describe(error)) from None
            raise
        finally:
            self._began = None

    def _begin(self) -> Reading:
        """Take the write lock for the rest of the batch, and return the batch's time."""
        if self._began is None:
            self._db.execute("BEGIN IMMEDIATE")
            self._began = self._read_clock()
            self._db.execute("REPLACE INTO clock VALUES (1, ?, ?, ?, ?)", self._began)
            if self._began.pace_time >= self._next_sweep:
                self._sweep(self._began)
        return self._began

    def _read_clock(self) -> Reading:
        row = self._db.execute("SELECT wall, steady, pace_offset, age_offset FROM clock").fetchone()
        clocks = self._clock(), self._steady_clock()  # after the row, so never before its writer's
        return Reading(*row).advance(*clocks) if row else Reading(*clocks)

    def _sweep(self, now: Reading) -> None:
        """Free the space of expired rows. Reads already pass over them."""
        for table in ("claims", "turns", "pauses"):
            self._db.execute(f"DELETE FROM {table} WHERE expires <= ?", (now.pace_time,))
        self._db.execute("DELETE FROM outages WHERE expires <= ?", (now.age_time,))
        deleted = copies.delete_oldest(self._db, _COPIES_PER_SWEEP, now.age_time - KEEP_COPY)
        self._next_sweep = now.pace_time + (_SWEEP_EVERY if deleted < _COPIES_PER_SWEEP else 1)

    def look_up(self, origin: str, ttl: float) -> Reply[Found]:
        now = self._begin().age_time
        copy, outage = copies.read(self._db, origin, now), self._read_outage(origin, now)
        fresh = copy and copy.age < lifetime(ttl, copy.answer.max_age)
        resting = outage and outage.retry_in > NEARLY_DUE
        found = Found(copy, outage, not fresh and not resting and self._claim(origin))
        return lambda: found

    def _read_outage(self, origin: str, now: float) -> StoredOutage | None:
        row = self._db.execute(
            "SELECT ?1 - since, until - ?1, attempts, problem, absent FROM outages"
            " WHERE origin = ?2 AND expires > ?1",
            (now, origin),
        ).fetchone()
        return StoredOutage(row[0], row[1], row[2], row[3], bool(row[4])) if row else None

    def _claim(self, origin: str) -> bool:
        now = self._begin().pace_time
        row = self._db.execute(
            "SELECT worker FROM claims WHERE origin = ? AND expires > ?", (origin, now)
        ).fetchone()
        if row and row[0] != self._worker and not is_dead(row[0]):
            return False
        claim = origin, self._worker, now + LEASE
        self._db.execute("REPLACE INTO claims VALUES (?, ?, ?)", claim)
        return True

    def save_copy(self, origin: str, copy: StoredCopy) -> None:
        copies.write(self._db, origin, copy, self._begin().age_time)
        self._db.execute("DELETE FROM outages WHERE origin = ?", (origin,))
        copies.evict(self._db)

    def save_outage(self, origin: str, outage: StoredOutage) -> None:
        now = self._begin().age_time
        since, until = now - outage.age, now + outage.retry_in
        problem, expires = printable(outage.problem, 300), max(until, now) + KEEP_OUTAGE
        self._db.execute(
            "REPLACE INTO outages VALUES (?, ?, ?, ?, ?, ?, ?)",
            (origin, since, until, outage.attempts, problem, outage.absent, expires),
        )

    def renew_claim(self, origin: str) -> Reply[bool]:
        now = self._begin().pace_time
        renewed = self._db.execute(
            "UPDATE claims SET expires = ? WHERE origin = ? AND worker = ? AND expires > ?",
            (now + LEASE, origin, self._worker, now),
        ).rowcount
        return lambda: bool(renewed)

    def release_claim(self, origin: str) -> None:
        self._begin()
        claim = origin, self._worker
        self._db.execute("DELETE FROM claims WHERE origin = ? AND worker = ?", claim)

    def take_turn(
        self, host: str, delay: float, grace: float, longest_pause: float = LONGEST_PAUSE
    ) -> Reply[float]:
        now = self._begin().pace_time
        turn = self._read_turn(host, now)
        pause = self._pause_left(host, now)
        wait = turn.take(self._worker, now, delay, grace, pause if pause <= longest_pause else 0)
        self._write_turn(host, turn, now)
        return lambda: wait

    def renew_turn(self, host: str) -> Reply[bool]:
        now = self._begin().pace_time
        turn = self._read_turn(host, now)
        if renewed := turn.renew(self._worker, now):
            self._write_turn(host, turn, now)
        return lambda: renewed

    def give_back_turn(self, host: str, delay: float, used: bool) -> None:
        now = self._begin().pace_time
        turn = self._read_turn(host, now)
        turn.give_back(self._worker, now, delay, used)
        self._write_turn(host, turn, now)

    def leave_line(self, host: str) -> None:
        now = self._begin().pace_time
        turn = self._read_turn(host, now)
        if turn.line.pop(self._worker, None) is not None:
            self._write_turn(host, turn, now)

    def _read_turn(self, host: str, now: float) -> SharedTurn:
        row = self._db.execute(
            "SELECT last, previous, delay, holder, line FROM turns WHERE host = ? AND expires > ?",
            (host, now),
        ).fetchone()
        if not row:
            return SharedTurn()
        turn = SharedTurn(*row[:4])
        if row[4]:
            with suppress(TypeError, ValueError):  # a damaged line costs only its order
                turn.line = {str(who): float(end) for who, end in json.loads(row[4])}
        turn.drop_absent(now, is_dead)
        return turn

    def _write_turn(self, host: str, turn: SharedTurn, now: float) -> None:
        line = json.dumps([*turn.line.items()]) if turn.line else None
        # Another worker may ask with a longer delay than any seen so far.
        expires = max(now, turn.last, *turn.line.values()) + max(self._longest_delay, turn.delay)
        self._db.execute(
            "REPLACE INTO turns VALUES (?, ?, ?, ?, ?, ?, ?)",
            (host, turn.last, turn.before, turn.delay, turn.holder, line, expires + 1),
        )

    def _pause_left(self, host: str, now: float) -> float:
        row = self._db.execute("SELECT expires FROM pauses WHERE host = ?", (host,)).fetchone()
        return max(float(row[0]) - now, 0.0) if row else 0.0

    def announce_pause(self, host: str, seconds: float) -> None:
        now, seconds = self._begin().pace_time, min(seconds, LONGEST_PAUSE)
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
        now = (self._began or self._read_clock()).pace_time
        pauses = [
            Pause(host, expires - now)
            for _, host, worker, expires in rows
            if worker != self._worker and expires > now
        ]
        return lambda: pauses
