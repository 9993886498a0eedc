"""What every format is read into. A record keeps its text, so `--keep` can copy it unchanged."""

from collections.abc import Callable
from typing import Any, NamedTuple

JSON_LINES = "JSON Lines"
JSON = "JSON"
CSV = "CSV"
URL_LIST = "URL list"
AUDIT_LOG = "audit log"
SITEMAP = "sitemap"  # or an RSS or Atom feed
SITEMAP_INDEX = "sitemap index"

# With these arguments, bytes that are not UTF-8 are written back as they were read.
TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
BOM = "\ufeff"
LONGEST_RECORD_MIB = 64

Line = tuple[int, str]  # with its number
OnBadRow = Callable[[int, str], None]  # gets the line's number, and what is wrong


class Layout(NamedTuple):
    """What records need around them to make a file of their format."""

    format: str
    head: str = ""  # the text before the first record
    columns: tuple[str, ...] = ()  # in lower case. A sitemap has its root's tag here.
    separator: str = ""
    tail: str = ""  # a sitemap's text after the last record


class UrlRecord(NamedTuple):
    urls: list[str]
    text: str
    line: int
    layout: Layout


def bare(line: str) -> str:
    return line.lstrip(BOM).strip()


def may_be_empty(field: str) -> bool:
    """An item with no images has empty `image_urls`, but one with an empty `url` is damaged."""
    return field.lower().endswith("urls")
