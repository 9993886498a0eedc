"""Reading the URLs in a sitemap (sitemaps.org, protocol 0.9), or in an RSS or Atom feed."""

import re
from urllib.parse import urljoin
from xml.parsers import expat

from ..._core.text import printable
from ..terminal import InputError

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
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")
# What templates and plug-ins leave before the XML declaration, where XML forbids it.
_LEFTOVER = re.compile(rb"\s+|\xef\xbb\xbf|<!--.*?-->|<\?xml-.*?\?>", re.DOTALL)


def parse_sitemap(body: bytes, name: str, lines_skipped: int = 0, url: str = "") -> "Sitemap":
    """Raise `InputError` for broken XML. Scrapy's reader would repair it, and damage URLs."""
    encoding, start = None, 0
    if body.startswith(_UTF_16):
        encoding, body = "utf-8", body.decode("utf-16", "replace").encode()
    while leftover := _LEFTOVER.match(body, start):
        start = leftover.end()
    sitemap = Sitemap(lines_skipped + body.count(b"\n", 0, start), encoding, url)
    try:
        sitemap.parser.Parse(body[start:], True)
        return sitemap
    except expat.ExpatError as error:
        why = f"broken XML ({expat.ErrorString(error.code)})"
    except (LookupError, ValueError) as error:  # also an encoding that expat does not have
        why = str(error)
    raise InputError(f"{name}, line {sitemap.line} is not a sitemap: {why}")


class Sitemap:
    """Collects each entry's URL while `parser` reads the XML."""

    def __init__(self, lines_skipped: int, encoding: str | None, url: str) -> None:
        self._lines_skipped = lines_skipped
        self._root = ""
        self._open: list[str] = []  # the elements that the parser is inside
        self._bases = [url]  # in Atom, what a relative link starts from, inside each of those
        self._wanted: list[str] = []  # the value of `_open` at an entry's URL
        self._text: list[str] | None = None  # inside an entry's URL
        self._text_line = 0
        self.locations: list[tuple[int, str]] = []  # each with its line number
        self.parser = parser = expat.ParserCreate(encoding)
        parser.buffer_text = True
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._characters
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._entity

    @property
    def is_index(self) -> bool:
        """Whether the locations are those of more sitemaps."""
        return self._root == "sitemapindex"

    @property
    def line(self) -> int:
        return self.parser.CurrentLineNumber + self._lines_skipped

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open:
            self._start_root(tag)
        self._open.append(tag.lower())
        if len(self._open) > _DEEPEST_ELEMENT:
            raise ValueError(f"elements are nested more than {_DEEPEST_ELEMENT} deep")
        if self._root == "feed":
            self._start_in_atom(attributes)
        elif self._open == self._wanted:
            self._text, self._text_line = [], self.line

    def _start_root(self, tag: str) -> None:
        prefix, colon, self._root = tag.lower().rpartition(":")
        if self._root not in _PATHS:
            roots = "<urlset>, <sitemapindex>, <rss> or <feed>"
            raise ValueError(f"it has <{printable(tag, 40)}> for {roots}")
        prefix = "" if self._root == "rdf" else prefix + colon  # its entries are not RDF's own
        self._wanted = [tag.lower(), *(prefix + name for name in _PATHS[self._root])]

    def _start_in_atom(self, attributes: dict[str, str]) -> None:
        """An entry's page is its link with no `rel`, or with "alternate" (RFC 4287 4.2.7.2)."""
        base = urljoin(self._bases[len(self._open) - 1], attributes.get("xml:base", ""))
        self._bases[len(self._open) :] = [base]
        is_page = self._open == self._wanted and attributes.get("rel", "alternate") == "alternate"
        if is_page and (link := attributes.get("href", "").strip()):
            self.locations.append((self.line, link if "://" in link else urljoin(base, link)))

    def _characters(self, text: str) -> None:
        if self._text is not None:
            self._text.append(text)

    def _end(self, tag: str) -> None:
        if self._text is not None and self._open == self._wanted:
            self.locations.append((self._text_line, "".join(self._text).strip()))
            self._text = None
        self._open.pop()

    def _entity(self, *details: object) -> None:
        raise ValueError("it has XML entities of its own, which are not read")
