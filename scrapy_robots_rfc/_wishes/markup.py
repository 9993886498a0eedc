"""Searching a response with its own parser."""

from typing import Any

from scrapy.http import TextResponse

XHTML = "http://www.w3.org/1999/xhtml"


def select(response: TextResponse, query: str) -> list[Any]:
    """Return what an XPath finds. The response keeps its tree, so a callback parses no more."""
    # parsel 1.8 to 1.10 try each body as JSON first, whatever the response's type.
    try:
        selector = response.selector
    except RecursionError:
        return []
    if selector.type == "json":
        return []
    return list(selector.root.xpath(query, namespaces={"xhtml": XHTML}, smart_strings=False))
