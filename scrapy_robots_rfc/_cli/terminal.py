"""Input and output of the subcommands."""

import codecs
import io
import sys
from collections.abc import Iterator

from .._rfc.display import printable
from .._rfc.lines import SIZE_LIMIT

LONGEST_LINE = 1024 * 1024


class InputError(Exception):
    """A mistake in usage or input: one line on stderr, and exit status 2."""


def say(text: str) -> None:
    print(printable(text))


def complain(text: str) -> None:
    sys.stdout.flush()
    print(f"scrapy robots: {printable(text, 1000)}", file=sys.stderr)


def open_file(path: str) -> io.BufferedReader:
    try:
        return open(path, "rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_robots(path: str) -> bytes:
    with open_file(path) as file:
        return file.read(SIZE_LIMIT + 1)


def batches_of_lines(path: str) -> Iterator[list[tuple[int, str]]]:
    """Yield numbered lines as they arrive, so that a pipe gets its answers as it goes."""
    utf8 = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
    number, rest = 1, ""
    with open(sys.stdin.fileno(), "rb", closefd=False) if path == "-" else open_file(path) as file:
        while chunk := file.read1(64 * 1024):
            if b"\0" in chunk:
                raise InputError(f"{path} is not UTF-8 text; save it as UTF-8, not UTF-16")
            *whole, rest = (rest + decoder.decode(chunk)).split("\n")
            yield list(enumerate(whole, number))
            number += len(whole)
            if len(rest) > LONGEST_LINE:
                raise InputError(f"{path}: line {number} is longer than 1 MiB")
        yield [(number, rest + decoder.decode(b"", final=True))]
