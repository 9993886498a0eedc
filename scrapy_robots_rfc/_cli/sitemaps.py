"""Reading and downloading sitemaps (sitemaps.org, protocol 0.9)."""

import io
import re
from typing import NamedTuple
from xml.parsers import expat

from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK

from .. import RobotsForbidden
from .._rfc.display import describe, printable
from .crawl import cause_of
from .targets import Target
from .terminal import InputError

SIZE_LIMIT = 50 * 1024 * 1024  # the protocol's own

_DEEPEST_ELEMENT = 50
_ENTRIES = {"urlset": "url", "sitemapindex": "sitemap"}
_XML = re.compile(rb"(?:\xef\xbb\xbf)?(\s*)<|\xff\xfe<|\xfe\xff\0<")


class Sitemap(NamedTuple):
    """Each `<loc>` with its line number. Those of an index lead to more sitemaps."""

    is_index: bool
    locations: list[tuple[int, str]]


def is_xml(file: io.BufferedReader) -> bool:
    return bool(_XML.match(file.peek(1024)))


def read_within_limit(file: io.BufferedReader, name: str) -> bytes:
    body = file.read(SIZE_LIMIT + 1)
    if len(body) > SIZE_LIMIT:
        raise InputError(f"{name} is longer than 50 MiB, the limit for a sitemap")
    return body


def parse(body: bytes, name: str) -> Sitemap:
    """Refuse broken XML. Scrapy's reader repairs it, and drops parts of URLs as it does."""
    start = _XML.match(body)
    blanks = start[1] if start and start[1] else b""  # templates leave them, and XML forbids them
    reader = _Reader(blanks.count(b"\n"))
    try:
        return reader.read(body.replace(blanks, b"", 1))
    except expat.ExpatError as error:
        why = f"broken XML ({expat.ErrorString(error.code)})"
    except (LookupError, ValueError) as error:  # also an encoding that expat does not have
        why = str(error)
    raise InputError(f"{name}, line {reader.line} is no sitemap: {why}")


class _Reader:
    """One pass over one sitemap's XML."""

    def __init__(self, lines_skipped: int) -> None:
        self._lines_skipped = lines_skipped
        self._root = ""
        self._open: list[str] = []
        self._wanted: list[str] = []
        self._text: list[str] | None = None  # inside an entry's <loc>
        self._text_line = 0
        self._locations: list[tuple[int, str]] = []
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._characters
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._entity

    @property
    def line(self) -> int:
        return self._parser.CurrentLineNumber + self._lines_skipped

    def read(self, body: bytes) -> Sitemap:
        self._parser.Parse(body, True)
        return Sitemap(self._root == "sitemapindex", self._locations)

    def _start(self, tag: str, attributes: object) -> None:
        prefix, _, name = tag.lower().rpartition(":")
        if not self._open:
            if name not in _ENTRIES:
                raise ValueError(f"it has <{printable(tag, 40)}> for <urlset> or <sitemapindex>")
            self._root = name
            prefix += ":" if prefix else ""
            # By its whole path, since extensions have a <loc> too, as for an image.
            self._wanted = [prefix + part for part in (name, _ENTRIES[name], "loc")]
        self._open.append(tag.lower())
        if len(self._open) > _DEEPEST_ELEMENT:
            raise ValueError(f"elements are nested more than {_DEEPEST_ELEMENT} deep")
        if self._open == self._wanted:
            self._text, self._text_line = [], self.line

    def _characters(self, text: str) -> None:
        if self._text is not None:
            self._text.append(text)

    def _end(self, tag: str) -> None:
        if self._text is not None and self._open == self._wanted:
            self._locations.append((self._text_line, "".join(self._text).strip()))
            self._text = None
        self._open.pop()

    def _entity(self, *details: object) -> None:
        raise ValueError("it has XML entities of its own, which are not read")


async def download(crawler: Crawler, sitemap: Target) -> bytes:
    """Fetch as the crawl fetches a page, so that robots.txt and its delay apply to each hop."""
    assert crawler.engine
    meta = {"allow_offsite": True, "download_maxsize": SIZE_LIMIT, "download_warnsize": 0}
    request = sitemap.request.replace(callback=NO_CALLBACK, meta=meta)
    try:
        response = await crawler.engine.download_async(request)
    except RobotsForbidden as error:
        cause = cause_of(error.reason, error.rule, error.line)
        why = f"{error.agent} may not fetch it, or what it redirects to: {cause}"
        raise InputError(f"{sitemap.shown} is skipped, since {why}") from None
    except Exception as error:
        raise InputError(f"cannot fetch {sitemap.shown} ({describe(error)})") from None
    if response.status != 200:
        raise InputError(f"cannot fetch {sitemap.shown} (HTTP {response.status})")
    return response.body
