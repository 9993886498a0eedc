"""Opening what the subcommands read: files, standard input and gzip."""

import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import cast

from .._rfc.lines import SIZE_LIMIT
from .targets import is_url
from .terminal import InputError

STDIN = "-"

_SITE = re.compile(r"www\.|[\w-]+(?:\.[\w-]+)+(?::\d+)?/")


def name_of(path: str) -> str:
    return "standard input" if path == STDIN else path


def stdin_once(paths: Iterable[str | None]) -> None:
    if list(paths).count(STDIN) > 1:
        raise InputError("standard input can be read only once")


def open_file(path: str) -> io.BufferedReader:
    try:
        return open(0 if path == STDIN else path, "rb", closefd=path != STDIN)
    except OSError as error:
        if is_url(path):
            raise InputError(f"{path} is a URL, and a file is needed here") from None
        hint = "; a URL needs its https:// here" if _SITE.match(path) else ""
        raise InputError(f"cannot read {name_of(path)}: {error.strerror}{hint}") from None


@contextmanager
def unpacked(file: io.BufferedReader, name: str) -> Iterator[io.BufferedReader]:
    """Undo gzip, if the content is in it. Standard input and downloads have no suffix to go by."""
    with file:
        try:
            packed = file.peek(1).startswith(b"\x1f")  # a pipe may not have a second byte yet
            yield cast(io.BufferedReader, gzip.GzipFile(fileobj=file)) if packed else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{name} is a damaged gzip file ({error})") from None


def read_robots(path: str) -> bytes:
    with unpacked(open_file(path), name_of(path)) as file:
        return file.read(SIZE_LIMIT + 1)
