"""How bytes become lines and lines become fields (RFC 9309 2.2).

The parser and the linter both search with the patterns built here, so they read a line alike.
"""

import codecs
import re
import sys
from collections.abc import Iterator
from functools import cache

from w3lib.encoding import read_bom

from .chunks import CHUNK, chunks, search

SIZE_LIMIT = 2 * 1024 * 1024

# A line end that stands for a tag. The file's own have all become LF, so line numbers can skip it.
ADDED_END = b"\n\r"

_CR, _HASH = b"\r#"  # `in` finds a number several times faster than it finds bytes
_LONE_CR = re.compile(rb"\r[^\n]")
_COMMENT = re.compile(rb"#.*")

# The fields that `fields` can be asked for.
OTHER_FIELDS = ("content-signal", "content-usage", "license", "request-rate", "visit-time")

# Field names with their accepted misspellings.
_AGENT = rb"user[- ]?agent"
_DISALLOW = rb"disallow|dissallow|dissalow|disalow|diasllow|disallaw"
_DELAY = rb"crawl[- ]?delay"
_RATE = rb"request-rate"
_SITEMAP = rb"site-?map"

# Possessive where `re` can: giving blanks back never helps, and indented HTML has many.
_BLANKS = rb"[ \t\v\f\r]*+" if sys.version_info >= (3, 11) else rb"[ \t\v\f\r]*"
# A colon, or else the blank in a line of exactly two words ("user agent x" has three).
_SEPARATOR = rb"(?:_:_|(?<! agent)(?<! delay)(?=\s)_(?=[^\s#]+_(?:[#\n]|\Z)))".replace(
    b"_", _BLANKS
)
_VALUE = rb"([^#\n]*)"  # with its trailing blanks: leaving them out would backtrack


def _initials(names: bytes) -> bytes:
    """Return the first letters of a pattern's alternatives, in both cases."""
    letters = b"".join(sorted(set(re.findall(rb"(?:^|[|(>])([a-z])", names))))
    return letters + letters.upper()


def _field(names: bytes, value: bytes = b"") -> re.Pattern[bytes]:
    # A literal first byte lets `re` jump from line to line; "^" would try every byte.
    # The look-ahead leaves most lines before any name is tried.
    return re.compile(
        rb"\n%b(?=[%b])(?i:(?:%b)%b%b)" % (_BLANKS, _initials(names), names, _SEPARATOR, value)
    )


def agent_line(value: bytes) -> re.Pattern[bytes]:
    """Find `User-agent` lines whose value starts as the given pattern."""
    return _field(_AGENT, value)


AGENT = _field(_AGENT)
RULE = _field(b"allow|" + _DISALLOW)
# These two are for text without comments, since "." is far quicker than a set of bytes.
ALLOW = _field(b"allow", rb"(.*)")
DISALLOW = _field(_DISALLOW, rb"(.*)")
DELAY = _field(rb"(%b)|%b" % (_RATE, _DELAY), _VALUE)  # groups: "request-rate" or empty, value
RULE_OR_DELAY = _field(b"|".join([b"allow", _DISALLOW, _DELAY, _RATE]))
SITEMAP = _field(_SITEMAP, _VALUE)
_NO_GROUP = b"|".join([_SITEMAP, *map(str.encode, OTHER_FIELDS)])
NEEDS_NO_GROUP = _field(_NO_GROUP, _VALUE)
# Matches wherever a field that needs no group could start once a page is tidied, and `>` is LF.
LOOSE_START = re.compile(
    rb"\n%b(?=[%b])(?i:user[ \x80-\xff-]{0,3}agent|%b)[ \t\v\f:\x80-\xff]"
    % (_BLANKS.replace(b"]", rb"\x80-\xff]"), _initials(_AGENT + b"|" + _NO_GROUP), _NO_GROUP)
)
# Matches a line, without its LF, as far as the start of a path or URL.
BEFORE_ADDRESS = re.compile(
    rb"\s*(?:allow|%b|%b|license)\b\s*(?::\s*)?" % (_DISALLOW, _SITEMAP), re.IGNORECASE
)
_ANY_FIELD = _field(
    rb"(?P<user_agent>%b)|(?P<allow>allow)|(?P<disallow>%b)|(?P<crawl_delay>%b)"
    rb"|(?P<request_rate>%b)|(?P<sitemap>%b)" % (_AGENT, _DISALLOW, _DELAY, _RATE, _SITEMAP)
)


