"""Reading a Scrapy response: its directives and licences in headers and tags, and its links."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urljoin

from lxml import etree
from scrapy import Request, Selector
from scrapy.http import HtmlResponse, Response, TextResponse, XmlResponse
from scrapy.utils.response import get_base_url
from w3lib.encoding import read_bom
from w3lib.html import strip_html5_whitespace
from w3lib.url import canonicalize_url, safe_url_string

from .._admission.passages import judged_as
from .._optouts import rsl
from .._optouts.page import HEADERS, ROBOTS_HEADER, TAG_WORDS, Page, PageDirectives
from .._optouts.sources import HEADER, LICENSE, META, Reading, Said, linked
from .._rfc.names import ANYONE, Agent, tokens_of
from .._stacks.known import header_lines

_XHTML = "http://www.w3.org/1999/xhtml"
_LINKING = "{*}a", "{*}area", "{*}link"

# A page's tree takes up to 40 times its size, so a larger page is searched for its tags instead.
_LARGEST_PARSED = 256 * 1024
_MOST_FOUND = 1024 * 1024  # the bytes of the tags that such a search keeps
# The start of a comment, or a tag up to its ">". A quoted value may hold "<" and ">". The bound on
# the attributes is there because the regex takes memory for each.
_TAG = re.compile(rb"""<!--|<([a-z][^\s/>]*)(?:[^>=]+|=\s*(?:"[^"]*"|'[^']*')?){0,1000}""")
_WITH_PLAIN_TEXT = (b"script", b"style", b"title", b"textarea")  # markup inside these is no markup


def page_directives(response: Response, agent: Agent | None = None) -> PageDirectives:
    """Return what a response's `X-Robots-Tag` headers and robots meta tags ask of an agent."""
    tokens = tokens_of(_agent_of(response) if agent is None else agent)
    return page_in(response, tokens).directives()


def is_large_page(response: Response) -> bool:
    """Whether to read a response may take seconds, as it does if it has millions of tags."""
    is_page = isinstance(response, (HtmlResponse, XmlResponse))
    return is_page and len(response.body) > _LARGEST_PARSED


def page_in(response: Response, tokens: tuple[str, ...]) -> Page:
    return _page(response, _header_lines(response), _meta_tags(response, tokens), tokens)


def said_in(
    response: Response, url: str, tokens: tuple[str, ...], lacks_headers: bool
) -> tuple[Page, Said, list[Reading]]:
    """Return a page, what its response says of purposes, and the files that it links to."""
    lines = _header_lines(response)
    tags = _meta_tags(response, tokens)
    page = _page(response, lines, tags, tokens)
    header = Reading(HEADER, page.only("header"))
    if lacks_headers:
        header = header._replace(problem="the page came without them", is_checked=False)
    said = [header, Reading(META, page.only("meta"), is_checked=tags is not None)]
    targets = (rsl.links_in_header(line) for name, line in lines if name.lower() == "link")
    wanted = list(linked(LICENSE, url, dict.fromkeys(link for one in targets for link in one)))
    if tags is not None:
        links, texts = _licenses_in_head(response)
        said += _inline_licenses(texts)
        if links:
            assert isinstance(response, TextResponse)
            base = get_base_url(response.replace(url=url))  # a relay's response has the API's URL
            wanted += linked(LICENSE, base, dict.fromkeys(links))
    return (
        page,
        tuple(one._replace(in_response=True) for one in said),
        list({one.url: one._replace(in_response=True) for one in wanted}.values()),
    )


def _header_lines(response: Response) -> list[tuple[str, str]]:
    headers = response.headers
    return header_lines(response) or [
        (name, line.decode("latin-1")) for name in HEADERS for line in headers.getlist(name)
    ]


def _page(
    response: Response,
    lines: list[tuple[str, str]],
    tags: list[Any] | None,
    tokens: tuple[str, ...],
) -> Page:
    is_image = (response.headers.get("Content-Type") or b"").lstrip().lower().startswith(b"image/")
    pairs = ((_name_of(tag), tag.get("content")) for tag in tags or ())
    return Page(lines, filter(all, pairs), tokens, is_image)


def _licenses_in_head(response: Response) -> tuple[list[str], list[str]]:
    """Return the targets of the RSL `link` elements, and the texts of the `script` elements.

    Outside `head` they cover only their parent element, and so say nothing of the page.
    """
    assert isinstance(response, TextResponse)
    links = []
    texts = []
    for tag in _license_tags(response):
        is_link = tag.tag.endswith("link")
        if target := tag.get("href" if is_link else "src", "").strip():
            if not is_link or rsl.is_link_to_license(tag.get("rel", ""), tag.get("type")):
                links.append(target)
        elif not is_link:  # in XHTML, the licence's elements are part of the page's tree
            children = (etree.tostring(child, encoding="unicode") for child in tag)
            texts.append((tag.text or "") + "".join(children))
    return links, texts


def _license_tags(response: TextResponse) -> list[Any]:
    """Return the `link` and `script` elements of RSL's type that the author has put in `head`."""
    if not is_large_page(response):
        tags = _of_rsl(_select(response, "{*}link", "{*}script") or ())
        if all(any(rsl.name_of(one) == "head" for one in tag.iterancestors()) for tag in tags):
            return tags
    # A parser ends `head` at the first stray `div` or text, so here we go by the page as written.
    body = response.text.encode("utf-8", "replace")
    lowered = body.lower()
    wanted = rsl.MEDIA_TYPE.encode()
    end_of_head = max(lowered.rfind(b"</head"), 0) or lowered.rfind(b"<body")
    found = bytearray(b"<html>")
    for name, start, end in _tags_in(lowered, lowered.rfind(wanted, 0, max(end_of_head, 0))):
        if name == b"body" or len(found) > _MOST_FOUND:
            break
        if name in (b"link", b"script") and lowered.find(wanted, start, end) >= 0:
            found += body[start:end] + (b">" if name == b"link" else b"</script>")
    return _of_rsl(Selector(text=found.decode()).root.iter("link", "script"))


