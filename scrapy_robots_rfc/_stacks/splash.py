"""scrapy-splash: robots.txt goes as plain HTTP wherever it can."""

import json
from collections.abc import Iterable

from scrapy import Request
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.settings import BaseSettings

from .._core.bodies import BadBody
from .._scrapy.downloader import Download
from .base import FileDownload, Meta, Stack, only

_SPLASH = "splash"
_SPLASH_KEPT = ("dont_send_headers", "slot_policy", "splash_headers", "splash_url")


class NoResponseFromSplash(BadBody):
    """Splash has failed, or does not tell how the site answered."""


class Splash(Stack):
    """Knows when our request needs the renderer, and asks it for nothing but the text."""

    keys = (_SPLASH,)
    notes = ("_splash",)

    def __init__(self, settings: BaseSettings, is_inherited: bool) -> None:
        self._always = is_inherited

    def inherit(self, cause: Meta, file: FileDownload) -> Meta:
        args = only(cause[_SPLASH].get("args"), ("proxy",))
        # If Splash is given a proxy, only Splash may be able to reach it, so we go through Splash.
        if not (self._always or file.rendered or args):
            file.passed_renderer = True
            return {}
        return {
            _SPLASH: {**only(cause[_SPLASH], _SPLASH_KEPT), "endpoint": "render.html", "args": args}
        }

    async def download_file(self, file: FileDownload, send: Download, request: Request) -> Response:
        """Ask for the page's history too, since Splash answers 200 whatever the site's status."""
        base, _, endpoint = request.url.rpartition("/")
        if endpoint not in ("render.html", "render.json"):  # a middleware's script, left as it is
            file.status_is_lost = True
            return await send(request)
        arguments = json.dumps({**json.loads(request.body), "html": 1, "history": 1})
        response = await send(request.replace(url=f"{base}/render.json", body=arguments))
        try:
            result = json.loads(response.body)
            seen = result["history"][-1]["response"]
            status = int(seen["status"])
            body = result["html"].encode()
        except (ValueError, LookupError, TypeError):
            raise NoResponseFromSplash from None
        headers = Headers()
        for header in seen.get("headers", ()):
            if not header["name"].lower().startswith("content-"):  # the body has been rendered
                headers.appendlist(header["name"], header["value"])
        headers["Content-Type"] = "text/html; charset=utf-8"
        return HtmlResponse(request.url, status=status, headers=headers, body=body)

    @staticmethod
    def has_site_headers(request: Request, response: Response) -> bool | None:
        """The headers are Splash's own, unless a script returns the site's."""
        if _SPLASH not in request.meta:
            return None
        result = getattr(response, "data", None)
        return isinstance(result, dict) and "headers" in result

    @staticmethod
    def is_relay(request: Request) -> bool:
        """Without this, a request to Splash might not be paced as one to its site.

        The key is not public, so only the tests notice if it changes.
        """
        return request.method == "POST" and bool(request.meta.get("_splash_processed"))

    def methods_in(self, meta: Meta) -> Iterable[object]:
        options = meta.get(_SPLASH)
        return [options.get("args", {}).get("http_method")] if isinstance(options, dict) else ()
