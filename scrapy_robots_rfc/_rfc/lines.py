"""How the bytes of a robots.txt become lines, and lines become fields (RFC 9309 2.2).

A file is never split into a list of lines for parsing. `read_text` puts one LF before every line,
and the patterns here start with that LF, so one search finds all lines of a field. The parser and
the linter use the same patterns, and so read a line alike.

A call into `re` holds the GIL until it returns, so a thread that searched 2 MiB in one call would
stall the reactor. The helpers here give each call only a chunk of whole lines.
"""

import codecs
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, lru_cache

from w3lib.encoding import read_bom

SIZE_LIMIT = 2 * 1024 * 1024
CHUNK = 32 * 1024

# A line end that we put in, such as for `<br>`. `read_text` leaves no other CR in the text, so
# line numbers can skip these and stay those of the original file.
ADDED_END = b"\n\r"

_CR, _HASH, _TAG_START = b"\r#<"  # `in` finds an integer several times faster than it finds bytes
_LONE_CR = re.compile(rb"\r[^\n]")
_COMMENT = re.compile(rb"#.*")
# A comment is replaced by a blank that nobody types, so that its line does not become a blank line.
_NO_COMMENT = b"\f"
BLANK_LINE = re.compile(rb"\n[ \t]*(?=\n|\Z)")

# Fields that RFC 9309 does not define, and that are read only when someone asks for them.
# Each name comes with the pattern for its accepted spellings.
OTHER_FIELDS = {
    "content-signal": rb"content[-_ ]?signals?",
    "content-usage": rb"content[-_ ]?usage",
    "disallowaitraining": rb"disallow[-_]?ai[-_]?training",
    "allowaitraining": rb"allow[-_]?ai[-_]?training",
    "license": rb"licen[sc]e",
    **{name: name.encode() for name in ("request-rate", "visit-time")},
}

# Field names with their accepted misspellings.
_AGENT = rb"user[- ]?agent"
_DISALLOW = rb"disallow|dissallow|dissalow|disalow|diasllow|disallaw"
_DELAY = rb"crawl[- ]?delay"
_RATE = rb"request-rate"
_SITEMAP = rb"site-?map"

# Backtracking over blanks never finds a match and is slow on indented HTML. From Python 3.11, a
# possessive repeat prevents it.
_BLANKS = rb"[ \t\v\f\r]*+" if sys.version_info >= (3, 11) else rb"[ \t\v\f\r]*"
# A colon parts a field's name from its value. Where the colon is missing a blank will do, but only
# in a line of exactly two words, which "user agent x" is not.
_SEPARATOR = rb"(?:_:_|(?<! agent)(?<! delay)(?=\s)_(?=[^\s#]+_(?:[#\n]|\Z)))".replace(
    b"_", _BLANKS
)
_VALUE = rb"([^#\n]*)"  # includes trailing blanks, since excluding them needs backtracking


def _initials(names: bytes) -> bytes:
    """Return the first letters of a pattern's alternatives, in both cases."""
    letters = b"".join(sorted(set(re.findall(rb"(?:^|[|(>])([a-z])", names))))
    return letters + letters.upper()


def _field(names: bytes, value: bytes = b"") -> re.Pattern[bytes]:
    # A literal first byte lets `re` jump from line to line; "^" would try every byte.
    # The look-ahead at the first letter rejects most lines before any name is tried.
    return re.compile(
        rb"\n%b(?=[%b])(?i:(?:%b)%b%b)" % (_BLANKS, _initials(names), names, _SEPARATOR, value)
    )


def agent_line(value: bytes) -> re.Pattern[bytes]:
    """Find `User-agent` lines whose value starts as the given pattern."""
    return _field(_AGENT, value)


AGENT = _field(_AGENT)
RULE = _field(b"allow|" + _DISALLOW)
# ALLOW and DISALLOW expect text without comments, since "." is far quicker than "[^#\n]".
ALLOW = _field(b"allow", rb"(.*)")
DISALLOW = _field(_DISALLOW, rb"(.*)")
DELAY = _field(rb"(%b)|%b" % (_RATE, _DELAY), _VALUE)  # groups: "request-rate" or empty, value
AGENT_OR_RULE = _field(b"|".join([_AGENT, b"allow", _DISALLOW]))
RULE_OR_DELAY = _field(b"|".join([b"allow", _DISALLOW, _DELAY, _RATE]))
SITEMAP = _field(_SITEMAP, _VALUE)
_NO_GROUP = b"|".join([_SITEMAP, *OTHER_FIELDS.values()])
NEEDS_NO_GROUP = _field(_NO_GROUP, _VALUE)
# Finds whatever `tidied` could turn into a `User-agent` line, or into a line that needs no group.
# It expects each `>` to have been replaced by LF.
_POSSIBLE_FIELD = re.compile(
    rb"\n%b(?=[%b])(?i:user[ \x80-\xff-]{0,3}agent|%b)[ \t\v\f:\x80-\xff]"
    % (_BLANKS.replace(b"]", rb"\x80-\xff]"), _initials(_AGENT + b"|" + _NO_GROUP), _NO_GROUP)
)
# Matches a line, without its LF, as far as the start of a path or URL.
_BEFORE_ADDRESS = re.compile(
    rb"\s*(?:allow|%b|%b|licen[sc]e)\b\s*(?::\s*)?" % (_DISALLOW, _SITEMAP), re.IGNORECASE
)
_ANY_FIELD = _field(
    rb"(?P<user_agent>%b)|(?P<allow>allow)|(?P<disallow>%b)|(?P<crawl_delay>%b)"
    rb"|(?P<request_rate>%b)|(?P<sitemap>%b)" % (_AGENT, _DISALLOW, _DELAY, _RATE, _SITEMAP)
)


