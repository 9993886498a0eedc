"""scrapy-splash: robots.txt goes past the renderer, unless only the renderer is let in."""

from scrapy import Request
from scrapy.http import Response

from ..._scrapy.downloader import Download
from ..hops import HOP, Hop
from .stack import Meta, Stack, only

_SPLASH = "splash"
_KEPT = ("dont_send_headers", "slot_policy", "splash_headers", "splash_url")


class Splash(Stack):
    """Knows when our request needs the renderer, and asks it for nothing but the text."""

    keys = (_SPLASH,)

    def __init__(self, always: bool) -> None:
        self._always = always

    def inherit(self, cause: Meta, hop: Hop) -> Meta:
        args = only(cause[_SPLASH].get("args"), ("proxy",))
        if not (self._always or hop.rendered or args):  # the renderer's proxy is not ours to use
            hop.passed_renderer = True
            return {}
        return {_SPLASH: {**only(cause[_SPLASH], _KEPT), "endpoint": "render.html", "args": args}}

    async def download(self, send: Download, request: Request) -> Response:
        request.meta[HOP].status_is_lost = True
        return await send(request)
