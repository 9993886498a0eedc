"""What word processors and HTML templates leave in a file, turned into blanks and line ends."""

import re

from . import lines
from .chunks import chunks, search

# A no-break space, a zero-width space and a byte order mark, in UTF-8.
ODD_BLANKS = (b"\xc2\xa0", b"\xe2\x80\x8b", b"\xef\xbb\xbf")
_TAG = re.compile(rb"<[ /]{0,3}(?:[bB][rR]|[pP][rR][eE])(?![\w:-])[^<>\n]*>")
_PAGE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1000}<")
_TAG_START = ord("<")  # `in` finds a number several times faster than it finds bytes


def is_mere_page(body: bytes) -> bool:
    """Whether a body is markup with no field in it. Such pages are often large."""
    if not _PAGE_START.match(body):
        return False
    text = body[: lines.SIZE_LIMIT].replace(b">", b"\n").replace(b"\r", b"\n")
    return not search(lines.LOOSE_START, text)


def tidied(text: bytes) -> bytes:
    """Return the text as its author meant it. A clean file comes back as it is."""
    if _TAG_START in text:
        text = b"".join(map(with_tags_as_line_ends, chunks(text, b"<")))
    if not text.isascii() and _has_odd_blank(text):
        text = b"".join(map(_chunk_with_plain_blanks, chunks(text)))
    return text


def with_tags_as_line_ends(text: bytes) -> bytes:
    """Read `<br>`, `<pre>` and `</pre>` as line ends."""
    return _TAG.sub(lines.ADDED_END, text)


def _has_odd_blank(text: bytes) -> bool:
    return any(blank[0] in text and blank in text for blank in ODD_BLANKS)


def _chunk_with_plain_blanks(chunk: bytes) -> bytes:
    return b"\n".join(
        [line if line.isascii() else with_plain_blanks(line) for line in chunk.split(b"\n")]
    )


def with_plain_blanks(line: bytes) -> bytes:
    """Read odd blanks as spaces, except inside a path or URL, where they match their escapes."""
    padded = line
    for blank in ODD_BLANKS:
        padded = padded.replace(blank, b" " * len(blank))  # so that offsets stay the same
    if not (field := lines.BEFORE_ADDRESS.match(padded)):
        return _spaced(line)
    start = field.end()
    end = start + len(padded[start:].partition(b"#")[0].rstrip())
    return _spaced(line[:start]) + line[start:end] + _spaced(line[end:])


def _spaced(text: bytes) -> bytes:
    for blank in ODD_BLANKS:
        text = text.replace(blank, b" ")
    return text