# The "odd blanks" that word processors leave: Unicode's other spaces, its direction marks and the
# byte order mark, in UTF-8. They are keyed by first byte, since most files lack even that byte.
_BLANKS_BY_START = {
    0xC2: re.compile(rb"\xc2\xa0"),
    0xE2: re.compile(rb"\xe2(?:\x80[\x80-\x8b\x8e\x8f\xaf]|\x81[\x9f\xa0])"),
    0xE3: re.compile(rb"\xe3\x80\x80"),
    0xEF: re.compile(rb"\xef\xbb\xbf"),
}
_ODD_BLANK = re.compile(b"|".join(blanks.pattern for blanks in _BLANKS_BY_START.values()))
_SECOND_FILE = re.compile(rb"\xef\xbb\xbf(?=(?i:user-agent):)")  # two files were joined
_TAG = re.compile(rb"<[ /]{0,3}(?:[bB][rR]|[pP][rR][eE])(?![\w:-])[^<>\n]*>")
_WRAPPER = re.compile(
    rb"<(?:(?:body|code|div|p)(?: [^<>\n]*)?>(?= {0,9}user-agent)|/(?:body|code|div|p)>)",
    re.IGNORECASE,
)
_PAGE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1000}<")
_WHOLE_CHARACTERS = re.compile(rb".{1,%d}[\x80-\xbf]{0,3}" % CHUNK, re.DOTALL)


@cache
def other_fields(names: tuple[str, ...]) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Return a pattern for the named fields (groups: name, value), and one that also finds rules
    and delays. A line of the second kind ends a run of `User-agent` lines for those fields.
    """
    if not names or not set(names) <= set(OTHER_FIELDS):
        raise ValueError(f"expected some of {list(OTHER_FIELDS)}, not {names}")
    wanted = b"|".join(OTHER_FIELDS[name] for name in names)
    closing = b"|".join([b"allow", _DISALLOW, _DELAY, _RATE, wanted])
    return _field(b"(%b)" % wanted, _VALUE), _field(closing)


@lru_cache(maxsize=64)
def proper_name(written: bytes) -> str:
    """Return the name of one of the other fields, however it is spelt."""
    return next(name for name, ways in OTHER_FIELDS.items() if re.fullmatch(ways, written.lower()))


def _chunk_end(text: bytes, start: int, end: int, before: bytes = b"\n") -> int:
    cut = text.find(before, start + CHUNK, end)
    return end if cut < 0 else cut


def chunks(text: bytes, before: bytes = b"\n") -> list[bytes]:
    """Return the text in pieces, cut before an LF or another given byte."""
    if len(text) <= CHUNK:
        return [text]
    pieces = []
    start = 0
    while start < len(text):
        cut = _chunk_end(text, start, len(text), before)
        pieces.append(text[start:cut])
        start = cut
    return pieces


def search(pattern: re.Pattern[bytes], text: bytes, start: int = 0) -> re.Match[bytes] | None:
    """Search for a pattern that stays within one line."""
    while len(text) - start > CHUNK:
        cut = _chunk_end(text, start, len(text))
        if found := pattern.search(text, start, cut):
            return found
        start = cut
    return pattern.search(text, start)


def searcher_for(
    text: bytes,
) -> Callable[[re.Pattern[bytes], bytes, int], re.Match[bytes] | None]:
    """Return `search`, or for a text of one chunk the pattern's own method, which saves a call."""
    return search if len(text) > CHUNK else re.Pattern.search


def find_each(
    pattern: re.Pattern[bytes], text: bytes, start: int, end: int
) -> Iterator[re.Match[bytes]]:
    """Yield the matches of a pattern that stays within one line."""
    while start < end:
        cut = _chunk_end(text, start, end)
        yield from pattern.finditer(text, start, cut)
        start = cut


