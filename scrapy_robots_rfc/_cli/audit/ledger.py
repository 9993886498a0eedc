"""The events of all logs that could be read to their end, each of them once."""

import pickle
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

from ..audit_records import Record
from .events import Event, Judged

T = TypeVar("T")

_BATCH = 1000
_AGENTS_KEPT = 8  # of each run, since a crawl may use a new User-Agent for every request
# The fields that tell a record from the others of its run. The time is given to a millisecond.
_TELLING = ("type", "time", "url", "origin", "host", "verdict", "agent", "fetched_as")


class Ledger:
    """Keeps events on the disk, since the cost of a change is known only when all logs are read.

    Each event has its place, which is its number in the order of reading. The requests are the
    bulk, and are kept apart so that the rest can be read quickly.
    """

    def __init__(self, for_requests: IO[bytes], for_others: IO[bytes]) -> None:
        self.requests: _Spool[tuple[int, Judged]] = _Spool(for_requests)
        self.others: _Spool[tuple[int, Event]] = _Spool(for_others)
        self.agents: defaultdict[str, set[str]] = defaultdict(set)  # that requests name, by run
        self._place = 0
        self._marks: dict[str, array[int]] = {}  # by run: a hash of each record that counts
        # The rest is of the log that is being read, by run.
        self._kept: dict[str, int] = {}  # how many marks the earlier logs have left
        self._unmatched: dict[str, Counter[int]] = {}  # the marks that it has not yet repeated

    def is_new(self, record: Record) -> bool:
        """Note a record, and say whether it is the first time that we meet it.

        A log may be named beside a copy of itself, or of any part. Two records of one run may be
        alike, so each earlier record excuses only one repeat.
        """
        if "time" not in record:
            return True
        run = str(record.get("run"))
        if record["type"] == "run" or run not in self._unmatched:
            marks = self._marks.setdefault(run, array("q"))
            self._kept.setdefault(run, len(marks))
            self._unmatched[run] = Counter(marks)
        mark = hash(tuple(map(record.get, _TELLING)))
        if self._unmatched[run].get(mark):
            self._unmatched[run][mark] -= 1
            return False
        self._marks[run].append(mark)
        return True

    def add(self, event: Event) -> None:
        self._place += 1
        if not isinstance(event, Judged):
            self.others.add((self._place, event))
            return
        self.requests.add((self._place, event))
        if event.agent and len(self.agents[event.run]) < _AGENTS_KEPT:
            self.agents[event.run].add(event.agent)

    def keep_log(self) -> None:
        self.requests.keep()
        self.others.keep()
        self._kept.clear()
        self._unmatched.clear()

    def drop_log(self) -> None:
        """Forget what was added since the last log was kept."""
        self.requests.drop()
        self.others.drop()
        for run, count in self._kept.items():
            del self._marks[run][count:]
            if not count:
                self.agents.pop(run, None)
        self._kept.clear()
        self._unmatched.clear()


class _Spool(Generic[T]):
    """A list in a temporary file. It is read only after the last item is kept or dropped."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._end = 0  # of the items that are kept
        self._batch: list[T] = []

    def add(self, item: T) -> None:
        self._batch.append(item)
        if len(self._batch) == _BATCH:
            self._write_batch()

    def keep(self) -> None:
        self._write_batch()
        self._end = self._file.tell()

    def drop(self) -> None:
        self._batch.clear()
        self._file.seek(self._end)

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        while self._file.tell() < self._end:
            yield from pickle.load(self._file)

    def _write_batch(self) -> None:
        pickle.dump(self._batch, self._file)
        self._batch.clear()
