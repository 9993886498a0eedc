"""Getting a plain file out of a response's body.

The body may have a `Content-Encoding` (RFC 9110 8.4), which is undone in no more memory than the
size limit needs. If a browser fetched it, it may also be the page in which the browser shows it.
"""

import codecs
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

from .._rfc.lines import SIZE_LIMIT
from .text import printable

WIRE_LIMIT = SIZE_LIMIT + SIZE_LIMIT // 4  # a coding can make a body longer

_MOST_CODINGS = 4
_MOST_STREAMS = 1_000
# Fed this many bytes at a time, a decoder cannot give much more than the limit in one step.
_ZLIB_STEP = 1024
_ZSTD_STEP = 64
_NOT_DECODED = {"aes128gcm", "compress", "dcb", "dcz", "exi", "pack200-gzip", "x-compress"}
_BINARY = re.compile(rb"[\x01-\x08\x0b\x0e-\x19\x1c-\x1f]")


class BadBody(Exception):
    """A body that is not the whole file as plain text."""


class StoppedBody(BadBody):
    """A body whose download was stopped by a signal handler of the user's."""


def decoded(body: bytes, header: str) -> bytes:
    """Return the plain body. One that is too long is cut somewhere past the size limit."""
    names = [name for name in re.split(r"[\s,]+", header.lower()) if name not in ("", "identity")]
    if not (names and body):
        return body
    failure = f"cannot decode Content-Encoding {printable(header, 100)}"
    if len(names) > _MOST_CODINGS or _NOT_DECODED.intersection(names):
        raise BadBody(failure)
    codings = [name for name in names if name in _DECODERS]
    try:
        while codings:
            parts = _DECODERS[codings.pop()](body)
            body = _join_up_to(parts, WIRE_LIMIT if codings else SIZE_LIMIT)
    except (BadBody, ImportError, zlib.error) as error:
        raise BadBody(f"{failure} ({error})") from None
    # Servers write "none" or a charset here, but an unknown name may also be a real coding.
    if not _DECODERS.keys() >= set(names) and _BINARY.search(body, 0, 4096):
        raise BadBody(failure)
    return body


def _join_up_to(parts: Iterator[bytes], limit: int) -> bytes:
    plain = bytearray()
    for part in parts:
        plain += part
        if len(plain) > limit:
            break
    return bytes(plain)


def _streams(body: bytes, new: Callable[[], Any], step: int, magic: bytes = b"") -> Iterator[bytes]:
    """Decode one stream, and each further one that begins with `magic`. Ignore what is left."""
    at = 0
    for _ in range(_MOST_STREAMS):
        decoder = new()
        while not decoder.eof:
            if not (piece := body[at : at + step]):
                raise BadBody("it is cut short")
            at += len(piece)
            yield decoder.decompress(piece)
        at -= len(decoder.unused_data)
        if not (magic and body.startswith(magic, at)):
            return
    raise BadBody(f"it has more than {_MOST_STREAMS} parts")


def _gzip(body: bytes) -> Iterator[bytes]:
    return _streams(body, lambda: zlib.decompressobj(31), _ZLIB_STEP, b"\x1f\x8b")


def _deflate(body: bytes) -> Iterator[bytes]:
    # Some servers leave out the zlib wrapper (RFC 9110 8.4.1.2).
    header = int.from_bytes(body[:2], "big")
    is_wrapped = header & 0xF00 == 0x800 and header % 31 == 0
    return _streams(body, lambda: zlib.decompressobj(15 if is_wrapped else -15), _ZLIB_STEP)


def _zstd(body: bytes) -> Iterator[bytes]:
    library = _library("compression.zstd", "backports.zstd", "zstandard")

    def new() -> Any:
        decoder = library.ZstdDecompressor()
        return decoder.decompressobj() if library.__name__ == "zstandard" else decoder

    try:
        yield from _streams(body, new, _ZSTD_STEP, b"\x28\xb5\x2f\xfd")
    except library.ZstdError as error:
        raise BadBody(error) from None


def _brotli(body: bytes) -> Iterator[bytes]:
    library = _library("brotli", "brotlicffi")
    decoder = library.Decompressor()
    if not hasattr(decoder, "can_accept_more_data"):
        raise ImportError(f"install {library.__name__} 1.2 or later, which can keep to a limit")
    while not decoder.is_finished():
        try:
            part = decoder.process(body, output_buffer_limit=SIZE_LIMIT // 8)
        except library.error as error:
            raise BadBody(error) from None
        if not (part or decoder.is_finished()):
            raise BadBody("it is cut short")
        body = b""
        yield part


@cache
def _library(*names: str) -> Any:
    """Return whichever is installed of the libraries that Scrapy's versions decode with."""
    for name in names:
        with suppress(ImportError):
            return import_module(name)
    raise ImportError(f"install {' or '.join(names[-2:])}")


_DECODERS = {"gzip": _gzip, "x-gzip": _gzip, "deflate": _deflate, "br": _brotli, "zstd": _zstd}


# A browser shows a text file inside an HTML page of its own, which begins in one of these ways.
_START = re.compile(
    rb"""\s{0,9}(?:<!doctype[^>]{0,200}>\s{0,9})?<html[^>]{0,200}>(?:
        (?:<head>.{0,2000}?</head>)?<body[^>]{0,200}><pre[^>]{0,200}>(?![^<]*<(?!/pre>))
        |<head></head><body>(?!\s*<)  # a file that was served as text/html
    )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_END = re.compile(rb"</(?:pre|body)>", re.IGNORECASE)
# Two patterns for lower-case text are many times faster than one pattern that ignores case.
_RULES = re.compile(rb"allow\s*:"), re.compile(rb"delay\s*:")
# What a browser escapes in text, and the quotes that some renderers escape too. `&` must be last.
_ESCAPES = {
    b"&lt;": b"<",
    b"&gt;": b">",
    b"&nbsp;": b"\xc2\xa0",
    b"&quot;": b'"',
    b"&#39;": b"'",
    b"&amp;": b"&",
}
# The browser's windows-1252 has characters for the five bytes that Python's leaves out.
# This is a codec's table, since `str.translate` on 2 MiB would stall the event loop.
_WINDOWS_1252 = codecs.charmap_build(
    "".join(bytes([n]).decode("cp1252", "ignore") or chr(n) for n in range(256))
)


def is_text_view(body: bytes) -> bool:
    """Whether a body is the page in which a browser shows a text file."""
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
    # If rules follow the closing tag, this is the site's own HTML, and those rules count too.
    return text + rest if _has_rule(rest.lower()) else text


def _has_rule(text: bytes) -> bool:
    return any(rule.search(text) for rule in _RULES)


def _as_served(text: bytes) -> bytes:
    """A browser reads UTF-8 that names no charset as windows-1252. Undo that, if it happened."""
    for table in (_WINDOWS_1252, None):  # None is Latin-1
        with suppress(UnicodeError):
            return codecs.charmap_encode(text.decode(), "strict", table)[0].decode().encode()
    return text
