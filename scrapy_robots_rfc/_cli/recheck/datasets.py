"""Reading stored records: JSON Lines, Scrapy's JSON feeds, CSV, URL lists and audit logs.

A file's format is told by its first lines. Each record keeps its text, so that `--keep` can write
it out byte for byte, whatever the encoding of its other fields.
"""

import csv
import io
import json
import os
import re
import shutil
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import islice
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from ..._core.text import printable
from ..audit_records import DAMAGE, VERSIONS, withdraws_a_verdict
from ..inputs import MIB, STDIN, json_object, name_of, numbered_lines, open_file, unpacked
from ..terminal import InputError

JSON_LINES, JSON, CSV, URL_LIST, AUDIT_LOG = "JSON Lines", "JSON", "CSV", "URL list", "audit log"
TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}

_LONGEST_RECORD = 64 * MIB
_FIRST_LINES = 20  # a spreadsheet may have a title above its header
_SEPARATORS = ",;\t|"
_BOM = "\ufeff"
_BINARY = re.compile(r"[\0-\x08]|\A(?:BZh\d|PAR1)")
_BRACKETS = ("[", "]", "[]", "][")  # "][" is where a second crawl has appended its feed

_Line = tuple[int, str]  # with its number
OnBadRow = Callable[[int, str], None]  # gets the line's number, and what is wrong


class Layout(NamedTuple):
    """What records need around them to make a file of their format."""

    format: str
    head: str = ""  # the text before the first record
    columns: tuple[str, ...] = ()  # in lower case
    separator: str = ""


class DatasetRecord(NamedTuple):
    url: str
    text: str
    line: int
    layout: Layout


