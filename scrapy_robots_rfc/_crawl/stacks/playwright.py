"""scrapy-playwright: robots.txt is read as raw bytes, unless only the browser can get it."""

from contextlib import suppress
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from ..._core.bodies import is_text_view
from ..._scrapy.downloader import Download
from ..hops import HOP, Hop
from .stack import Meta, Stack, only

BROWSER, INIT = "playwright", "playwright_page_init_callback"
_CONTEXT, _CONTEXT_KWARGS = "playwright_context", "playwright_context_kwargs"
_KEPT = (BROWSER, _CONTEXT, _CONTEXT_KWARGS)


class Playwright(Stack):
    """Knows when our request needs the browser, and keeps that page from doing any more."""

    keys = (BROWSER,)

    def __init__(self, settings: BaseSettings, always: bool) -> None:
        # Plain HTTP would show the site an address that the browser is set up to hide.
        self._always = bool(
            always
            or settings.get("PLAYWRIGHT_CDP_URL")
            or settings.get("PLAYWRIGHT_CONNECT_URL")
            or settings.getdict("PLAYWRIGHT_LAUNCH_OPTIONS").get("proxy")
        )
        self._contexts = settings.getdict("PLAYWRIGHT_CONTEXTS")

    def inherit(self, cause: Meta, hop: Hop) -> Meta:
        return only(cause, _KEPT)

    async def download(self, send: Download, request: Request) -> Response:
        hop: Hop = request.meta[HOP]
        meta = {k: v for k, v in request.meta.items() if not str(k).startswith(BROWSER)}
        if not (self._always or hop.rendered or self._may_have_proxy(request.meta)):
            hop.passed_renderer = True
            return await send(request.replace(meta={**meta, BROWSER: False}))
        pages: list[Any] = []
        answers: list[Any] = []  # the document's, as it loads nothing else

        async def prepare(page: Any, _: Request) -> None:
            pages.append(page)
            page.on("response", lambda answer: answers.append(answer))
            await page.route("**", _only_the_document)

        meta.update(only(request.meta, _KEPT))
        meta[INIT] = prepare
        meta["playwright_page_goto_kwargs"] = {"timeout": 0}  # ours cancels the download
        meta["playwright_include_page"] = True  # its answers can be read only while it is open
        try:
            response = await send(request.replace(meta=meta))
            if answers and not is_text_view(response.body):  # as XML, its text may not be shown
                with suppress(Exception):  # a download has no such body, and is the file itself
                    return response.replace(body=await answers[-1].body())
            return response
        except Exception:  # Chromium fails a navigation whose answer has nothing to show
            if answers and (answers[-1].status >= 400 or answers[-1].status in (204, 205)):
                return Response(request.url, answers[-1].status, answers[-1].headers)
            raise
        finally:  # a context has only so many pages
            for page in pages:
                with suppress(Exception):
                    if not page.is_closed():
                        await page.close()

    def _may_have_proxy(self, meta: Meta) -> bool:
        name = meta.get(_CONTEXT, "default")
        made = self._contexts.get(name) or meta.get(_CONTEXT_KWARGS)
        if made is None:  # a context that an earlier request made may have one
            return bool(name != "default" and name not in self._contexts)
        return bool(made.get("proxy"))


async def _only_the_document(route: Any) -> None:
    is_it = route.request.is_navigation_request() and route.request.frame.parent_frame is None
    await (route.fallback() if is_it else route.abort())
