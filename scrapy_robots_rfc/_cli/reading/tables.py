"""Reading tables and lists of URLs, and telling one from the other."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from ..._core.text import printable
from ..inputs import MIB, is_bare_name, is_plainly_one_url, quoted, urls_in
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
_STARTS_AS_URL = re.compile(r"\S*://|/|[\w-]+\.[\w.:-]+/")
_QUOTED = re.compile(r'"([^"]*)"')
# A URL may hold a separator too, as in /map/52.5,13.4/x or /a;jsessionid=1. These are the places
# where one more likely ends a cell: after a file's name, and before a media type, a date or a URL.
_SURE_END = (
    r'(?:\A[^?]*\.[A-Za-z]{2,5}|")SEP(?!\w+=)'
    r'|SEP(?:\Z|[\s"]|(?:text|image|application)/|\d+/\d+/\d+|\w+://)'
)
# These count only if several rows agree: after the last slash, and before a word with a slash.
_LIKELY_END = _SURE_END + r"|SEP(?!\w+=)[^/]*\Z|SEP[A-Za-z]+/"
# A row that is alone has no others to show that a separator late in its query belongs there.
_LONE_END = _SURE_END + r"|\?.*SEP[^=&]*\Z"
# What follows a separator in a URL: ;jsessionid=1, /wiki/Paris,_Texas or /Paris,%20Texas.
_NO_CELL = r"(?![_+%]|\w+[=:])"
_CELL_AFTER_A_FILE = re.compile(rf"[^?,;|]*/[^?,;|/]*\.[A-Za-z]{{2,5}}[,;|]{_NO_CELL}")
_CELL_AT_THE_END = re.compile(rf"[^?]*/[^?,;|/]*[,;|]{_NO_CELL}[^?/]*\Z")
_COORDINATES = re.compile(r"\d\.\d+,-?\d+\.\d")
_FILE_ENDING = re.compile(r"\.[A-Za-z]\w{1,4}(?:\?|\Z)")

_SECOND_COLUMN = "is not a URL: a second column seems to follow it. If that is part of the URL,"
_ANOTHER_TABLE = "another table starts here, so the rest is not read; give it a file of its own"


def has_a_url(line: str) -> bool:
    return not bare(line).startswith("#") and bool(_HAS_URL.search(bare(line)))


def find_header(first: list[Line], field: str) -> tuple[int, Layout] | None:
    """Return the number of the line that has a column `field`, and the table's layout."""
    found = None
    above: list[str] = []
    for number, line in first:
        if found and has_a_url(line):
            break
        if layout := _header_in(line, field):
            if any(_is_a_record(text, layout, field) for text in above):
                break
            found = number, layout._replace(head="".join(above) + line)
            if layout.columns[1:]:  # the word alone may also be the title of a wider table
                break
        above.append(line)
    return found


def _header_in(line: str, field: str) -> Layout | None:
    if field.lower() not in line.lower() or bare(line).startswith("# "):
        return None
    for separator in _SEPARATORS:
        columns = _names(_cells(line, separator))
        if field.lower() in columns and not any(map(_STARTS_AS_URL.match, columns)):
            # With one column, a comma or a semicolon is part of the URL.
            return Layout(CSV, line, columns, separator if columns[1:] else "\t")
    return None


def _is_a_record(line: str, layout: Layout, field: str) -> bool:
    """A title may name a site. But a line with a URL in the URL's column must not be skipped."""
    cells = _cells(line, layout.separator)
    at = layout.columns.index(field.lower())
    return any(re.fullmatch(r"\w+://\S*", cell.strip()) for cell in cells[:1] + cells[at : at + 1])