class Dataset:
    """One input, which can be read more than once."""

    def __init__(self, path: str, field: str) -> None:
        self.name = name_of(path)
        self._path = path
        self._field = field
        self._copy = None  # of a pipe, which could be read only once
        with open_file(path) as file:
            self.stat = os.fstat(file.fileno())
            if path == STDIN or not file.seekable():
                self._copy = TemporaryFile()  # noqa: SIM115
                shutil.copyfileobj(file, self._copy)
        self._header_line = 0
        self.is_empty = self.has_allowed_requests = False
        self.layout = self._find_layout()

    def records(self, on_bad_row: OnBadRow = lambda line, why: None) -> Iterator[DatasetRecord]:
        """Raise `InputError` if the file cannot be read to its end."""
        read = {CSV: self._rows, URL_LIST: self._urls}.get(self.layout.format, self._objects)
        return read(self._lines(), on_bad_row)

    def _open(self) -> io.BufferedReader:
        if self._copy is None:
            return open_file(self._path)
        self._copy.flush()
        os.lseek(self._copy.fileno(), 0, os.SEEK_SET)
        return open(self._copy.fileno(), "rb", closefd=False)

    def _lines(self) -> Generator[_Line, None, None]:
        with unpacked(self._open(), self.name) as binary, io.TextIOWrapper(binary, **TEXT) as file:
            yield from numbered_lines(file, self.name, _LONGEST_RECORD // MIB)

    # The format

    def _find_layout(self) -> Layout:
        with closing(self._lines()) as lines:
            first = list(islice((one for one in lines if _bare(one[1])), _FIRST_LINES))
        texts = [text for _, line in first if not (text := _bare(line)).startswith("# ")]
        if not texts:
            self.is_empty = not first
            return Layout(URL_LIST)
        start, bom = texts[0], _BOM * first[0][1].startswith(_BOM)
        if _BINARY.search(start):
            raise InputError(f"{self.name} is not UTF-8 text, plain or gzipped; save it as that")
        if start.startswith("<"):
            raise InputError(f"{self.name} is XML; `scrapy robots check --urls` reads sitemaps")
        if start in _BRACKETS:
            return Layout(JSON, bom)
        if start == "{" or re.match(r'\[\s*[{"]', start):
            raise InputError(
                f"{self.name} is JSON, but not laid out as a feed; `jq -c` can convert it to one"
                " record on each line"
            )
        if not start.startswith("{") and (layout := self._find_header(first)):
            return layout
        if any(text.startswith("{") for text in texts[:2]):
            is_log = any(map(_is_of_audit_log, texts[:2]))
            return Layout(AUDIT_LOG if is_log else JSON_LINES, bom)
        # A URL may hold a comma too. A file that starts with a URL is a table only if named so.
        is_named_csv = re.search(r"(?i)\.[ct]sv(\.gz)?$", self._path)
        has_columns = any(all(one in text for text in texts[:2]) for one in _SEPARATORS)
        if (is_named_csv or not re.match(r"\w+://|#", start)) and has_columns:
            raise InputError(
                f'{self.name} has no column "{self._field}" in its header,'
                f' "{printable(start, 200)}"; --field names the column with the URL'
            )
        return Layout(URL_LIST, bom)

    def _find_header(self, first: list[_Line]) -> Layout | None:
        head = ""
        for number, line in first:
            head += line
            if _bare(line).startswith("# "):
                continue
            if "://" in line:
                break  # the records have begun
            for separator in _SEPARATORS:
                with suppress(csv.Error):
                    columns = _names(next(_reader(iter([line]), separator)))
                    if self._field.lower() in columns:
                        self._header_line = number
                        # With one column, a comma or a semicolon is part of the URL.
                        return Layout(CSV, head, columns, separator if columns[1:] else "\t")
        return None

    # The records

    def _urls(self, lines: Iterator[_Line], on_bad_row: OnBadRow) -> Iterator[DatasetRecord]:
        for number, line in lines:
            url = _bare(line)
            if url and not url.startswith("#"):
                yield DatasetRecord(url.strip('"'), line.lstrip(_BOM), number, self.layout)

    def _rows(self, lines: Iterator[_Line], on_bad_row: OnBadRow) -> Iterator[DatasetRecord]:
        layout, field = self.layout, self._field.lower()
        rows = _rows_in((one for one in lines if one[0] > self._header_line), layout, on_bad_row)
        for number, text, cells in rows:
            at, width = layout.columns.index(field), len(layout.columns)
            url = cells[at].strip() if at < len(cells) else ""
            if _is_header(cells, field, at):
                layout = layout._replace(head=text.lstrip(_BOM), columns=_names(cells))
            elif any(map(str.strip, cells[width:])):
                on_bad_row(number, f"it has {len(cells)} cells, and the header has {width}")
            elif url:
                yield DatasetRecord(url, text, number, layout)
            elif any(map(str.strip, cells)):
                on_bad_row(number, f'its "{self._field}" is empty')

    def _objects(self, lines: Iterator[_Line], on_bad_row: OnBadRow) -> Iterator[DatasetRecord]:
        layout = self.layout
        is_log = layout.format == AUDIT_LOG
        withdrawn = self._withdrawn() if is_log else Counter()
        for number, line in self._joined(lines) if layout.format == JSON else lines:
            text = line.lstrip(_BOM)
            if layout.format == JSON:
                text = "" if text.strip() in _BRACKETS else text.rstrip().removesuffix(",")
            if not text or text.isspace():
                continue
            try:
                item = json_object(text)
                if not is_log:
                    yield DatasetRecord(_url_in(item, self._field), text, number, layout)
                elif not self._was_let_through(item):
                    continue
                elif withdrawn[request := _request_of(item)]:
                    withdrawn[request] -= 1
                else:
                    yield DatasetRecord(_url_in(item, "url"), text, number, layout)
            except ValueError as error:
                on_bad_row(number, str(error))

    def _joined(self, lines: Iterator[_Line]) -> Iterator[_Line]:
        """Join the lines of each record that FEED_EXPORT_INDENT has spread over several."""
        first, indent, record = 0, "", io.StringIO()
        for number, line in lines:
            if first and line.startswith((f"{indent} ", f"{indent}\t", f"{indent}}}")):
                record.write(line)
                if record.tell() > _LONGEST_RECORD:
                    raise InputError(f"{self.name}: the record at line {first} is over 64 MiB")
                continue
            if first:
                yield first, record.getvalue()
            first = number if _bare(line) == "{" else 0
            if first:
                indent, record = line.lstrip(_BOM).partition("{")[0], io.StringIO()
                record.write(line)
            else:
                yield number, line
        if first:
            yield first, record.getvalue()

    def _was_let_through(self, record: dict[str, Any]) -> bool:
        """Whether a record of an audit log is a request that the crawl did not drop."""
        if record.get("v", 1) not in VERSIONS:
            version = printable(json.dumps(record["v"]), 20)
            raise InputError(f"{self.name} is an audit log of version {version}, which is too new")
        self.has_allowed_requests |= record.get("verdict") == "allow"
        is_dropped = record.get("verdict") == "disallow" and record.get("mode") != "report"
        return record.get("type") == "request" and not is_dropped

    def _withdrawn(self) -> Counter[tuple[str, str]]:
        """Count the requests of an audit log that were let through, but gave the crawl no page."""
        requests: Counter[tuple[str, str]] = Counter()
        for _, line in self._lines():
            if '"withdrawn"' in line or '"refusal"' in line:  # spares parsing all the others
                with suppress(*DAMAGE):
                    if withdraws_a_verdict(record := json_object(line.lstrip(_BOM))):
                        requests[_request_of(record)] += 1
        return requests


def _is_of_audit_log(text: str) -> bool:
    with suppress(ValueError):
        return json_object(text).keys() >= {"v", "type", "run", "time"}
    return False


def _request_of(record: dict[str, Any]) -> tuple[str, str]:
    return str(record.get("run")), str(record.get("url"))


def _bare(line: str) -> str:
    return line.lstrip(_BOM).strip()


def _names(cells: list[str]) -> tuple[str, ...]:
    return tuple(cell.strip().lower() for cell in cells)


def _is_header(cells: list[str], field: str, at: int) -> bool:
    """Scrapy writes the header again when it appends to a feed, perhaps with other columns.

    A record may have the field's name as a value too, so the cell where we expect a URL decides.
    """
    cell = cells[at].strip().lower() if at < len(cells) else field
    return bool(cell == field or re.fullmatch("[^.:]+", cell)) and field in _names(cells)


def _reader(lines: Iterator[str], separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(_LONGEST_RECORD)
    # Python 3.10 cannot read a NUL, which a page's text may hold.
    clean = (line.lstrip(_BOM).replace("\0", "\ufffd") for line in lines)
    return csv.reader(clean, delimiter=separator, skipinitialspace=True, strict=True)


def _rows_in(
    lines: Iterator[_Line], layout: Layout, on_bad_row: OnBadRow
) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each row's first line number, text and cells.

    A quote that is not closed would take the next rows with it, so their lines are read again.
    """
    taken: list[_Line] = []
    again: deque[_Line] = deque()

    def take() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            yield line[1]

    while True:
        try:
            for cells in _reader(take(), layout.separator):
                yield taken[0][0], "".join(text for _, text in taken), cells
                taken.clear()
            return
        except csv.Error as error:
            on_bad_row(taken[0][0], f"its quotes do not match ({error})")
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def _url_in(item: dict[str, Any], field: str) -> str:
    """Return a field's text. Letter case does not matter, and `a.b` is the `b` inside `a`."""
    value: Any = item
    for name in [field] if field in item else field.split("."):
        fields = value if isinstance(value, dict) else {}
        if name not in fields:
            name = next((key for key in fields if key.strip().lower() == name.lower()), name)
        if name not in fields:
            known = printable(", ".join(fields or item), 200) or "nothing"
            raise ValueError(f'it has no "{field}", but {known}; --field names the URL\'s field')
        value = fields[name]
    if isinstance(value, list) and len(value) == 1:  # as an ItemLoader leaves it
        value = value[0]
    if not isinstance(value, str):
        raise ValueError(f'its "{field}" is not text')
    return value.strip()
