"""How a download stack adapts our request for robots.txt. The cause is the page that needed it."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any

from scrapy import Request
from scrapy.http import Response

from ..._optouts.page import HEADERS
from ..._scrapy.downloader import Download
from ..records import Hop

Meta = Mapping[str, Any]


class Stack:
    """One package's way of sending a request, as it applies to robots.txt."""

    keys: tuple[str, ...]  # a cause with none of these in its meta is not this stack's
    off: Meta = MappingProxyType({})  # meta that switches its features off for our requests
    decodes_bodies = False  # it decompresses by itself, so we leave Accept-Encoding to it

    def inherit(self, cause: Meta, hop: Hop) -> Meta:
        """Return the meta that our request takes over from its cause."""
        raise NotImplementedError

    def takes(self, meta: Meta) -> bool:
        """Whether the stack would download a request that has passed every middleware."""
        return bool(meta.get(self.keys[0]))

    def has_queue(self, meta: Meta) -> bool:
        """Whether a request that the stack takes may wait in a queue of the stack's own."""
        return False

    async def download(self, send: Download, request: Request) -> Response:
        """Have `send` download our request, or a changed copy."""
        return await send(request)


def only(given: Any, keys: Collection[str]) -> dict[str, Any]:
    """Pick keys from a meta value, which may also be a mere flag."""
    return {k: v for k, v in given.items() if k in keys} if isinstance(given, Mapping) else {}


def set_header_lines(response: Response, lines: list[tuple[str, str]]) -> None:
    """Put the true lines of the headers with opt-outs in place of a stack's version of them."""
    for name in HEADERS:
        if values := [value for written, value in lines if written.lower() == name]:
            response.headers.setlist(name, values)