def byte_order_mark(body: bytes) -> tuple[str | None, bytes]:
    """Return the encoding that a file's first bytes announce, and those bytes."""
    encoding, bom = read_bom(body)
    if encoding and bom:
        return encoding, bom
    # Some files start with only the first one or two bytes of UTF-8's mark.
    if body[:2] == b"\xef\xbb":
        return None, body[:2]
    return None, b"\xef" if body[:1] == b"\xef" else b""


def read_text(body: bytes) -> bytes:
    """Return the part of a file that counts, with one LF before every line."""
    text = body[: SIZE_LIMIT + 1]  # one byte more shows whether the limit falls at a line end
    if not text[:4].isascii():  # no byte order mark is ASCII
        encoding, bom = byte_order_mark(body)
        text = text[len(bom) :]
        if encoding and bom != codecs.BOM_UTF8:
            pieces = (text[at : at + CHUNK] for at in range(0, len(text), CHUNK))
            text = "".join(codecs.iterdecode(pieces, encoding, "replace")).encode()
    if _CR in text:
        if text.endswith(b"\r") or search(_LONE_CR, text):
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        else:
            text = text.replace(b"\r", b"")  # every CR is part of a CRLF, and this is faster
    if len(body) > SIZE_LIMIT:
        text = text[: text.rfind(b"\n") + 1]
    return b"\n" + text


def without_comments(text: bytes) -> bytes:
    if _HASH not in text:
        return text
    if len(text) <= CHUNK:
        return _COMMENT.sub(_NO_COMMENT, text)
    return b"".join([_COMMENT.sub(_NO_COMMENT, chunk) for chunk in chunks(text)])


def line_at(text: bytes, start: int) -> bytes:
    """Return the line after the LF at `start`, without its outer blanks."""
    end = text.find(b"\n", start + 1)
    return text[start + 1 : end if end >= 0 else None].strip()


class LineCounter:
    """Turns offsets into the original file's line numbers. Ask for the offsets in rising order."""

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


def is_html_without_fields(body: bytes) -> bool:
    """Whether a site served an ordinary web page. Those are often large and not worth tidying."""
    if not _PAGE_START.match(body):
        return False
    text = body[:SIZE_LIMIT].replace(b">", b"\n").replace(b"\r", b"\n")
    return not search(_POSSIBLE_FIELD, text)


def tidied(text: bytes) -> bytes:
    """Turn what HTML templates and word processors leave in a file into line ends and blanks."""
    if _TAG_START in text:
        text = with_tags_as_line_ends(text)
    if not text.isascii() and _has_odd_blank(text):
        text = b"".join(map(_chunk_with_plain_blanks, chunks(text)))
    return text


def with_tags_as_line_ends(text: bytes) -> bytes:
    """Read `<br>` and `<pre>` as line ends. If there are any, so are wrappers such as `<div>`."""
    split = _as_line_ends(_TAG, text)
    return text if split == text else _as_line_ends(_WRAPPER, split)


def _as_line_ends(tag: re.Pattern[bytes], text: bytes) -> bytes:
    return b"".join([tag.sub(ADDED_END, chunk) for chunk in chunks(text, b"<")])


def _has_odd_blank(text: bytes) -> bool:
    return any(start in text and search(blanks, text) for start, blanks in _BLANKS_BY_START.items())


def _chunk_with_plain_blanks(chunk: bytes) -> bytes:
    return b"\n".join(
        [line if line.isascii() else with_plain_blanks(line) for line in chunk.split(b"\n")]
    )


def with_plain_blanks(line: bytes) -> bytes:
    """Read odd blanks as spaces, and a byte order mark before `User-agent:` as a line end."""
    return ADDED_END.join(map(_plain_blanks_outside_address, _SECOND_FILE.split(line)))


def _plain_blanks_outside_address(line: bytes) -> bytes:
    """Inside a path or URL an odd blank stays, so that the rule matches a URL which escapes it."""
    # Each odd blank becomes as many spaces as it has bytes, so offsets are also right for `line`.
    padded = _replace_odd_blanks(b"   ", line.replace(b"\xc2\xa0", b"  "))
    if not (field := _BEFORE_ADDRESS.match(padded)):
        return _replace_odd_blanks(b" ", line)
    start = field.end()
    end = start + len(padded[start:].partition(b"#")[0].rstrip())
    before = _replace_odd_blanks(b" ", line[:start])
    after = _replace_odd_blanks(b" ", line[end:])
    return before + line[start:end] + after


def _replace_odd_blanks(by: bytes, text: bytes) -> bytes:
    if len(text) <= CHUNK:
        return _ODD_BLANK.sub(by, text)
    return b"".join([_ODD_BLANK.sub(by, piece[0]) for piece in _WHOLE_CHARACTERS.finditer(text)])
