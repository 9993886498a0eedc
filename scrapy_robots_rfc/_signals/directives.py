"""The directives in `X-Robots-Tag` lines and robots meta tags."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime

_FLAGS = ("noindex", "nofollow", "noarchive", "nosnippet", "noimageindex", "noai", "noimageai")
_EVERYONE = ("robots", "*")

_WORD = re.compile(r"([^\s,;:=\"']+)(\s*:)?")
_NUMBER = re.compile(r"[\s:=]*(-?[0-9]+\b)?")
_DATE = re.compile(
    r"""[\s:=]* ( (?:
        (?!\bno[^v]) [^,;]             # up to a word such as "noindex"
      | , (?=\s*(?:\d|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec))  # a comma within the date
          (?!\s*\d*[a-z][\w.-]*\s*:)   # but not before an agent such as "360spider:"
    ){0,64} )""",
    re.VERBOSE,
)
# Directives that take a value, whose colon therefore names no agent.
_VALUES = {
    "max-snippet": _NUMBER,
    "max-video-preview": _NUMBER,
    "max-image-preview": re.compile(r"[\s:=]*(none|standard|large)?"),
    "unavailable_after": _DATE,
}


@dataclass(frozen=True, slots=True)
class PageDirectives:
    """What a response asks of one agent. Get it from `page_directives`."""

    noindex: bool = False
    nofollow: bool = False
    noarchive: bool = False
    nosnippet: bool = False
    noimageindex: bool = False
    noai: bool = False
    noimageai: bool = False
    max_snippet: int | None = None
    unavailable_after: datetime | None = None


def directives_in(line: str, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each directive for everyone or for one of our lower-case names, and its value."""
    line, at, for_us = line.lower(), 0, True
    while found := _WORD.search(line, at):
        word, at, said = found[1], found.end(), []
        if word in _VALUES:
            value = _VALUES[word].match(line, at)
            assert value  # every part is optional
            at, said = value.end(), [(word, value[1] or "")]
        elif word == "none":
            said = [("noindex", ""), ("nofollow", "")]
        elif word in _FLAGS:
            said = [(word, "")]
        elif found[2] and not word.isdecimal():  # digits are the rest of a time of day
            for_us = word in _EVERYONE or word.partition("/")[0] in names
        if for_us:
            yield from said


def add_up(directives: Iterable[tuple[str, str]]) -> PageDirectives:
    """Combine directives so that the strictest of each kind holds."""
    said = set(directives)
    # -1 means no limit, and so does a number too long for any page.
    lengths = [int(n) for word, n in said if word == "max-snippet" and n.isdigit() and len(n) < 16]
    dates = [_date_in(value) for word, value in said if word == "unavailable_after"]
    return PageDirectives(
        **{flag: (flag, "") in said for flag in _FLAGS},
        max_snippet=min(lengths, default=None),
        unavailable_after=min(filter(None, dates), default=None),
    )


def _date_in(value: str) -> datetime | None:
    """Read ISO 8601, RFC 822 or RFC 850. The default time is midnight, and the zone UTC."""
    value = value.strip(" \t\"'").upper()
    for read, text in (
        (datetime.fromisoformat, value.removesuffix("Z")),  # Python 3.10 knows no "Z"
        (parsedate_to_datetime, value if ":" in value else f"{value} 00:00"),
    ):
        # Early Pythons raise IndexError for some malformed dates.
        with suppress(ValueError, OverflowError, IndexError):
            date = read(text)
            return date.replace(tzinfo=date.tzinfo or timezone.utc).astimezone(timezone.utc)
    return None
