"""The inputs of `recheck`, which `--keep` has to read a second time."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile

from ..inputs import STDIN, name_of, open_file, unpacked
from ..reading.files import UrlFile
from ..reading.records import OnBadRow, UrlRecord


class Dataset:
    """One input, which can be read more than once."""

    def __init__(self, path: str, field: str, is_kept: bool) -> None:
        self.name = name_of(path)
        self._path = path
        self._field = field
        self._is_kept = is_kept
        self._copy = None  # of a pipe, which could be read only once
        with open_file(path) as file:
            self.stat = os.fstat(file.fileno())
            if path == STDIN or not file.seekable():
                self._copy = TemporaryFile()  # noqa: SIM115
                shutil.copyfileobj(file, self._copy)
        with self.opened() as opened:
            self.layout = opened.layout
            self.is_empty = opened.is_empty

    @contextmanager
    def opened(self) -> Iterator[UrlFile]:
        with unpacked(self._open(), self.name) as file:
            yield UrlFile(file, self.name, self._field, self._is_kept)

    def records(self, on_bad_row: OnBadRow = lambda line, why: None) -> Iterator[UrlRecord]:
        """Raise `InputError` if the file cannot be read to its end."""
        with self.opened() as file:
            yield from file.records(on_bad_row)

    def _open(self) -> io.BufferedReader:
        if self._copy is None:
            return open_file(self._path)
        self._copy.flush()
        os.lseek(self._copy.fileno(), 0, os.SEEK_SET)
        return open(self._copy.fileno(), "rb", closefd=False)
