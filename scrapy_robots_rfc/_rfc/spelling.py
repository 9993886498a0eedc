"""The "compared form", into which both rules and URLs are put (RFC 9309 2.2.2, 2.2.3).

Visible ASCII stands for itself, and every other octet is an upper-case escape. `*` and `%` are
escaped where they are literal. A delimiter such as `/` stays as it came, escaped or not, since the
two mean different things. A rule's value in this form is a "pattern", and a URL's path and query
in this form are a "target".
"""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import product
from string import hexdigits
from urllib.parse import unquote

from .lines import CHUNK
from .origins import host_named

# Ends every target, and replaces a rule's final `$`. The anchor then matches as any character does.
END = "\0"

_VISIBLE = bytes(range(0x21, 0x7F))
_VISIBLE_LINES = _VISIBLE + b"\n"
_ESCAPED = [f"%{octet:02X}" for octet in range(256)]
# Tables for `str.translate`. In rules, LF stays as their separator and `*` as the wildcard.
_RULE_OCTETS = [chr(n) if n in _VISIBLE_LINES else _ESCAPED[n] for n in range(256)]
_URL_OCTETS = [chr(n) if n in _VISIBLE and n not in b"*" else _ESCAPED[n] for n in range(256)]
_ESCAPES = {
    a + b: chr(n) if (n := int(a + b, 16)) in _VISIBLE and n not in b"%*#/?&=;+" else _ESCAPED[n]
    for a, b in product(hexdigits, repeat=2)
} | {"": "%25"}

_NORMAL_ESCAPE = r"(?:[0189A-F][0-9A-F]|2[0356ABF]|3[BDF])"  # already in compared form
_OTHER_ESCAPE = re.compile(rf"%(?!{_NORMAL_ESCAPE})([0-9A-Fa-f]{{2}}|)")
_PIECE = re.compile(rf"(?s).{{1,{CHUNK}}}[0-9A-Fa-f]{{0,2}}")  # never ends inside an escape

_AUTHORITY = r"[A-Za-z][A-Za-z0-9+.-]*://[^/?#]*"
_STAR = "*+" if sys.version_info >= (3, 11) else "*"  # possessive is faster, where `re` has it
_PLAIN = rf"[!\"$&-)+-~]{_STAR}"
_HOST = rf"[!\"$-.0->@-~]{_STAR}"
# Matches a URL that is already in compared form and has no `%2F`. Group 1 is its path and query.
# The empty alternative lets a URL without escapes skip the repeat, which halves the time.
plain_url = re.compile(
    rf"https{_STAR}://{_HOST}(/{_PLAIN}(?:|(?:%(?!2F){_NORMAL_ESCAPE}{_PLAIN})+))"
).fullmatch
_ANY_URL = re.compile(rf"(?:{_AUTHORITY})?/?([^#]*)".encode())
# Groups: host, port, the rest.
_WHOLE_URL = re.compile(
    r"(?:https?|ftp)://(?:[^/?#]*@)?(\[[^/?#\]]*\]|[^/?#:\0]*)(?::([^/?#\0]*))?/?(.*)",
    re.IGNORECASE | re.DOTALL,
)
_LETTERS = re.compile(r"(?:%[89A-Fa-f][0-9A-Fa-f])+")
_LONGEST_HOST = 253 * 12  # with every letter as four escapes


def _normalize_escapes(text: str) -> str:
    if "%" not in text:
        return text
    parts = _OTHER_ESCAPE.split(text)
    parts[1::2] = map(_ESCAPES.__getitem__, parts[1::2])
    return "".join(parts)


def target_of(url: str | bytes) -> str:
    """Return the path and query of a URL in compared form, closed by `END`."""
    if isinstance(url, str):
        if plain := plain_url(url):  # most URLs have nothing to respell
            return plain[1] + END
        url = url.encode("utf-8", "surrogatepass")
    found = _ANY_URL.match(url.strip())
    assert found  # every part is optional
    return "/" + _normalize_escapes(found[1].decode("latin-1").translate(_URL_OCTETS)) + END


def patterns_of(values: Iterable[bytes]) -> list[str]:
    """Return rule values, less their trailing blanks, in compared form."""
    return compared_lines(list(values)).split("\n")[:-1]


def compared_lines(values: list[bytes]) -> str:
    """Return rule values in compared form, each ended by LF. One pass over all is the fastest."""
    joined = b"\n".join(values)
    if joined.translate(None, _VISIBLE_LINES):
        joined = b"\n".join(map(bytes.rstrip, values))
        if joined.translate(None, _VISIBLE_LINES):
            joined = b"\n".join(map(_escaped, joined.split(b"\n")))
    text = joined.decode() + "\n"
    if "$" in text:
        text = text.replace("$\n", END + "\n")
    if "%" in text:
        text = "".join(
            map(_normalize_escapes, _PIECE.findall(text) if len(text) > CHUNK else [text])
        )
        if "%2F" in text:
            text = "\n".join(map(fold_query, text.split("\n")))
    return text


def _escaped(value: bytes) -> bytes:
    if not value.translate(None, _VISIBLE):
        return value
    pieces = (value[at : at + CHUNK].decode("latin-1") for at in range(0, len(value), CHUNK))
    return "".join([piece.translate(_RULE_OCTETS) for piece in pieces]).encode()


def fold_query(text: str) -> str:
    """Read `%2F` as `/` after the first `?` (RFC 9309, Figure 4)."""
    path, mark, query = text.partition("?")
    return path + mark + query.replace("%2F", "/")


def rooted(pattern: str, allow: bool) -> str:
    """Add the first slash that a Disallow lacks. An Allow that lacks it becomes "", or no rule."""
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
    # Only letters are unescaped, so that no "/" or "?" gets into a host.
    host = host_named(_LETTERS.sub(lambda run: unquote(run[0]), found[1][:_LONGEST_HOST]).lower())
    port = (found[2] or "").lstrip("0")
    return host, "" if port in ("", "80", "443") else f":{port}", "/" + found[3]


def hosts_of(url: str | bytes) -> set[str]:
    """Return each way in which a rule can name a URL's host, as `split_url` gives it."""
    text = url if isinstance(url, str) else url.decode("utf-8", "replace")
    return _hosts_at("/".join(text.strip().split("/", 3)[:3]))


@lru_cache(maxsize=64)
def _hosts_at(origin: str) -> set[str]:
    if not (whole := split_url(origin)):
        return set()
    host, port, _ = whole
    names = {host}
    if len(host) <= 253 and ("xn--" in host or not host.isascii()):
        with suppress(UnicodeError):  # then it has no other spelling
            encoded = host.encode("idna")
            names |= {encoded.decode(), encoded.decode("idna")}
    # A rule that gives no port applies to every port.
    return names | {name + port for name in names}
