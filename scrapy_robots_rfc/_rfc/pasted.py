"""What word processors and HTML templates leave in a file, turned into blanks and line ends."""

import re

from . import lines
from .chunks import chunks, replace_each, search

# Unicode's other spaces, with or without width, its direction marks and the byte order mark, in
# UTF-8. One pattern for each first byte, since most files can be cleared by that alone.
_BLANKS_BY_START = {
    0xC2: re.compile(rb"\xc2\xa0"),
    0xE2: re.compile(rb"\xe2(?:\x80[\x80-\x8b\x8e\x8f\xaf]|\x81[\x9f\xa0])"),
    0xE3: re.compile(rb"\xe3\x80\x80"),
    0xEF: re.compile(rb"\xef\xbb\xbf"),
}
_ODD_BLANK = re.compile(b"|".join(blanks.pattern for blanks in _BLANKS_BY_START.values()))
_JOINT = re.compile(rb"\xef\xbb\xbf(?=(?i:user-agent):)")  # where a second file begins
_TAG = re.compile(rb"<[ /]{0,3}(?:[bB][rR]|[pP][rR][eE])(?![\w:-])[^<>\n]*>")
_WRAPPER = re.compile(
    rb"<(?:(?:body|code|div|p)(?: [^<>\n]*)?>(?= {0,9}user-agent)|/(?:body|code|div|p)>)",
    re.IGNORECASE,
)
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
        text = with_tags_as_line_ends(text)
    if not text.isascii() and _has_odd_blank(text):
        text = b"".join(map(_chunk_with_plain_blanks, chunks(text)))
    return text


def with_tags_as_line_ends(text: bytes) -> bytes:
    """Read `<br>`, `<pre>` and `</pre>` as line ends, and then the element round such lines too."""
    split = _as_line_ends(_TAG, text)
    return text if split == text else _as_line_ends(_WRAPPER, split)


def _as_line_ends(tag: re.Pattern[bytes], text: bytes) -> bytes:
    return b"".join([tag.sub(lines.ADDED_END, chunk) for chunk in chunks(text, b"<")])


def _has_odd_blank(text: bytes) -> bool:
    return any(start in text and search(blanks, text) for start, blanks in _BLANKS_BY_START.items())


def _chunk_with_plain_blanks(chunk: bytes) -> bytes:
    return b"\n".join(
        [line if line.isascii() else with_plain_blanks(line) for line in chunk.split(b"\n")]
    )


def with_plain_blanks(line: bytes) -> bytes:
    """Read odd blanks as spaces, and a byte order mark before `User-agent:` as a line end."""
    return lines.ADDED_END.join(map(_spaced_round_address, _JOINT.split(line)))


def _spaced_round_address(line: bytes) -> bytes:
    """Inside a path or URL, odd blanks stay, and match their escapes."""
    # Offsets stay the same.
    padded = replace_each(_ODD_BLANK, b"   ", line.replace(b"\xc2\xa0", b"  "))
    if not (field := lines.BEFORE_ADDRESS.match(padded)):
        return _spaced(line)
    start = field.end()
    end = start + len(padded[start:].partition(b"#")[0].rstrip())
    return _spaced(line[:start]) + line[start:end] + _spaced(line[end:])


def _spaced(text: bytes) -> bytes:
    return replace_each(_ODD_BLANK, b" ", text)
