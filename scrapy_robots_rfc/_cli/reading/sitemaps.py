"""Reading the URLs in a sitemap (sitemaps.org, protocol 0.9), or in an RSS or Atom feed."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import urljoin

from lxml import etree
from w3lib.encoding import html_to_unicode

from ..._core.text import printable
from ..inputs import MIB, BytesAfterGzip
from ..terminal import InputError
from .records import SITEMAP, SITEMAP_INDEX, Layout, UrlRecord

SIZE_LIMIT = 50 * MIB  # what the protocol allows for one sitemap

_DEEPEST_ELEMENT = 50
# For each root element, the path from there to an entry's URL. The whole path has to match, since
# extensions such as images have a <loc> too, and a feed has a <link> of its own.
_PATHS = {
    "urlset": ("url", "loc"),
    "sitemapindex": ("sitemap", "loc"),
    "rss": ("channel", "item", "link"),
    "rdf": ("item", "link"),  # RSS 1.0
    "feed": ("entry", "link"),  # Atom
}
# What templates and plug-ins leave before the XML declaration, where XML forbids it. The
# declaration goes too, since the text is already decoded.
_PROLOG = re.compile(r"(?:[\s\ufeff]+|<!--.*?-->|<\?xml.*?\?>)*", re.DOTALL)
_HTML = re.compile(r"(?i)<(?:!doctype\s+html|html|head|body|meta|title|script|div|h1|br|p|a)[\s/>]")
# An "&" that starts none of XML's own references. In CDATA and comments it is plain text anyway.
_BARE_AMPERSAND = re.compile(
    r"(<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z))"
    r"|&(?!(?:amp|lt|gt|quot|apos|#[0-9]+|#x[0-9a-fA-F]+);)",
    re.DOTALL,
)
_TAG = re.compile(
    r"<!\[CDATA\[.*?\]\]>|<!--.*?-->|<\?.*?\?>"
    r"""|<(?P<end>/?)(?P<name>[^\s/>!?]+)(?:\s(?:[^>"']|"[^"]*"|'[^']*')*?)?(?P<empty>/?)>""",
    re.DOTALL,
)
_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'


class Sitemap(NamedTuple):
    layout: Layout
    records: Callable[[], Iterator[UrlRecord]]


class _Location(NamedTuple):
    entry: int  # which of the file's entries it is in, from 0
    line: int
    url: str


def read_within_limit(file: io.BufferedReader, name: str) -> bytes:
    """Read a sitemap's bytes. The script that wrote it may have printed more after its gzip."""
    body = bytearray()
    with suppress(BytesAfterGzip):
        while chunk := file.read1(MIB):
            body += chunk
            if len(body) > SIZE_LIMIT:
                raise InputError(f"{name} is longer than 50 MiB, the limit for a sitemap")
    return bytes(body)


def parse_sitemap(
    body: bytes, name: str, lines_skipped: int = 0, url: str = "", with_text: bool = False
) -> Sitemap:
    """Raise `InputError` for broken XML, since lxml's repairs would damage URLs or lose some.

    Only `--keep` needs the records' text, for which we go through the file a second time.
    """
    text = html_to_unicode(None, body)[1]
    prolog = _PROLOG.match(text)
    assert prolog
    if _HTML.match(text, prolog.end()):
        raise InputError(f"{name} is an HTML page, and not a sitemap or a list of URLs")
    lines_skipped += prolog[0].count("\n")
    xml = _BARE_AMPERSAND.sub(lambda found: found[1] or "&amp;", text[prolog.end() :])
    # Many sitemaps use a prefix that they do not declare, which only `recover` lets pass.
    events = etree.iterparse(
        io.BytesIO(xml.encode()),
        ("start", "end"),
        recover=True,
        resolve_entities=False,
        remove_comments=True,
        remove_pis=True,
    )
    entries = _Entries(name, url)
    try:
        locations = list(entries.read(events))
        faults = [(fault.line, fault.message) for fault in events.error_log.filter_from_fatals()]
    except etree.XMLSyntaxError as error:
        faults = [(error.lineno or 1, error.msg)]
    for line, why in faults:
        where = f"{name}, line {line + lines_skipped}"
        raise InputError(f"{where} is not a sitemap: broken XML ({printable(why.strip(), 200)})")
    layout = Layout(SITEMAP_INDEX if entries.root == "sitemapindex" else SITEMAP)
    texts: list[str] = []
    if with_text:
        layout, texts = _cut_up(xml, entries.wanted[:-1], layout)

    def records() -> Iterator[UrlRecord]:
        for entry, in_entry in groupby(locations, lambda one: one.entry):
            _, lines, urls = zip(*in_entry, strict=True)
            text = texts[entry] if with_text else ""
            yield UrlRecord(list(urls), text, lines[0] + lines_skipped, layout)

    return Sitemap(layout, records)


def _cut_up(xml: str, entry_path: list[str], layout: Layout) -> tuple[Layout, list[str]]:
    """Part well-formed XML into what stands around its entries, and each entry as it is written."""
    around: list[str] = []
    entries: list[str] = []
    path: list[str] = []
    root = ""
    done = 0  # how far the text has been given to one of the two
    for tag in _TAG.finditer(xml):
        if tag["name"] and not tag["end"]:
            root = root or tag[0]
            path.append(tag["name"].lower())
            if path == entry_path:
                around.append(xml[done : tag.start()].rstrip())
                done += len(around[-1])
        if tag["end"] or tag["empty"]:
            if path == entry_path:
                entries.append(xml[done : tag.end()])
                done = tag.end()
            path.pop()
    head = _DECLARATION + "".join(around)
    return layout._replace(head=head, columns=(root,), tail=xml[done:]), entries


class _Entries:
    """Finds each entry's URL among the elements that the parser reports."""

    def __init__(self, name: str, url: str) -> None:
        self._name = name
        self._url = url
        self.root = ""
        self.wanted: list[str] = []  # the elements that lead to an entry's URL

    def read(self, events: Iterator[tuple[str, Any]]) -> Iterator[_Location]:
        path: list[str] = []
        entry = 0
        for event, element in events:
            if event == "start":
                path.append(_name_of(element))
                if len(path) == 1:
                    self._start_root(element)
                elif len(path) > _DEEPEST_ELEMENT:
                    raise self._error(f"elements are nested more than {_DEEPEST_ELEMENT} deep")
                continue
            if path == self.wanted and (url := self._url_in(element)) is not None:
                yield _Location(entry, element.sourceline, url)
            entry += path == self.wanted[:-1]
            path.pop()
            # The tree of a full sitemap would take gigabytes, so each part goes once it is read.
            if path and path[: len(self.wanted)] != self.wanted:
                while element.getprevious() is not None:
                    del element.getparent()[0]

    def _start_root(self, element: Any) -> None:
        tag = _name_of(element)
        prefix, colon, self.root = tag.rpartition(":")
        if self.root == "items":
            raise InputError(
                f"{self._name} is an XML feed of items, which is not read; export them as JSON"
                " Lines, JSON or CSV"
            )
        if self.root not in _PATHS:
            roots = "<urlset>, <sitemapindex>, <rss> or <feed>"
            raise self._error(f"it is XML with <{printable(tag, 40)}> in place of {roots}")
        if (dtd := element.getroottree().docinfo.internalDTD) is not None and dtd.entities():
            raise self._error("it has XML entities of its own, which are not read")
        prefix = "" if self.root == "rdf" else prefix + colon  # its entries are not RDF's own
        self.wanted = [tag, *(prefix + name for name in _PATHS[self.root])]

    def _url_in(self, element: Any) -> str | None:
        if self.root != "feed":
            return "".join(element.itertext()).strip()
        # An entry's page is its link with no `rel`, or with "alternate" (RFC 4287 4.2.7.2).
        link: str = element.get("href", "").strip()
        if not link or element.get("rel", "alternate") != "alternate":
            return None
        try:
            base = self._url
            for one in reversed([element, *element.iterancestors()]):
                base = urljoin(base, one.get("{http://www.w3.org/XML/1998/namespace}base", ""))
            return link if "://" in link else urljoin(base, link)
        except ValueError:
            raise self._error("a link or an xml:base is no URL") from None

    def _error(self, why: str) -> InputError:
        return InputError(f"{self._name} is not a sitemap: {why}")


def _name_of(element: Any) -> str:
    """Return a tag as it is written, in lower case. Sites often get the namespace itself wrong."""
    name: str = element.tag.rpartition("}")[2]
    return (f"{element.prefix}:{name}" if element.prefix else name).lower()
