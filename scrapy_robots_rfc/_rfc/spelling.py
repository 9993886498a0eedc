"""The one form in which rules and URLs are compared (RFC 9309 2.2.2, 2.2.3).

Visible ASCII stands for itself and every other octet is an upper-case escape. `*` and `%` are
escaped where they are literal, and the delimiters keep whichever spelling they came in.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from string import hexdigits
from urllib.parse import unquote

# Closes every URL and stands for a rule's final `$`, which makes the anchor a plain literal.
END = "\0"

_VISIBLE = bytes(range(0x21, 0x7F))
_VISIBLE_LINES = _VISIBLE + b"\n"
_ESCAPED = [f"%{octet:02X}" for octet in range(256)]
# Tables for `str.translate`. A line feed parts one rule from the next, and `*` is a wildcard.
_RULE_OCTETS = [chr(n) if n in _VISIBLE_LINES else _ESCAPED[n] for n in range(256)]
_URL_OCTETS = [chr(n) if n in _VISIBLE and n not in b"*" else _ESCAPED[n] for n in range(256)]
_ESCAPES = {
    a + b: chr(n) if (n := int(a + b, 16)) in _VISIBLE and n not in b"%*#/?&=;+" else _ESCAPED[n]
    for a, b in product(hexdigits, repeat=2)
}

_SETTLED = r"(?:[0189A-F][0-9A-F]|2[0356ABF]|3[BDF])"  # escapes that are in compared form
_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_UNSETTLED = re.compile(rf"%(?!{_SETTLED})(..)")

_AUTHORITY = r"[A-Za-z][A-Za-z0-9+.-]*://[^/?#]*"
_PLAIN = r"[!\"$&-)+-~]*"
_PLAIN_URL = re.compile(rf"{_AUTHORITY}(/{_PLAIN}(?:%{_SETTLED}{_PLAIN})*)").fullmatch
_ANY_URL = re.compile(rf"(?:{_AUTHORITY})?/?([^#]*)".encode())
# Groups: host, port, the rest.
_WHOLE_URL = re.compile(
    r"(?:https?|ftp)://(?:[^/?#]*@)?(\[[^/?#\]]*\]|[^/?#:\0]*)(?::([^/?#\0]*))?/?(.*)",
    re.IGNORECASE | re.DOTALL,
)
_LONGEST_HOST = 253 * 12  # with every letter as four escapes


def _settle_escapes(text: str) -> str:
    if "%" not in text:
        return text
    parts = _UNSETTLED.split(_LONE_PERCENT.sub("%25", text))
    parts[1::2] = map(_ESCAPES.__getitem__, parts[1::2])
    return "".join(parts)


def target_of(url: str | bytes) -> str:
    """Return the path and query of a URL in compared form, closed by `END`."""
    if isinstance(url, str):
        if plain := _PLAIN_URL(url):  # most URLs have nothing to respell
            return plain[1] + END
        url = url.encode("utf-8", "surrogatepass")
    found = _ANY_URL.match(url.strip())
    assert found  # every part is optional
    return "/" + _settle_escapes(found[1].decode("latin-1").translate(_URL_OCTETS)) + END


def patterns_of(values: Iterable[bytes]) -> list[str]:
    """Return rule values in compared form. One pass over them all beats one pass each."""
    joined = b"\n".join(values) + b"\n"
    text = joined.decode("latin-1")
    if joined.translate(None, _VISIBLE_LINES):
        text = text.translate(_RULE_OCTETS)
    text = _settle_escapes(text.replace("$\n", END + "\n"))
    patterns = text.split("\n")[:-1]
    return list(map(fold_query, patterns)) if "%2F" in text else patterns


def fold_query(text: str) -> str:
    """Read `%2F` as `/` after the first `?` (Figure 4)."""
    path, mark, query = text.partition("?")
    return path + mark + query.replace("%2F", "/")


def rooted(pattern: str, allow: bool) -> str:
    """Repair a missing first slash, but never so that it opens anything. Empty means no rule."""
    if not pattern or pattern[0] in "/*":
        return pattern
    return "" if allow else "/" + pattern


def resolved(target: str) -> str:
    """Remove a target's `.` and `..` segments as a server does (RFC 3986 5.2.4)."""
    path, mark, query = target.removesuffix(END).partition("?")
    segments = path.split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept) + mark + query + END


def split_url(url: str) -> tuple[str, str, str] | None:
    """Return a whole URL's host, its `:port` unless that is a default, and its path and query."""
    if not (found := _WHOLE_URL.match(url)):
        return None
    host = unquote(found[1][:_LONGEST_HOST]).lower().rstrip(".")
    if not host.isascii():
        with suppress(UnicodeError):  # then it is no host that can be fetched
            host = host.encode("idna").decode()
    port = (found[2] or "").lstrip("0")
    return host, "" if port in ("", "80", "443") else f":{port}", "/" + found[3]
