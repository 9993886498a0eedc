"""scrapy-playwright and scrapy-splash: robots.txt goes as plain HTTP wherever it can."""

import json
from contextlib import suppress
from typing import Any
from uuid import uuid4

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.settings import BaseSettings

from ..._core.bodies import BadBody, is_text_view
from ..._rfc.origins import origin_of
from ..._scrapy.downloader import Download
from ..records import HOP, Hop
from . import logins
from .base import Meta, Stack, only

BROWSER, INIT = "playwright", "playwright_page_init_callback"
_CONTEXT, _CONTEXT_KWARGS = "playwright_context", "playwright_context_kwargs"
_KEPT = (BROWSER, _CONTEXT, _CONTEXT_KWARGS)
_CONTEXTS_ROUTE = ("ignore_https_errors", "locale", "proxy", "user_agent")

_SPLASH = "splash"
_SPLASH_KEPT = ("dont_send_headers", "slot_policy", "splash_headers", "splash_url")


class Playwright(Stack):
    """Decides whether our request needs the browser, which then loads nothing but the file."""

    keys = (BROWSER,)

    def __init__(self, settings: BaseSettings, always: bool) -> None:
        # If the browser is remote or has a proxy, plain HTTP would show the site our own address.
        self._always = bool(
            always
            or settings.get("PLAYWRIGHT_CDP_URL")
            or settings.get("PLAYWRIGHT_CONNECT_URL")
            or settings.getdict("PLAYWRIGHT_LAUNCH_OPTIONS").get("proxy")
        )
        self._contexts = settings.getdict("PLAYWRIGHT_CONTEXTS")
        self._limits_contexts = bool(settings.getint("PLAYWRIGHT_MAX_CONTEXTS"))

    def inherit(self, cause: Meta, hop: Hop) -> Meta:
        return only(cause, _KEPT)

    def has_queue(self, meta: Meta) -> bool:
        """Only a request that goes through the browser waits for one of its pages."""
        return self._always or meta[HOP].rendered or self._may_have_proxy(meta)

    async def download(self, send: Download, request: Request) -> Response:
        hop: Hop = request.meta[HOP]
        meta = {k: v for k, v in request.meta.items() if not str(k).startswith(BROWSER)}
        if not self.has_queue(request.meta):
            hop.passed_renderer = True
            return await send(request.replace(meta={**meta, BROWSER: False}))
        pages: list[Any] = []
        answers: list[Any] = []  # the browser's responses, of which the last is the file
        redirects: list[str] = []  # to another origin, which the browser was kept from following

        async def prepare(page: Any, sent: Request) -> None:
            pages.append(page)
            await _stay_at_one_origin(page, sent, hop.elsewhere, redirects)
            page.on("response", lambda answer: answers.append(answer))
            await page.route("**", _only_the_document)

        meta.update(only(request.meta, _KEPT))
        own_context = self._context_without_password(meta) if hop.elsewhere else {}
        meta.update(own_context)
        meta[INIT] = prepare
        meta["playwright_page_goto_kwargs"] = {"timeout": 0}  # we have our own time-out
        meta["playwright_include_page"] = True  # its answers can be read only while it is open
        try:
            response = await send(request.replace(meta=meta))
            # A file that is served as XML or HTML may lose text in rendering, so we ask for its
            # bytes. That fails if the browser saved it as a download, which is already the file.
            if answers and not is_text_view(response.body):
                with suppress(Exception):
                    return response.replace(body=await answers[-1].body())
            return response
        except Exception:  # Chromium fails a navigation whose answer has nothing to show
            if redirects:
                return Response(request.url, 302, {"Location": redirects[0]})
            if answers and (answers[-1].status >= 400 or answers[-1].status in (204, 205)):
                return Response(request.url, answers[-1].status, answers[-1].headers)
            raise
        finally:  # a page that stayed open would count against its context's limit for good
            for page in pages:
                with suppress(Exception):
                    if not page.is_closed():
                        await page.close()
                    if own_context:
                        await page.context.close()

    def _context_without_password(self, meta: Meta) -> Meta:
        """Return the meta for a context of our own, if the cause's gives any site its password."""
        made = self._arguments_of_context(meta) or {}
        login = made.get("http_credentials")
        if not login or (isinstance(login, dict) and login.get("origin")):
            return {}
        if self._limits_contexts:  # while ours waited for room, no page could open
            raise IgnoreRequest(
                "the browser would give this site its http_credentials. Add an 'origin' to them."
            )
        return {_CONTEXT: uuid4().hex, _CONTEXT_KWARGS: only(made, _CONTEXTS_ROUTE)}

    def _arguments_of_context(self, meta: Meta) -> Meta | None:
        name = meta.get(_CONTEXT, "default")
        made: Meta | None = self._contexts.get(name) or meta.get(_CONTEXT_KWARGS)
        return made

    def _may_have_proxy(self, meta: Meta) -> bool:
        name = meta.get(_CONTEXT, "default")
        made = self._arguments_of_context(meta)
        if made is None:  # a context that an earlier request made may have one
            return bool(name != "default" and name not in self._contexts)
        return bool(made.get("proxy"))


