"""Telling a file's format by its first lines, and reading it as that."""

import io
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from select import select

from ..inputs import LineTooLong, is_url, numbered_lines
from ..terminal import InputError
from . import objects, tables
from .records import (
    AUDIT_LOG,
    BOM,
    JSON,
    JSON_LINES,
    LONGEST_RECORD_MIB,
    TEXT,
    URL_LIST,
    Layout,
    Line,
    OnBadRow,
    UrlRecord,
    bare,
)
from .sitemaps import parse_sitemap, read_within_limit

_FIRST_LINES = 20  # a spreadsheet may have a title above its header
_FIRST_LINES_WITH_COMMENTS = 10_000  # and with empty lines
_EMPTY_LINES = re.compile(rb"(?:\xef\xbb\xbf)*\s*\n")
_MARKUP = re.compile(rb"(?:\s|\xef\xbb\xbf)*<[?!A-Za-z_](?!\w*://)|[\xfe\xff]{2}[\s\0\xfe\xff]*<")
_ARRAY = re.compile(r'\[[\s\ufeff]*(?:[\[\]{"]|\Z)')
_BINARY = re.compile(r"[\0-\x08]|\A(?:BZh\d|PAR1|%PDF-)")

_Read = Callable[[OnBadRow], Iterator[UrlRecord]]


class UrlFile:
    """One pass through an open file, which may be a pipe. Raises `InputError` if it is bad."""

    def __init__(
        self, file: io.BufferedReader, name: str, field: str, is_kept: bool = False
    ) -> None:
        """`is_kept` says that its records will be copied, and so need their text."""
        self._is_kept = is_kept
        self.name = name
        self.is_empty = False
        self._file = file
        self._field = field
        skipped = 0
        while empty := _EMPTY_LINES.match(file.peek(1024)):
            skipped += file.read(empty.end()).count(b"\n")
        open_as = self._as_xml if _MARKUP.match(file.peek(1024)) else self._as_text
        self.layout, self.records = open_as(skipped)

    @property
    def has_more(self) -> bool:
        """Whether more can be read without a wait for the other end of a pipe."""
        file = self._file
        return file.seekable() or (os.name == "posix" and bool(select([file], [], [], 0)[0]))

    def _as_xml(self, skipped: int) -> tuple[Layout, _Read]:
        name = self.name
        body = read_within_limit(self._file, name)
        sitemap = parse_sitemap(body, name, skipped, name if is_url(name) else "", self._is_kept)
        self.is_empty = next(sitemap.records(), None) is None
        return sitemap.layout, lambda _: sitemap.records()

    def _as_text(self, skipped: int) -> tuple[Layout, _Read]:
        name = self.name
        field = self._field
        self._text = io.TextIOWrapper(self._file, **TEXT)  # which closes the file when it is freed
        rest = numbered_lines(self._text, name, LONGEST_RECORD_MIB, skipped)
        first = self._first_lines(rest)
        lines = chain(first, rest)
        first = [one for one in first if bare(one[1])]
        self.is_empty = not first
        bom = BOM if first and first[0][1].startswith(BOM) else ""
        texts = [text for _, line in first if not (text := bare(line)).startswith("# ")]
        start = texts[0] if texts else ""
        self._reject_other_kinds(start)

        if _ARRAY.match(start):
            layout = Layout(JSON, bom)
            if objects.is_laid_out_as_feed([line for _, line in first]):
                feed = objects.texts_in_feed(lines, name)
                return layout, partial(objects.records_of, feed, layout, field)
            return layout, partial(objects.records_in_array, lines, layout, name, field)
        if not start.startswith("{") and (header := tables.find_header(first, field)):
            number, layout = header
            below = (one for one in lines if one[0] > number)
            return layout, partial(tables.rows, below, layout, field)
        if any(map(objects.is_of_audit_log, texts[:2])):
            layout = Layout(AUDIT_LOG, bom)
            return layout, partial(objects.requests_let_through, lines, layout, name)
        if any(text.startswith("{") for text in texts[:2]):
            layout = Layout(JSON_LINES, bom)
            return layout, partial(objects.records_of, lines, layout, field)
        tables.reject_columns(first, name, field)
        layout = Layout(URL_LIST, bom)
        return layout, partial(tables.listed, lines, layout, field, tables.title_in(first))

    def _first_lines(self, lines: Iterator[Line]) -> list[Line]:
        """Read enough to tell the format. A pipe's first URL does not wait for the lines after."""
        first: list[Line] = []
        filled = 0
        try:
            for number, line in islice(lines, _FIRST_LINES_WITH_COMMENTS):
                first.append((number, line))
                filled += bool(bare(line)) and not bare(line).startswith("# ")
                if filled == _FIRST_LINES or (not self.has_more and tables.has_a_url(line)):
                    break
        except LineTooLong as error:
            if not filled and _ARRAY.match(bare(error.start)):
                raise objects.too_long_an_array(self.name) from None
            raise
        return first

    def _reject_other_kinds(self, start: str) -> None:
        if re.match(r"WARC/\d", start):
            raise InputError(
                f"{self.name} is a WARC file, which is not read; list its URLs with"
                " `warcio index -f warc-target-uri`, and give that with --field warc-target-uri"
            )
        if start.startswith("PK\3\4"):
            raise InputError(
                f"{self.name} is a spreadsheet or a ZIP archive, and not text; save it as CSV,"
                " or unpack it"
            )
        if _BINARY.search(start):
            raise InputError(f"{self.name} is not UTF-8 text, plain or gzipped; save it as that")
        if start == "{":
            raise InputError(
                f"{self.name} is JSON, but not an array of records; `jq -c` can convert it to one"
                " record on each line"
            )