def _of_rsl(tags: Iterable[Any]) -> list[Any]:
    return [tag for tag in tags if rsl.is_media_type(tag.get("type", ""))]


def _inline_licenses(texts: list[str]) -> list[Reading]:
    if sum(map(len, texts)) > rsl.INLINE_LIMIT:
        return [Reading(LICENSE, problem=f"it is larger than {rsl.INLINE_LIMIT // 1024} KiB")]
    return [Reading(LICENSE, _inline_license(text)) for text in dict.fromkeys(texts)]


_inline_license = lru_cache(maxsize=32)(rsl.License.inline)  # a site's pages mostly share one


def _name_of(tag: Any) -> str:
    """Return a tag's name. Authors who cannot set a header write `<meta http-equiv=...>`."""
    header = tag.get("http-equiv", "").strip().lower()
    return str(tag.get("name") or ("robots" if header == ROBOTS_HEADER else header))


def _agent_of(response: Response) -> Agent:
    request = response.request
    if request is None:
        return ANYONE
    return judged_as(request) or request.headers.get("User-Agent") or ANYONE


def _meta_tags(response: Response, tokens: tuple[str, ...]) -> list[Any] | None:
    """Return the meta tags, or None if the response is no page in which we can look for them."""
    if isinstance(response, HtmlResponse):
        name = "meta"
    elif isinstance(response, XmlResponse) and _XHTML.encode() in response.body:
        name = f"{{{_XHTML}}}meta"
    else:
        return None
    return _search(response.body, tokens) if is_large_page(response) else _select(response, name)


def _search(body: bytes, tokens: tuple[str, ...]) -> list[Any]:
    """Parse nothing of a page but the meta tags that may have one of the names which we read."""
    if (encoding := read_bom(body)[0]) and encoding != "utf-8":  # UTF-16 or UTF-32
        body = body.decode(encoding, "replace").encode()
    lowered = body.lower()
    names = [one.lower().encode() for one in (*TAG_WORDS, *tokens)]
    has_name = re.compile(b"|".join(map(re.escape, names))).search
    # Most pages have those names only near their start, and nothing after that need be searched.
    tags = bytearray(b"<html>")
    for name, start, end in _tags_in(lowered, max(map(lowered.rfind, names))):
        if name == b"meta" and has_name(lowered, start, end):
            tags += body[start : min(end, start + _MOST_FOUND)] + b">"
            if len(tags) >= _MOST_FOUND:
                break
    return list(Selector(text=tags.decode("utf-8", "replace")).root.iter("meta"))


def _tags_in(lowered: bytes, last: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name, start and end of each tag, as far as the place `last`.

    A tag ends before its ">". An element with plain text, such as a script, ends after that text.
    """
    end = 0
    while 0 <= end < last and (tag := _TAG.search(lowered, end)):
        start, end = tag.span()
        if tag[1] is None:
            end = lowered.find(b"-->", start + 2)
            continue
        if tag[1] in _WITH_PLAIN_TEXT and not tag[0].endswith(b"/"):
            end = lowered.find(b"</" + tag[1], end)
        yield tag[1], start, end if end >= 0 else len(lowered)


def _select(response: TextResponse, *names: str) -> list[Any] | None:
    """Return the elements of these names. The response keeps its tree for the callback."""
    # parsel 1.8 to 1.10 try each body as JSON first, whatever the response's type.
    try:
        selector = response.selector
    except RecursionError:
        return None
    if selector.type == "json":
        return None
    # An XPath would take a third as long as the parse. What follows </html> may be beside the root.
    roots = selector.root, *selector.root.itersiblings()
    return [element for root in roots for element in root.iter(*names)]


class Links:
    """The URLs that one page links to."""

    def __init__(self, response: Response) -> None:
        self._urls: set[str] = set()
        self._canonical: set[str] | None = None
        if not isinstance(response, (HtmlResponse, XmlResponse)):
            return
        base = get_base_url(response)
        for href in {tag.get("href") for tag in _select(response, *_LINKING) or ()} - {None}:
            # `follow` spells a query in the page's encoding, and a plain `Request` in UTF-8.
            for encoding in {"utf-8", "utf-8" if href.isascii() else response.encoding}:
                with suppress(ValueError):
                    url = urljoin(base, strip_html5_whitespace(href))
                    self._urls.add(safe_url_string(url, encoding).partition("#")[0])
        self._urls.discard(response.url.partition("#")[0])  # a callback may retry its own page

    def __contains__(self, request: Request) -> bool:
        if request.method not in ("GET", "HEAD"):
            return False
        if request.url.partition("#")[0] in self._urls:
            return True
        return _canonical(request.url) in self.canonical()

    def canonical(self) -> set[str]:
        """Return the URLs in the form in which a link extractor may have put them."""
        if self._canonical is None:
            self._canonical = set(map(_canonical, self._urls))
        return self._canonical


def _canonical(url: str) -> str:
    try:
        return canonicalize_url(url)
    except ValueError:
        return url
