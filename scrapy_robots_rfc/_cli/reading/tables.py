"""Reading tables and lists of URLs, and telling one from the other."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from ..._core.text import printable
from ..inputs import MIB, quoted, urls_in
from ..terminal import InputError
from .records import (
    BOM,
    CSV,
    LONGEST_RECORD_MIB,
    Layout,
    Line,
    OnBadRow,
    UrlRecord,
    bare,
    may_be_empty,
)

_SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
_HAS_URL = re.compile(r"""://|(?:\A|[\s,;|"])(?:/|[\w-]+(?:\.[\w-]+)+(?::\d+)?/)""")
_QUOTED = re.compile(r'"([^"]*)"')
# A URL may hold a separator too, as in /map/52.5,13.4/x or /a;jsessionid=1. These are the places
# where one more likely ends a cell: after a file's name, and before a media type, a date or a URL.
_SURE_END = (
    r'(?:\A[^?]*\.[A-Za-z]{2,5}|")SEP(?!\w+=)'
    r'|SEP(?:\Z|[\s"]|(?:text|image|application)/|\d+/\d+/\d+|\w+://)'
)
_LIKELY_END = _SURE_END + r"|SEP(?!\w+=)[^/]*\Z"  # and after the last slash
_CELL_AFTER_A_FILE = re.compile(r"[^?,;|]*\.[A-Za-z]{2,5}[,;|](?!\w+[=:])[^/]*\Z")


def holds_a_url(line: str) -> bool:
    return not bare(line).startswith("#") and bool(_HAS_URL.search(bare(line)))


def find_header(first: list[Line], field: str) -> tuple[int, Layout] | None:
    """Return the number of the line that has a column `field`, and the table's layout."""
    head = ""
    for number, line in first:
        head += line
        if bare(line).startswith("# "):
            continue
        if re.search(r"(?:\A|[,;|\t])[\s\"]*\w+://", bare(line)):
            break  # the records have begun
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                columns = _names(next(_reader(iter([line]), separator)))
                if field.lower() in columns:
                    # With one column, a comma or a semicolon is part of the URL.
                    return number, Layout(CSV, head, columns, separator if columns[1:] else "\t")
    return None


def refuse_columns(first: list[Line], name: str, field: str) -> None:
    """Raise `InputError` if the first lines of what is to be read as a list look like a table."""
    texts = [text for _, line in first if not (text := bare(line)).startswith("#")]
    start = next((at for at, text in enumerate(texts) if holds_a_url(text)), min(len(texts), 2) - 1)
    rows = [text for text in texts if holds_a_url(text)] or texts[start:]  # leaves out a total
    if not rows or any(map(_QUOTED.fullmatch, rows)):
        return
    is_named_table = re.search(r"(?i)\.[ct]sv(\.gz)?$", name)
    for separator, word in _SEPARATORS.items():
        if not all(separator in row for row in rows):
            continue
        if start and separator in (header := texts[start - 1]):
            raise InputError(
                f'{name} has no column "{field}" in its header, {quoted(header)};'
                " --field names the column with the URL"
            )
        ends = (_LIKELY_END if rows[1:] else _SURE_END).replace("SEP", re.escape(separator))
        if separator == "\t" or is_named_table or any(re.search(ends, row) for row in rows):
            advice = f'Add a header that names the URL\'s column "{field}"'
            if separator != "\t":
                advice += f'. If the {word} belong to the URLs, add "{field}" alone as a first line'
            raise InputError(
                f"{name} seems to have columns, with {word} between them and no header:"
                f" {quoted(rows[0])}. {advice}"
            )


def listed(lines: Iterator[Line], layout: Layout, on_bad_row: OnBadRow) -> Iterator[UrlRecord]:
    for number, line in lines:
        url = bare(line)
        if not url or url.startswith("#"):
            continue
        if in_quotes := _QUOTED.fullmatch(url):
            url = in_quotes[1].strip()
        elif re.search(r"\s", url) and holds_a_url(url):
            why = "blanks or tabs part it into columns. In a list, write a URL's blank as %20"
            on_bad_row(number, f"{quoted(url)} is not a URL: {why}")
            continue
        elif _CELL_AFTER_A_FILE.match(url):
            why = "a second column seems to follow it. If that is part of the URL, put it in quotes"
            on_bad_row(number, f"{quoted(url)} is not a URL: {why}")
            continue
        yield UrlRecord([url], line.lstrip(BOM), number, layout)


def rows(
    lines: Iterator[Line], layout: Layout, field: str, on_bad_row: OnBadRow
) -> Iterator[UrlRecord]:
    """Read the lines below a table's header."""
    column = field.lower()
    for number, text, cells in _rows_in(lines, layout.separator, on_bad_row):
        at = layout.columns.index(column)
        width = len(layout.columns)
        cell = cells[at].strip() if at < len(cells) else ""
        if not any(map(str.strip, cells)) or (width == 1 and cell.startswith("#")):
            continue
        if _is_header(cells, column, at):
            layout = layout._replace(head=text.lstrip(BOM), columns=_names(cells))
        elif any(map(str.strip, cells[width:])):
            on_bad_row(number, f"it has {len(cells)} cells, and the header has {width}")
        elif len(cells) == 1 < width and _has_another_separator(cell, width):
            on_bad_row(number, "its columns have another separator than the header's")
        elif cell or (may_be_empty(field) and at < len(cells)):
            yield UrlRecord(urls_in(cell), text, number, layout)
        else:
            on_bad_row(number, f'its "{printable(field)}" is empty')


def _has_another_separator(cell: str, width: int) -> bool:
    """Whether a row that lacks the header's separator would fill its columns with another one."""
    return any(cell.count(separator) >= width - 1 for separator in (*_SEPARATORS, " "))


def _names(cells: list[str]) -> tuple[str, ...]:
    return tuple(cell.strip().lower() for cell in cells)


def _is_header(cells: list[str], field: str, at: int) -> bool:
    """Scrapy writes the header again when it appends to a feed, perhaps with other columns.

    A record may have the field's name as a value too, so the cell where we expect a URL decides.
    """
    cell = cells[at].strip().lower() if at < len(cells) else field
    return bool(cell == field or re.fullmatch("[^.:/]+", cell)) and field in _names(cells)


def _reader(lines: Iterator[str], separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(LONGEST_RECORD_MIB * MIB)
    # Python 3.10 cannot read a NUL, which a page's text may hold.
    clean = (line.lstrip(BOM).replace("\0", "\ufffd") for line in lines)
    return csv.reader(clean, delimiter=separator, skipinitialspace=True, strict=True)


def _rows_in(
    lines: Iterator[Line], separator: str, on_bad_row: OnBadRow
) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each row's first line number, text and cells.

    A quote that is not closed would take the next rows with it, so their lines are read again.
    """
    taken: list[Line] = []
    again: deque[Line] = deque()

    def take() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            yield line[1]

    while True:
        try:
            for cells in _reader(take(), separator):
                yield taken[0][0], "".join(text for _, text in taken), cells
                taken.clear()
            return
        except csv.Error as error:
            on_bad_row(taken[0][0], f"its quotes do not match ({error})")
            again.extendleft(reversed(taken[1:]))
            taken.clear()
