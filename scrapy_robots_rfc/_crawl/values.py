"""Reading one setting's value, as Python or as the text that `-s` gives."""

import ast
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from scrapy.settings import BaseSettings
from w3lib.url import safe_url_string

from .._core.answers import Answer
from .._core.errors import SetupError
from .._core.text import printable, public_url
from .._rfc.lines import SIZE_LIMIT
from .._rfc.names import ANYONE, tokens_of
from .._rfc.origins import host_named

# Takes the setting's name, for the error message, and its value.
Reader = Callable[[str, Any], Any]

_HOST = re.compile(r"(?:\*\.)?[\w-]+(?:\.[\w-]+)*|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*")
_HOSTS = "host names such as example.com or *.example.com, with no scheme or port"


def bad_value(name: str, accepted: str, value: object) -> SetupError:
    return SetupError(f"{name} must be {accepted}, not {printable(repr(value), 100)}")


def flag(name: str, value: Any) -> bool:
    try:
        return BaseSettings({"flag": value}).getbool("flag")
    except (TypeError, ValueError, OverflowError):
        raise bad_value(name, "True or False", value) from None


def choice(name: str, value: Any, among: tuple[str, ...]) -> str:
    word = value.strip().lower() if isinstance(value, str) else None
    if word not in among:
        raise bad_value(name, "one of " + ", ".join(among), value)
    return str(word)


def seconds(name: str, value: Any, positive: bool = False, most: float = 1e9) -> float:
    number = _number(value)
    if not 0 <= number <= most or (positive and not number):
        least = "above 0" if positive else "from 0"
        raise bad_value(name, f"a number of seconds {least} up to {most:.0f}", value)
    return number


def share(name: str, value: Any) -> float:
    number = _number(value)
    if not 0 < number <= 1:
        raise bad_value(name, "a share above 0 and up to 1, such as 0.5", value)
    return number


def count(name: str, value: Any) -> int:
    number = _number(value)
    if not (number >= 1 and number.is_integer()):
        raise bad_value(name, "a whole number, 1 or more", value)
    return int(number)


def text(name: str, value: Any, accepted: str) -> str | None:
    if not isinstance(value, (str, os.PathLike)):
        # The value is left out, since it may hold a password.
        raise SetupError(f"{name} must be {accepted}, not a {type(value).__name__}")
    return os.fspath(value) or None


def robots_file(name: str, value: Any) -> Answer:
    """Read the file now, so that a bad path stops the crawl and no request waits for the disk."""
    given = text(name, value, "a file path") or ""
    try:
        path = Path(given).expanduser().resolve()
        with path.open("rb") as file:
            return Answer(path.as_uri(), body=file.read(SIZE_LIMIT + 1), source="file")
    except (OSError, RuntimeError, ValueError) as error:
        accepted = f"a file that can be read ({getattr(error, 'strerror', None) or error})"
        raise bad_value(name, accepted, public_url(given)) from None


def items(name: str, value: Any, accepted: str) -> list[Any]:
    """Read a list, which text gives with commas or as JSON."""
    # `list` would drop a dict's values in silence. They may be credentials, so none is quoted.
    if isinstance(value, Mapping):
        raise SetupError(f"{name} must be {accepted}, not a dict")
    try:
        if not isinstance(value, str):
            return list(value)
        if re.match(r'\s*\[\s*(?:"|\]|\d+\s*[],])', value):  # and not an IPv6 address
            return list(json.loads(value))
    except (TypeError, ValueError):
        raise bad_value(name, accepted, value) from None
    return [item.strip() for item in value.split(",")] if value.strip() else []


def mapping(name: str, value: Any, accepted: str) -> Mapping[Any, Any]:
    try:
        found = _literal(value) if isinstance(value, str) else value
    except (RecursionError, ValueError) as error:
        raise bad_value(name, f"{accepted}, or that as JSON ({error})", value) from None
    if not isinstance(found, Mapping):
        raise bad_value(name, accepted, value)
    return found


def statuses(name: str, value: Any) -> frozenset[int]:
    accepted = "a list of HTTP statuses from 400 to 599"
    numbers = [_number(item) for item in items(name, value, accepted)]
    if not all(400 <= number <= 599 and number.is_integer() for number in numbers):
        raise bad_value(name, accepted, value)
    return frozenset(map(int, numbers))


def choices(name: str, value: Any, among: tuple[str, ...]) -> tuple[str, ...]:
    given = items(name, value, "one or a list of " + ", ".join(among))
    return tuple(dict.fromkeys(choice(name, item, among) for item in given))


def crawler_names(name: str, value: Any) -> tuple[str, ...]:
    """Read each item as an agent is read, so that "GPTBot/1.1" is GPTBot."""
    accepted = 'a list of crawlers\' names, such as ["GPTBot", "CCBot", "*"]'
    found: dict[str, str] = {}
    for item in items(name, value, accepted):
        tokens = tokens_of(item) if isinstance(item, str) else ()
        # A text with no name in it is read as "*", which nobody meant.
        if not tokens or (ANYONE in tokens and item.strip() != ANYONE):
            raise bad_value(name, accepted, item)
        for token in tokens:
            found.setdefault(token.lower(), token)
    return tuple(found.values())


def host(name: str, value: Any, accepted: str = f"one of the {_HOSTS}") -> str:
    try:
        found = _in_ascii(host_named(value.strip().strip("[]").lower()))
    except (AttributeError, TypeError, ValueError):
        found = ""
    if not _HOST.fullmatch(found):
        raise bad_value(name, accepted, public_url(str(value)))
    return str(found)


def hosts(name: str, value: Any) -> list[str]:
    accepted = f"a list of {_HOSTS}"
    return [host(name, item, accepted) for item in items(name, value, accepted)]


def meta_keys(name: str, value: Any) -> tuple[str, ...]:
    accepted = "a list of keys of Request.meta"
    keys = items(name, value, accepted)
    if not all(key and isinstance(key, str) for key in keys):
        raise SetupError(f"{name} must be {accepted}")  # the value may hold credentials
    return tuple(keys)


def _literal(text: str) -> Any:
    """Read JSON, or Python, in which our log lines spell the settings that they suggest."""
    try:
        return json.loads(text)
    except ValueError:
        with suppress(MemoryError, SyntaxError, TypeError, ValueError):
            return ast.literal_eval(text.strip())
        raise


def _in_ascii(pattern: str) -> str:
    """Spell a name as a `Request` does. Python's own codec makes another host of `straße.de`."""
    if pattern.isascii():
        return pattern
    name = pattern.removeprefix("*.")
    spelled = safe_url_string(f"http://{name}/").removeprefix("http://").removesuffix("/")
    return pattern.removesuffix(name) + spelled


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
