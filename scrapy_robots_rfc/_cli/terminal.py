"""Input and output of the subcommands."""

import io
import os
import sys
from collections.abc import Iterator
from select import select

from .._rfc.display import printable, without_logins
from .._rfc.lines import SIZE_LIMIT

_LONGEST_LINE = 1024 * 1024
_BATCH = 1000  # the origins in a batch are fetched side by side


class InputError(Exception):
    """A mistake in usage or input: one line on stderr, and exit status 2."""


def say(text: str) -> None:
    print(printable(text))


def complain(text: str) -> None:
    print(f"scrapy robots: {printable(without_logins(text), 1000)}", file=sys.stderr)


def open_file(path: str | int) -> io.BufferedReader:
    try:
        return open(path, "rb")
    except OSError as error:
        raise InputError(
            f"cannot read {'standard input' if path == 0 else path}: {error.strerror}"
        ) from None


def read_robots(path: str) -> bytes:
    with open_file(path) as file:
        return file.read(SIZE_LIMIT + 1)


def batches_of_lines(path: str) -> Iterator[list[tuple[int, str]]]:
    """Yield numbered lines in batches that end early if a pipe has no more for now."""
    binary = open_file(0 if path == "-" else path)
    with io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape") as file:
        batch = []
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE:
                raise InputError(f"{path}: line {number} is longer than 1 MiB")
            batch.append((number, line))
            if len(batch) == _BATCH or not _has_more(file):
                yield batch
                batch = []
        yield batch


def _has_more(file: io.TextIOWrapper) -> bool:
    return file.seekable() or (os.name == "posix" and bool(select([file], [], [], 0)[0]))
