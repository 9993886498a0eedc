"""Reading JSON Lines, JSON arrays and audit logs."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any

from ..._core.text import printable
from ..audit_records import DAMAGE, VERSIONS, withdraws_a_verdict
from ..inputs import MIB, json_object, urls_in
from ..terminal import InputError
from .records import BOM, LONGEST_RECORD_MIB, Layout, Line, OnBadRow, UrlRecord, bare, may_be_empty

_BRACKETS = ("[", "]", "[]", "][")  # "][" is where a second crawl has appended its feed
_BEFORE_AN_ITEM = re.compile(r"(?:[\s,\ufeff]|\]\s*\[)*")
_LONGEST = LONGEST_RECORD_MIB * MIB


def is_of_audit_log(text: str) -> bool:
    with suppress(ValueError):
        return json_object(text).keys() >= {"v", "type", "run", "time"}
    return False


def is_laid_out_as_feed(first: list[str]) -> bool:
    """Whether each record of an array starts a line, so that one can be read at a time."""
    texts = [text for line in first if (text := bare(line)) not in _BRACKETS]
    if bare(first[0]) not in _BRACKETS or not all(text[0] == "{" for text in texts[:1]):
        return False
    # With `json.dump(indent=0)` nothing shows where a record ends.
    return not any(line.startswith('"') for line in first)


def records_of(
    texts: Iterator[Line], layout: Layout, field: str, on_bad_row: OnBadRow
) -> Iterator[UrlRecord]:
    """Read the URLs in each record's text."""
    for number, line in texts:
        if bare(text := line.lstrip(BOM)):
            try:
                yield UrlRecord(_urls_of(json_object(text), field), text, number, layout)
            except ValueError as error:
                on_bad_row(number, str(error))


def texts_in_feed(lines: Iterator[Line], name: str) -> Iterator[Line]:
    for number, line in _joined(lines, name):
        if bare(line) not in _BRACKETS:
            yield number, line.rstrip().removesuffix(",")


def _joined(lines: Iterator[Line], name: str) -> Iterator[Line]:
    """Join the lines of each record that FEED_EXPORT_INDENT has spread over several."""
    first = 0
    indent = ""
    record = io.StringIO()
    for number, line in lines:
        if first and (line.isspace() or line.startswith(tuple(indent + c for c in " \t}"))):
            record.write(line)
            if record.tell() > _LONGEST:
                limit = f"{LONGEST_RECORD_MIB} MiB"
                raise InputError(f"{name}: the record at line {first} is over {limit}")
            continue
        if first:
            yield first, record.getvalue()
        first = number if bare(line) == "{" else 0
        if first:
            indent = line.lstrip(BOM).partition("{")[0]
            record = io.StringIO()
            record.write(line)
        else:
            yield number, line
    if first:
        yield first, record.getvalue()


def records_in_array(
    lines: Iterator[Line], layout: Layout, name: str, field: str, on_bad_row: OnBadRow
) -> Iterator[UrlRecord]:
    """Read an array of records or of URLs, whatever its lines are. It has to fit in memory."""
    items = enumerate(_items_in(lines, name), 1)
    for count, (number, text, item) in items:
        try:
            if not isinstance(item, str | dict):
                raise ValueError("it is neither a JSON object nor a URL")
            urls = [item.strip()] if isinstance(item, str) else _urls_of(item, field)
            yield UrlRecord(urls, text, number, layout)
        except ValueError as error:
            on_bad_row(number, f"record {count}: {error}")


def _items_in(lines: Iterator[Line], name: str) -> Iterator[tuple[int, str, object]]:
    """Yield the line number, text and value of each item of an array."""
    number, line = next(lines)
    whole = io.StringIO()
    whole.write(line)
    for _, line in lines:
        whole.write(line)
        if whole.tell() > _LONGEST:
            raise too_long_an_array(name)
    text = whole.getvalue().rstrip()
    decode = json.JSONDecoder().raw_decode
    start = 0
    end = text.index("[") + 1
    while True:
        gap = _BEFORE_AN_ITEM.match(text, end)
        assert gap
        number += text.count("\n", start, gap.end())
        start = gap.end()
        if start == len(text) - 1 and text[start] == "]":
            return
        try:
            item, end = decode(text, start)
        except (RecursionError, ValueError) as error:
            why = "it is cut short" if start == len(text) else getattr(error, "msg", error)
            raise InputError(f"{name}, line {number}: its JSON array is broken ({why})") from None
        yield number, text[start:end], item


def too_long_an_array(name: str) -> InputError:
    return InputError(
        f"{name} is a JSON array of over {LONGEST_RECORD_MIB} MiB whose records do not each start"
        " a line; `jq -c '.[]'` converts it to JSON Lines, which may have any size"
    )


def _urls_of(item: dict[str, Any], field: str) -> list[str]:
    """Return the URLs in a field. `a.b` is the `b` inside `a`, or inside each item of `a`."""
    values: list[Any] = [item]
    for name in [field] if field in item else field.split("."):
        found = [_member(value, name, item, field) for value in values]
        values = [one for each in found for one in (each if isinstance(each, list) else [each])]
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f'its "{field}" is not text')
    urls = [url for value in values for url in urls_in(value)]
    if not urls and not may_be_empty(field):
        raise ValueError(f'its "{field}" is empty')
    return urls


def _member(value: object, name: str, item: dict[str, Any], field: str) -> Any:
    """Look up a name, in any letter case."""
    fields = value if isinstance(value, dict) else {}
    if name not in fields:
        name = next((key for key in fields if key.strip().lower() == name.lower()), name)
    if name not in fields:
        known = printable(", ".join(fields or item), 200) or "nothing"
        raise ValueError(f'it has no "{field}", but {known}; --field names the URL\'s field')
    return fields[name]


def requests_let_through(
    lines: Iterator[Line], layout: Layout, name: str, on_bad_row: OnBadRow
) -> Iterator[UrlRecord]:
    """Read the requests of an audit log that gave the crawl a page.

    A later record may withdraw any of them, so they wait on the disk until the log has ended.
    """
    withdrawn: Counter[tuple[str, str]] = Counter()
    with TemporaryFile("w+", encoding="ascii") as waiting:
        for number, line in lines:
            if not bare(text := line.lstrip(BOM)):
                continue
            try:
                record = json_object(text)
            except ValueError as error:
                on_bad_row(number, str(error))
                continue
            request = str(record.get("run")), str(record.get("url"))
            if _was_let_through(record, name):
                print(json.dumps([number, text, *request]), file=waiting)
            with suppress(*DAMAGE):
                if withdraws_a_verdict(record):
                    withdrawn[request] += 1
        waiting.seek(0)
        for number, text, run, url in map(json.loads, waiting):
            if withdrawn[run, url]:
                withdrawn[run, url] -= 1
            else:
                yield UrlRecord([url], text, number, layout)


def _was_let_through(record: dict[str, Any], name: str) -> bool:
    if record.get("v", 1) not in VERSIONS:
        version = printable(json.dumps(record["v"]), 20)
        raise InputError(f"{name} is an audit log of version {version}, which is too new")
    is_dropped = record.get("verdict") == "disallow" and record.get("mode") != "report"
    return record.get("type") == "request" and not is_dropped