@cache
def other_fields(names: tuple[str, ...]) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Find the named fields (groups: name, value), and the lines that close a list of owners."""
    if not names or not set(names) <= set(OTHER_FIELDS):
        raise ValueError(f"expected some of {OTHER_FIELDS}, not {names}")
    wanted = "|".join(names).encode()
    closing = b"|".join([b"allow", _DISALLOW, _DELAY, _RATE, wanted])
    return _field(b"(%b)" % wanted, _VALUE), _field(closing)


def byte_order_mark(body: bytes) -> tuple[str | None, bytes]:
    """Return the encoding that a file's first bytes announce, and those bytes."""
    encoding, bom = read_bom(body)
    if encoding and bom:
        return encoding, bom
    # The first one or two bytes of UTF-8's.
    if body[:2] == b"\xef\xbb":
        return None, body[:2]
    return None, b"\xef" if body[:1] == b"\xef" else b""


def read_text(body: bytes) -> bytes:
    """Return the part of a file that counts, with one LF before every line."""
    text = body[: SIZE_LIMIT + 1]  # one byte more shows whether the limit falls at a line end
    if not text[:4].isascii():  # as no byte order mark is
        encoding, bom = byte_order_mark(body)
        text = text[len(bom) :]
        if encoding and bom != codecs.BOM_UTF8:
            pieces = (text[at : at + CHUNK] for at in range(0, len(text), CHUNK))
            text = "".join(codecs.iterdecode(pieces, encoding, "replace")).encode()
    if _CR in text:
        if text.endswith(b"\r") or search(_LONE_CR, text):
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        else:
            text = text.replace(b"\r", b"")  # the same, in a third of the time
    if len(body) > SIZE_LIMIT:
        text = text[: text.rfind(b"\n") + 1]
    return b"\n" + text


def without_comments(text: bytes) -> bytes:
    if _HASH not in text:
        return text
    if len(text) <= CHUNK:
        return _COMMENT.sub(b"", text)
    return b"".join([_COMMENT.sub(b"", chunk) for chunk in chunks(text)])


def line_at(text: bytes, start: int) -> bytes:
    """Return the line after the LF at `start`, without its outer blanks."""
    end = text.find(b"\n", start + 1)
    return text[start + 1 : end if end >= 0 else None].strip()


class LineCounter:
    """The file's own line numbers, for offsets that are asked for in rising order."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._counted = self._number = 0

    def number_at(self, start: int) -> int:
        """Return the number of the line after the LF at `start`."""
        part = self._counted, start + len(ADDED_END)
        self._number += self._text.count(b"\n", *part) - self._text.count(b"\r", *part)
        self._counted = part[1]
        return self._number


def each_line(text: bytes) -> Iterator[tuple[int, bytes, str | None, bytes, bytes]]:
    """Yield number, line, field (None if skipped), field name as written, and value."""
    number = -1
    for whole in text.split(b"\n"):
        number += not whole.startswith(b"\r")  # see ADDED_END
        if not (line := whole.partition(b"#")[0].strip()):
            continue
        found = _ANY_FIELD.match(b"\n" + line)
        if found and found.lastgroup:
            field = found.lastgroup.replace("_", "-")
            yield number, line, field, found[found.lastgroup], line[found.end() - 1 :]
        else:
            yield number, line, None, b"", b""


def to_str(raw: bytes) -> str:
    return raw.decode("utf-8", "backslashreplace")
