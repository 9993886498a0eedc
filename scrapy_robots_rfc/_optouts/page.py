"""What one response says in its headers and meta tags: robots directives, and purposes."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime

from .._rfc.purposes import (
    CONTENT_SIGNAL,
    CONTENT_USAGE,
    LABELS,
    NO_TRAINING,
    QUOTE_LIMIT,
    TDM_RESERVATION,
    WORDS,
    Statement,
    check_purpose,
    choices_in,
    garbled_in,
    pair_for,
    strictest,
)

ROBOTS_HEADER = "x-robots-tag"
_MISSPELT = {"content-signals": CONTENT_SIGNAL, "tdm_reservation": TDM_RESERVATION}
HEADERS = (ROBOTS_HEADER, CONTENT_SIGNAL, CONTENT_USAGE, TDM_RESERVATION, *_MISSPELT, "link")
# Of a large page we parse only the meta tags that have one of these words, or a product token.
TAG_WORDS = ("robots", "reservation")

# A response is judged on the reactor, so only this many characters of its directives are read.
DIRECTIVES_LIMIT = 64 * 1024

_FLAGS = ("noindex", "nofollow", "noarchive", "nosnippet", "noimageindex", "noai", "noimageai")
_EVERYONE = ("robots", "*")

# A flag that is written in parts, such as "no index" or "no-image-ai", is one word.
_WORD = re.compile(
    r"""( no [\s_-]{0,3} (?:image [\s_-]{0,3})? (?:index|follow|archive|snippet|ai|ml) (?![\w-])
        | [^\s,;:="']+
    ) (\s*:)?""",
    re.VERBOSE,
)
_SEPARATORS = re.compile(r"[\s_-]")
_NUMBER = re.compile(r"[\s:=]*(-?[0-9]+\b)?")
_DATE = re.compile(
    r"""[\s:=]* ( (?:
        (?!\bno[^v]) [^,;]             # up to a word such as "noindex"
      | , (?=\s*(?:\d|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec))  # a comma within the date
          (?!\s*\d*[a-z][\w.-]*\s*:)   # but not before an agent such as "360spider:"
    ){0,64} )""",
    re.VERBOSE,
)
# Directives that take a value. In a header, any other word before a colon is an agent's name.
_VALUES = {
    "max-snippet": _NUMBER,
    "max-video-preview": _NUMBER,
    "max-image-preview": re.compile(r"[\s:=]*(none|standard|large)?"),
    "revisit-after": _NUMBER,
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


def _directives_in(source: str, line: str, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each directive for everyone or for one of our lower-case names, and its value."""
    line = line.lower()
    at = 0
    for_us = True
    while found := _WORD.search(line, at):
        word = found[1]
        at = found.end()
        said = []
        if word in _VALUES:
            value = _VALUES[word].match(line, at)
            assert value  # every part is optional
            at = value.end()
            said = [(word, value[1] or "")]
        elif word == "none":
            said = [("noindex", ""), ("nofollow", "")]
        elif (flag := _SEPARATORS.sub("", word)) in _FLAGS or flag in ("noml", NO_TRAINING):
            said = [(flag, "")]
        # In a header, a word before a colon names an agent, unless it is part of a time of day.
        elif found[2] and source == "header" and not word.isdecimal():
            for_us = word in _EVERYONE or word.partition("/")[0] in names
        if for_us:
            yield from said


def _combined(directives: Iterable[tuple[str, str]]) -> PageDirectives:
    """Combine directives so that the strictest of each kind counts."""
    said = set(directives)
    # A `max-snippet` of -1 means no limit, and so does a number too large for any page.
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


def _statement(allowed: bool, name: str, value: str, deciding: str) -> Statement:
    """Quote a header or tag. Of one that is too long, quote only the `deciding` words."""
    return Statement(allowed, name, value if len(value) <= QUOTE_LIMIT else deciding)


def as_tag(statement: Statement) -> str:
    return f'<meta name="{statement.name}" content="{statement.value}">'


class Page:
    """One response's header lines and meta tags, as they bear on one agent."""

    def __init__(
        self,
        headers: Iterable[tuple[str, str]],
        tags: Iterable[tuple[str, str]],
        tokens: Iterable[str],
        is_image: bool = False,
    ) -> None:
        """Take (name, value) header lines, (name, content) meta tags, and our product tokens."""
        self._names = {token.lower() for token in tokens}
        self._is_image = is_image
        self._tags_override = False  # set in a page's headers, if its tags speak of TDMRep
        self._is_cut = False  # the directives turned out to be longer than DIRECTIVES_LIMIT
        self._values: dict[tuple[str, str], list[str]] = {}
        for source, pairs in (("header", headers), ("meta", tags)):
            for name, value in pairs:
                name = name.strip().lower()
                key = source, _MISSPELT.get(name, name)
                self._values.setdefault(key, []).append(value.strip())

    def directives(self) -> PageDirectives:
        return _combined(
            directive
            for source, _, line in self._directive_lines()
            for directive in _directives_in(source, line, self._names)
        )

    def saying(self, directive: str) -> Statement | None:
        """Return the first header or tag that gives a directive such as "nofollow"."""
        for source, name, line in self._directive_lines():
            if (directive, "") in _directives_in(source, line, self._names):
                said = _statement(False, name, line, directive)
                return said._replace(image=directive == "noimageai")
        return None

    def statement(self, purpose: str, url: str = "") -> Statement | None:
        """Return the header or tag that decides on a purpose. Any no wins."""
        check_purpose(purpose)
        directives = ("noai", "noml", NO_TRAINING, *["noimageai"] * self._is_image)
        return strictest(
            self._preference(CONTENT_SIGNAL, purpose),
            self._preference(CONTENT_USAGE, purpose),
            self._reservation() if purpose in LABELS[TDM_RESERVATION] else None,
            *(self.saying(word) for word in directives if purpose in LABELS[word]),
        )

    def only(self, source: str) -> "Page":
        """Return the page as it would be with nothing but its "header" lines or its "meta" tags."""
        part = Page((), (), self._names, self._is_image)
        part._values = {key: lines for key, lines in self._values.items() if key[0] == source}
        if source == "header" and ("meta", TDM_RESERVATION) in self._values:
            part._tags_override = self.only("meta")._reservation() is not None
        return part

    def doubt(self, purpose: str, url: str) -> str | None:
        return "it has words that we cannot read" if self._is_garbled(purpose) else None

    def _is_garbled(self, purpose: str) -> bool:
        """Whether something in which `statement` found no yes or no may have been meant as one."""
        for (source, name), lines in self._values.items():
            value = ", ".join(filter(None, lines))
            is_preference = source == "header" and name in (CONTENT_SIGNAL, CONTENT_USAGE)
            if is_preference and purpose in garbled_in(name, value):
                return True
            if name == TDM_RESERVATION and purpose in LABELS[name]:
                return True
        return self._is_cut and purpose in LABELS["noai"]

    def _directive_lines(self) -> Iterator[tuple[str, str, str]]:
        left = DIRECTIVES_LIMIT
        for (source, name), lines in self._values.items():
            is_our_tag = source == "meta" and (name == "robots" or name in self._names)
            if is_our_tag or (source, name) == ("header", ROBOTS_HEADER):
                for line in dict.fromkeys(lines):
                    self._is_cut |= len(line) > left
                    if left <= 0:
                        return
                    yield source, name, line[:left]
                    left -= len(line)

    def _preference(self, field: str, purpose: str) -> Statement | None:
        # The lines of one header are one dictionary (RFC 9651 4.2).
        value = ", ".join(filter(None, self._values.get(("header", field), ())))
        if not value or (allowed := choices_in(field, value).get(purpose)) is None:
            return None
        return _statement(allowed, field, value, pair_for(field, purpose, allowed))

    def _reservation(self) -> Statement | None:
        for source in ("meta", "header"):  # TDMRep lets a tag override a header
            value = ", ".join(self._values.get((source, TDM_RESERVATION), ()))
            words = {word.strip(" \t\"'") for word in value.lower().split(",")}
            said = (
                _statement(allowed, TDM_RESERVATION, value, word)
                for word, allowed in WORDS[TDM_RESERVATION].items()
                if word in words
            )
            if statement := strictest(*said):
                return statement._replace(overridden=self._tags_override)
        return None