def reject_columns(first: list[Line], name: str, field: str) -> None:
    """Raise `InputError` if the first lines of what is to be read as a list look like a table."""
    texts = [text for _, line in first if not (text := bare(line)).startswith("#")]
    start = next((at for at, text in enumerate(texts) if has_a_url(text)), min(len(texts), 2) - 1)
    rows = [text for text in texts if has_a_url(text)] or texts[start:]  # leaves out a total
    header = texts[start - 1] if start > 0 else ""
    beside = re.search(
        r"(?i)\bX([^\w./-])\w|\w([^\w./-])X\b".replace("X", re.escape(field)), header
    )
    if beside and rows and all((beside[1] or beside[2]) in row for row in rows):
        raise InputError(
            f'{name} has no column "{field}" in its header, {quoted(header)}; --field names the'
            " column with the URL, and commas, semicolons, tabs or bars must part the columns"
        )
    if not rows or any(map(_QUOTED.fullmatch, rows)):
        return
    is_named_table = re.search(r"(?i)\.[ct]sv(\.gz)?$", name)
    for separator, word in _SEPARATORS.items():
        if not all(separator in row for row in rows):
            continue
        if separator in header:
            raise InputError(
                f'{name} has no column "{field}" in its header, {quoted(header)};'
                " --field names the column with the URL"
            )
        ends = (_LIKELY_END if rows[1:] else _LONE_END).replace("SEP", re.escape(separator))
        if separator == "\t" or is_named_table or any(re.search(ends, row) for row in rows):
            advice = f'Add a header that names the URL\'s column "{field}"'
            if separator != "\t":
                advice += f'. If the {word} belong to the URLs, add "{field}" alone as a first line'
            raise InputError(
                f"{name} seems to have columns, with {word} between them and no header:"
                f" {quoted(rows[0])}. {advice}"
            )


def title_in(first: list[Line]) -> int | None:
    """Return the first line's number, if that alone is a mere name, as `export.zip` may be."""
    lines = [(number, text) for number, line in first if not (text := bare(line)).startswith("#")]
    names = [number for number, text in lines if is_bare_name(text.strip('"'))]
    return names[0] if lines[1:] and names == [lines[0][0]] else None


def listed(
    lines: Iterator[Line], layout: Layout, field: str, title: int | None, on_bad_row: OnBadRow
) -> Iterator[UrlRecord]:
    for number, line in lines:
        url = bare(line)
        if not url or url.startswith("#"):
            continue
        if number == title:
            advice = "Put # before it, or add its scheme if it is a site"
            on_bad_row(number, f"{quoted(url)} is not a URL: it looks like a title. {advice}")
            continue
        if is_plainly_one_url(url):
            yield UrlRecord([url], line.lstrip(BOM), number, layout)
            continue
        if _starts_another_table(line, field):
            on_bad_row(number, _ANOTHER_TABLE)
            return
        if in_quotes := _QUOTED.fullmatch(url):
            url = in_quotes[1].strip()
        elif re.search(r"\s", url) and has_a_url(url):
            why = "blanks or tabs part it into columns. In a list, write a URL's blank as %20"
            on_bad_row(number, f"{quoted(url)} is not a URL: {why}")
            continue
        elif _may_have_a_cell(url):
            advice = f'put it in quotes, or add "{field}" as the first line of the list'
            on_bad_row(number, f"{quoted(url)} {_SECOND_COLUMN} {advice}")
            continue
        yield UrlRecord([url], line.lstrip(BOM), number, layout)


def _starts_another_table(line: str, field: str) -> bool:
    layout = _header_in(line, field)
    return bool(layout and layout.columns[1:])


def _may_have_a_cell(url: str) -> bool:
    """Whether a line may be a URL and a cell. /a,html may be, and /a,1,b.html is one URL."""
    if _CELL_AFTER_A_FILE.match(url):
        return True
    return bool(_CELL_AT_THE_END.match(url)) and not (
        _FILE_ENDING.search(url) or _COORDINATES.search(url)
    )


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
        elif len(cells) == 1 and _starts_another_table(text, field):
            on_bad_row(number, _ANOTHER_TABLE)
            return
        elif any(map(str.strip, cells[width:])):
            on_bad_row(number, f"it has {len(cells)} cells, and the header has {width}")
        elif len(cells) == 1 < width and _has_another_separator(cell, width):
            on_bad_row(number, "its columns have another separator than the header's")
        elif width == 1 and cell == bare(text) and _is_wider_than_one(cell):
            on_bad_row(number, f"{quoted(cell)} {_SECOND_COLUMN} put it in quotes")
        elif cell or (may_be_empty(field) and at < len(cells)):
            yield UrlRecord(urls_in(cell), text, number, layout)
        else:
            on_bad_row(number, f'its "{printable(field)}" is empty')


def _has_another_separator(cell: str, width: int) -> bool:
    """Whether a row that lacks the header's separator would fill its columns with another one."""
    counts = (cell.count(separator) for separator in (*_SEPARATORS, " "))
    return max(counts) >= width - 1 or _may_have_a_cell(cell)


def _is_wider_than_one(cell: str) -> bool:
    """Under a header of one column, only the plainest signs of a second one count."""
    return any(
        _CELL_AFTER_A_FILE.match(url)
        or (" " in url and has_a_url(url) and not _FILE_ENDING.search(url))
        for url in urls_in(cell)
    )


def _cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(_reader(iter([line]), separator))
    return []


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
