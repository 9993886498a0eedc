"""What the commands are given: files, standard input, and URLs as someone typed them."""

import io
import json
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import IO, Any, AnyStr, NamedTuple

from scrapy import Request
from tldextract import TLDExtract

from .._core.text import printable, public_url
from .._rfc.lines import SIZE_LIMIT
from .._rfc.origins import Origin, origin_of
from .terminal import InputError, complain

STDIN = "-"
MIB = 1024 * 1024
NO_HOST = "http://robots.invalid"  # goes before a bare path, so that Scrapy escapes it as in a URL

_GZIP_START = b"\x1f"  # only one of its two bytes, since a pipe may not have the second yet
_GZIP_FORMAT = 31  # as zlib names it

_SITE = re.compile(r"www\.|[\w-]+(?:\.[\w-]+)+(?::\d+)?/")
_HOST = re.compile(r"[\w.:%-]+")
_ADDRESS = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(?P<port>\d+))?(?=[/?#]|\Z)")
_LOCAL = re.compile(r"[\d.]+|\[.*|(?:.*\.)?localhost", re.IGNORECASE)
_PRIVATE_SUFFIXES = ("corp", "example", "home", "internal", "invalid", "lan", "local", "test")
is_bare_name = re.compile(r"[\w-]+(?:\.[\w-]+)+\.?").fullmatch  # with no scheme, port or path
_FILE_WORDS = frozenset({"robots", "sitemap", "txt", "urls", "xml"})
# This matches more than a valid login, since an unescaped password is often why a URL is invalid.
_MAYBE_LOGIN = re.compile(r"\A(\w+://|)[^/:@]*:(?!//).*@")
# Most URLs hold nothing that could part two of them, and need none of the slower checks.
is_plainly_one_url = re.compile(r"https?://[\w.-]+(?::\d+)?/[\w./?=&%+~-]*", re.ASCII).fullmatch
# A list of images may also hold `data:` URIs. After a file's name, a comma also ends the URL if a
# relative link or an empty item follows it.
_BEFORE_A_URL = re.compile(
    r"(?<![\s,;|])([\s,;|]+)(?=(?:https?|ftp)://|data:\w+/"
    r"|(?:(?<=\.[a-z]{3},)|(?<=\.[a-z]{4},))(?:/|\Z))",
    re.IGNORECASE,
)
# What `cat` makes of two lists if the first has no line end. An archive's URL has a slash there.
_RUN_TOGETHER = re.compile(r"[^?#]*(?<!%\w)[^\W_]\ufeff?https?://")
_WORDS_AFTER_A_FILE = re.compile(r"[^?#]*/[^?#/\s]*\.[A-Za-z]{2,5}\s[^./]*\Z")
_AUDIT_RECORD = re.compile(
    rb'(?m)^(?:\xef\xbb\xbf)?[ \t]*\{\s*"v": ?\d+,\s*"type": ?"(?:run|robots|request)"'
)


class Target(NamedTuple):
    """A URL to judge, with the request that a spider would make for it."""

    shown: str  # as it was typed, but without a login
    request: Request
    origin: Origin


class LineTooLong(InputError):
    def __init__(self, message: str, start: str) -> None:
        super().__init__(message)
        self.start = start  # of a line of text


class BytesAfterGzip(Exception):
    """A whole and sound gzip file has something else after its end."""


class _Gunzipped(io.RawIOBase):
    """Python's `gzip` has one class of error for bytes after the end and for a wrong checksum."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._member = zlib.decompressobj(_GZIP_FORMAT)
        self._packed = b""  # read from the file, and not unpacked yet

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        """Nothing seeks. Readers ask this to learn that they need not fear a wait for a pipe."""
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            packed = self._packed or self._file.read1()
            if self._member.eof:
                if not packed:
                    return 0
                self._packed = packed.lstrip(b"\0")  # padding
                if self._packed.startswith(_GZIP_START):
                    self._member = zlib.decompressobj(_GZIP_FORMAT)
                elif self._packed:
                    raise BytesAfterGzip("more bytes follow its end")
                continue
            plain = self._member.decompress(packed, len(buffer))
            self._packed = self._member.unused_data or self._member.unconsumed_tail
            if plain:
                buffer[: len(plain)] = plain
                return len(plain)
            if not (packed or self._member.eof):
                raise EOFError("it is cut short")


def name_of(path: str) -> str:
    return "standard input" if path == STDIN else path


def stdin_once(paths: Sequence[str | None]) -> None:
    if paths.count(STDIN) > 1:
        raise InputError("standard input can be read only once")


def open_file(path: str) -> io.BufferedReader:
    try:
        return open(0 if path == STDIN else path, "rb", closefd=path != STDIN)
    except OSError as error:
        if is_url(path):
            raise InputError(f"{path} is a URL, and a file is needed here") from None
        hint = "; a URL needs its https:// here" if _SITE.match(path) else ""
        raise InputError(f"cannot read {name_of(path)}: {error.strerror}{hint}") from None


@contextmanager
def unpacked(file: io.BufferedReader, name: str) -> Iterator[io.BufferedReader]:
    """Undo gzip, if the content is in it. Standard input and downloads have no suffix to go by."""
    with file:
        try:
            if not file.peek(1).startswith(_GZIP_START):
                yield file
            else:
                yield io.BufferedReader(_Gunzipped(file))
        except (BytesAfterGzip, EOFError, zlib.error) as error:
            raise InputError(f"{name} is a damaged gzip file ({error})") from None


def numbered_lines(
    file: IO[AnyStr], name: str, most_mib: int, number: int = 0
) -> Iterator[tuple[int, AnyStr]]:
    """Number the lines after line `number`. The limit keeps an endless line out of memory."""
    while line := file.readline(limit := most_mib * MIB):
        number += 1
        if len(line) == limit:
            start = line[:100] if isinstance(line, str) else ""
            raise LineTooLong(f"{name}: line {number} is longer than {most_mib} MiB", start)
        yield number, line


def json_object(text: str | bytes) -> dict[str, Any]:
    """Parse one record, or raise ValueError."""
    try:
        record = json.loads(text)
    except (RecursionError, ValueError) as error:
        raise ValueError(f"it is not JSON ({getattr(error, 'msg', error)})") from None
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    return record


def read_robots(path: str) -> bytes:
    with unpacked(open_file(path), name_of(path)) as file:
        body = file.read(SIZE_LIMIT + 1)
    # Anything can be read as a robots.txt, and a log would pass for one that allows everything.
    if _AUDIT_RECORD.search(body):
        raise InputError(
            f"{name_of(path)} is an audit log, and a robots.txt is needed here;"
            " `scrapy robots audit` reads logs"
        )
    return body


def is_url(source: str) -> bool:
    return "://" in source


def url_or_path(source: str) -> str:
    """Add a scheme to a FILE|URL argument if no such file exists and it looks like a site."""
    address = _ADDRESS.match(source)
    url = _with_scheme(source)
    if not address or url == source or os.path.lexists(source.partition("/")[0]):
        return source
    host, port = address.groups()
    if not (port or _is_site(host.lower())):
        return source
    complain(f"there is no file {source}, so it is read as {url}")
    return url


def _is_site(host: str) -> bool:
    """A mistyped `robots.txt.new` must not be fetched, although `.new` is a real suffix."""
    if _LOCAL.fullmatch(host):
        return host.count(".") == 3 or not host[0].isdigit()
    if _FILE_WORDS.intersection(host.split(".")):
        return False
    return bool(_public_suffixes()(host).suffix)


@cache
def _public_suffixes() -> TLDExtract:
    # With these arguments tldextract uses its bundled list of suffixes, and downloads nothing.
    return TLDExtract(suffix_list_urls=(), cache_dir=None)


def _ends_as_a_host(name: str) -> bool:
    """Whether a dotted word may be a site's name, unlike `export.csv`, `v1.2` or `12.03.2026`."""
    if _LOCAL.fullmatch(name):
        return _is_site(name)
    return name.rpartition(".")[2] in _PRIVATE_SUFFIXES or bool(_public_suffixes()(name).suffix)


def quoted(url: str) -> str:
    """Quote an invalid URL for an error message, without any password in it."""
    return '"{}"'.format(printable(_MAYBE_LOGIN.sub(r"\1", url), 200))


def target_at(url: str) -> Target:
    """Read a whole URL, or raise ValueError."""
    if not re.match(r"(?:https?|ftp)://", url, re.IGNORECASE):
        raise ValueError("it does not start with http://, https:// or ftp://")
    try:
        request = Request(url)
        origin = origin_of(request.url)
    except ValueError:  # its message may quote part of a password
        origin = None
    if origin is None or not _HOST.fullmatch(origin.hostname):
        raise ValueError("its host or port is not valid")
    return Target(public_url(url), request, origin)


def urls_in(text: str) -> list[str]:
    """Split a field that may hold several URLs, as Scrapy's CSV feeds join a list with commas."""
    if is_plainly_one_url(text):
        return [text]
    first, *rest = _BEFORE_A_URL.split(text.strip())
    urls = [first] if first else []
    for separator, url in zip(rest[::2], rest[1::2], strict=True):
        # In /compare?pages=http://a,http://b the comma parts two values of one URL's query.
        is_inside = urls and urls[-1].count("://") > 1 and not re.search(r"\s", separator)
        is_inside = is_inside and urls[-1].split("/", 3)[:3] != url.split("/", 3)[:3]
        if is_inside or (urls and "?" in urls[-1] and url[:1] in ("/", "")):
            urls[-1] += separator + url
        elif url:
            urls.append(url)
    return urls


def target_for(text: str, paths: bool) -> Target:
    """Read a URL, with or without its scheme, or a bare path if `paths`. Raise ValueError."""
    if len(text) > MIB:
        raise ValueError("it is longer than 1 MiB")
    if is_plainly_one_url(text):
        return target_at(text)
    if re.search("[\0\ud800-\udfff\ufffd]", text):
        raise ValueError("it is not UTF-8 text")
    if len(urls_in(text)) > 1 or _RUN_TOGETHER.match(text):
        raise ValueError("it holds a second URL")
    if re.search("[\t\r\n]", text):  # Scrapy would drop those, and join what stands around them
        raise ValueError("it holds a tab or a line end")
    if _WORDS_AFTER_A_FILE.match(text):
        raise ValueError("more text follows the file's name. Write a URL's own blank as %20")
    if text.endswith(("\u200b", "\ufeff")):
        raise ValueError("it ends in an invisible character")
    if is_bare_name(text) and not _ends_as_a_host(text.lower().rstrip(".")):
        raise ValueError("it looks like a title or a file's name. If it is a site, add its scheme")
    if not text.startswith("/"):
        return target_at(_with_scheme(text))
    if text.startswith("//") and _SITE.match(text, 2):
        raise ValueError("it lacks its scheme")
    if not paths:
        raise ValueError("it lacks its scheme and host; a bare path needs --file, in `check`")
    return target_at(NO_HOST + text)._replace(shown=text)


def _with_scheme(text: str) -> str:
    """Assume HTTPS for a site's name, and HTTP for what looks like a development server."""
    address = _ADDRESS.match(text)
    if address is None:
        return text
    host, port = address.groups()
    local = _LOCAL.fullmatch(host)
    if host.startswith(".") or host.isdecimal() or not ("." in host or port or local):
        return text  # more likely a word, or a path that lacks its slash
    secure = port in ("443", "8443") if port else not local
    return f"{'https' if secure else 'http'}://{text}"
