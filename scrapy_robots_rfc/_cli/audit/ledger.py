"""The events of all logs that could be read to their end, each of them once."""

import pickle
from collections import Counter
from collections.abc import Iterator
from typing import IO

from ..audit_records import Record
from .events import Event

_BATCH = 1000

# A run's records in one log, from its `run` record or from the start of a rotated part. They are
# known by the hash of the first, which holds the run's id and a time.
_Stretch = int


class Ledger:
    """Keeps events on the disk, since the cost of a change is known only when all logs are read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._end = 0  # of the logs that are whole
        self._counted: Counter[_Stretch] = Counter()  # how many records those logs have of each
        # The rest is of the log that is being read.
        self._batch: list[Event] = []
        self._stretches: dict[str, _Stretch] = {}  # by run
        self._places: Counter[_Stretch] = Counter()
        self._furthest: Counter[_Stretch] = Counter()

    def is_new(self, record: Record) -> bool:
        """Note a record, and say whether it is the first time that we meet it.

        A log may be named twice, or beside an earlier copy of itself. A run only appends, so such a
        copy repeats the run's first records.
        """
        if "time" not in record:
            return True
        run = str(record.get("run"))
        if record["type"] == "run" or run not in self._stretches:
            self._stretches[run] = hash(repr(sorted(record.items())))
            self._places[self._stretches[run]] = 0
        stretch = self._stretches[run]
        self._places[stretch] += 1
        if self._places[stretch] <= max(self._counted[stretch], self._furthest[stretch]):
            return False
        self._furthest[stretch] = self._places[stretch]
        return True

    def add(self, event: Event) -> None:
        self._batch.append(event)
        if len(self._batch) == _BATCH:
            self._write_batch()

    def keep_log(self) -> None:
        self._write_batch()
        self._end = self._file.tell()
        for stretch, place in self._furthest.items():
            self._counted[stretch] = place
        self.drop_log()

    def drop_log(self) -> None:
        """Forget what was added since the last log was kept."""
        self._file.seek(self._end)
        for state in self._batch, self._stretches, self._places, self._furthest:
            state.clear()

    def __iter__(self) -> Iterator[Event]:
        self._file.seek(0)
        while self._file.tell() < self._end:
            yield from pickle.load(self._file)

    def _write_batch(self) -> None:
        pickle.dump(self._batch, self._file)
        self._batch.clear()
