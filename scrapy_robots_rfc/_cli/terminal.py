"""What the subcommands print."""

import json
import sys
import time
from collections.abc import Iterator, Sequence

from .._core.text import printable, without_logins

_REDRAW_EVERY = 0.2
_LOG_EVERY = 30.0

_Cells = Sequence[object]


class InputError(Exception):
    """A mistake in usage or input: one line on stderr, and exit status 2."""


def say(text: str) -> None:
    progress.erase()
    print(printable(text))


def say_json(record: object) -> None:
    progress.erase()
    print(json.dumps(record))


def complain(text: str) -> None:
    """Print an error or a remark on stderr, so that scripts can read the results on stdout."""
    progress.erase()
    sys.stdout.flush()  # keeps the order where both streams go to one place
    print(f"scrapy robots: {printable(without_logins(text), 1000)}", file=sys.stderr)


def table(rows: Sequence[_Cells], align: str, head: _Cells = ()) -> Iterator[str]:
    """Yield any rows in columns. `align` has "<" or ">" for each column but the last."""
    if rows and head:
        rows = [head, *rows]
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        padded = (f"{cell!s:{align[at]}{widths[at]}}" for at, cell in enumerate(cells))
        yield "  ".join([*padded, str(last)])


class _ProgressLine:
    """The line on stderr that says how far a command is. Any other output erases it first."""

    def __init__(self) -> None:
        self._width = 0  # of the text that is on the terminal now
        self._due: float | None = None  # when to show the next text

    def show(self, text: str) -> None:
        """Redraw the line on a terminal. A log file gets a new line after each long silence."""
        now = time.monotonic()
        if self._due is None:
            self._due = now if sys.stderr.isatty() else now + _LOG_EVERY
        if now < self._due:
            return
        if sys.stderr.isatty():
            self._draw(text)
            self._due = now + _REDRAW_EVERY
        else:
            complain(text)

    def erase(self) -> None:
        self._due = None
        if self._width:
            self._draw("")

    def _draw(self, text: str) -> None:
        print(f"\r{text.ljust(self._width)}\r", end="", file=sys.stderr, flush=True)
        self._width = len(text)


progress = _ProgressLine()
