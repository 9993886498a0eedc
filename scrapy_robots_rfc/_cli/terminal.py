"""What the subcommands print."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._core.text import printable, without_logins

_FEWEST_SHOWN = 5  # work with fewer steps ends before anyone could read a progress count


class InputError(Exception):
    """A mistake in usage or input: one line on stderr, and exit status 2."""


def say(text: str) -> None:
    print(printable(text))


def say_json(record: object) -> None:
    print(json.dumps(record))


def complain(text: str) -> None:
    """Print an error or a remark on stderr, so that scripts can read the results on stdout."""
    sys.stdout.flush()  # keeps the order where both streams go to one place
    print(f"scrapy robots: {printable(without_logins(text), 1000)}", file=sys.stderr)


@contextmanager
def progress(what: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Show a count on a terminal, and erase it afterwards. Yield a function that adds one."""
    shown = total >= _FEWEST_SHOWN and sys.stderr.isatty()

    def draw(text: str) -> None:
        if shown:
            print(f"\r{text}\r", end="", file=sys.stderr, flush=True)

    def advance() -> None:
        nonlocal done
        done += 1
        draw(f"{what}: {done} of {total}")

    draw(f"{what}: {done} of {total}")
    try:
        yield advance
    finally:
        draw(" " * len(f"{what}: {total} of {total}"))
