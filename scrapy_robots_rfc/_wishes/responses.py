"""Handing a response's headers and meta tags to the pure readers."""

from collections.abc import Iterator

from scrapy.http import HtmlResponse, Response, XmlResponse

from .._crawl.identity import JUDGED_AS
from .._rfc.names import ANYONE, Agent, tokens_of
from .._usage.page import HEADERS, Page, PageDirectives
from .markup import XHTML, select


def page_directives(response: Response, agent: Agent | None = None) -> PageDirectives:
    """Return what a response's `X-Robots-Tag` headers and robots meta tags ask of an agent."""
    tokens = tokens_of(_agent_of(response) if agent is None else agent)
    return page_of(response, tokens).directives()


def page_of(response: Response, tokens: tuple[str, ...]) -> Page:
    headers = response.headers
    lines = [(name, line.decode("latin-1")) for name in HEADERS for line in headers.getlist(name)]
    is_image = (headers.get("Content-Type") or b"").lstrip().lower().startswith(b"image/")
    return Page(lines, _meta_tags(response), tokens, is_image)


def _agent_of(response: Response) -> Agent:
    request = response.request
    if request is None:
        return ANYONE
    return JUDGED_AS.get(request) or request.headers.get("User-Agent") or ANYONE


def _meta_tags(response: Response) -> Iterator[tuple[str, str]]:
    if isinstance(response, HtmlResponse):
        query = "//meta"
    elif isinstance(response, XmlResponse) and XHTML.encode() in response.body:
        query = "//xhtml:meta"
    else:
        return
    for tag in select(response, query):
        if (name := tag.get("name")) and (content := tag.get("content")):
            yield name, content