def is_document(request: Any) -> bool:
    """Whether a browser's request is for the page itself, and not for a frame or an image."""
    return bool(request.is_navigation_request() and request.frame.parent_frame is None)


async def _only_the_document(route: Any) -> None:
    await (route.fallback() if is_document(route.request) else route.abort())


async def _stay_at_one_origin(
    page: Any, request: Request, is_elsewhere: bool, redirects: list[str]
) -> None:
    """Stop a redirect to another origin, and keep the context's headers from a stranger.

    A browser follows a redirect with all our headers, so we follow it ourselves. Playwright's
    routes see no redirect, which is why this needs Chromium's own protocol.
    """
    try:
        session = await page.context.new_cdp_session(page)
    except Exception:  # another browser, which therefore gets no login from us at all
        for name in list(request.headers):
            if not logins.is_harmless(name.decode("latin-1")):
                del request.headers[name]
        return

    def is_same_origin(url: str) -> bool:
        with suppress(ValueError):
            return origin_of(url) == origin_of(request.url)
        return False

    async def decide(event: Any) -> None:
        asked = event["request"]
        command = "Fetch.continueRequest"
        arguments = {"requestId": event["requestId"]}
        if "redirectedRequestId" in event and not is_same_origin(asked["url"]):
            redirects.append(asked["url"])
            command = "Fetch.failRequest"
            arguments["errorReason"] = "BlockedByClient"
        elif is_elsewhere:
            arguments["headers"] = [
                {"name": name, "value": value}
                for name, value in asked["headers"].items()
                if logins.is_harmless(name) or logins.is_for_a_proxy(name)
            ]
        with suppress(Exception):  # the page may close meanwhile
            await session.send(command, arguments)

    session.on("Fetch.requestPaused", decide)
    await session.send("Fetch.enable", {"patterns": [{"resourceType": "Document"}]})


class NoAnswerFromSplash(BadBody):
    """Splash has failed, or does not tell how the site answered."""


class Splash(Stack):
    """Knows when our request needs the renderer, and asks it for nothing but the text."""

    keys = (_SPLASH,)

    def __init__(self, always: bool) -> None:
        self._always = always

    def inherit(self, cause: Meta, hop: Hop) -> Meta:
        args = only(cause[_SPLASH].get("args"), ("proxy",))
        # If Splash is given a proxy, only Splash may be able to reach it, so we go through Splash.
        if not (self._always or hop.rendered or args):
            hop.passed_renderer = True
            return {}
        return {
            _SPLASH: {**only(cause[_SPLASH], _SPLASH_KEPT), "endpoint": "render.html", "args": args}
        }

    async def download(self, send: Download, request: Request) -> Response:
        """Ask for the page's history too, since Splash answers 200 whatever the site's status."""
        base, _, endpoint = request.url.rpartition("/")
        if endpoint not in ("render.html", "render.json"):  # a middleware's script, left as it is
            request.meta[HOP].status_is_lost = True
            return await send(request)
        arguments = json.dumps({**json.loads(request.body), "html": 1, "history": 1})
        response = await send(request.replace(url=f"{base}/render.json", body=arguments))
        try:
            result = json.loads(response.body)
            seen = result["history"][-1]["response"]
            status = int(seen["status"])
            body = result["html"].encode()
        except (ValueError, LookupError, TypeError):
            raise NoAnswerFromSplash from None
        headers = Headers()
        for header in seen.get("headers", ()):
            if not header["name"].lower().startswith("content-"):  # the body has been rendered
                headers.appendlist(header["name"], header["value"])
        headers["Content-Type"] = "text/html; charset=utf-8"
        return HtmlResponse(request.url, status=status, headers=headers, body=body)
