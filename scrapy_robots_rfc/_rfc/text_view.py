"""Getting a file back out of the page in which a browser shows it."""

import codecs
import re
from contextlib import suppress

_START = re.compile(
    rb"""\s{0,9}(?:<!doctype[^>]{0,200}>\s{0,9})?<html[^>]{0,200}>(?:
        (?:<head>.{0,2000}?</head>)?<body[^>]{0,200}><pre[^>]{0,200}>(?![^<]*<(?!/pre>))
        |<head></head><body>(?!\s*<)  # a file that was served as text/html
    )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_END = re.compile(rb"</(?:pre|body)>", re.IGNORECASE)
# One pattern for each word, in lower case, which is many times faster to search for.
_RULES = re.compile(rb"allow\s*:"), re.compile(rb"delay\s*:")
# All that serialising a text node escapes, and the quotes that some renderers add. `&` is last.
_ESCAPES = {
    b"&lt;": b"<",
    b"&gt;": b">",
    b"&nbsp;": b"\xc2\xa0",
    b"&quot;": b'"',
    b"&#39;": b"'",
    b"&amp;": b"&",
}
# The browser's windows-1252 has characters for the five bytes that Python's leaves out.
# With a codec's table, 2 MiB do not stall the event loop, as they do with `str.translate`.
_WINDOWS_1252 = codecs.charmap_build(
    "".join(bytes([n]).decode("cp1252", "ignore") or chr(n) for n in range(256))
)


def is_text_view(body: bytes) -> bool:
    return bool(_START.match(body))


def file_in(body: bytes) -> bytes:
    """Return the text that a browser's view shows. Any other body comes back as it is."""
    if not (start := _START.match(body)):
        return body
    end = _END.search(body, start.end())
    text = body[start.end() : end.start() if end else None]
    for escape, character in _ESCAPES.items():
        text = text.replace(escape, character)
    text = text if text.isascii() else _as_served(text)
    rest = body[end.start() :] if end else b""
    return text + rest if _has_rule(rest.lower()) else text  # a site's own page may go on


def _has_rule(text: bytes) -> bool:
    return any(rule.search(text) for rule in _RULES)


def _as_served(text: bytes) -> bytes:
    """A browser reads UTF-8 that names no charset as windows-1252. Undo that, if it happened."""
    for table in (_WINDOWS_1252, None):  # None is Latin-1
        with suppress(UnicodeError):
            return codecs.charmap_encode(text.decode(), "strict", table)[0].decode().encode()
    return text
