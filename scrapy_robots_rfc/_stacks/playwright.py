"""scrapy-playwright: robots.txt goes as plain HTTP wherever it can, and a page's loads are judged.

By default a load is aborted only if a rule disallows it. A user who sets PLAYWRIGHT_ABORT_REQUEST
to our function has each load judged in full, as a request is.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urljoin
from uuid import uuid4
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from .._core.bodies import is_text_view
from .._rfc.origins import origin_of
from .._scrapy.downloader import Download
from .base import (
    FileDownload,
    HeaderLines,
    JudgeLoad,
    LoadTerms,
    Meta,
    PageDownload,
    Stack,
    only,
    set_header_lines,
)
from .header_names import is_for_a_proxy, is_harmless, is_pages_own

_ABORT_REQUEST = "PLAYWRIGHT_ABORT_REQUEST"
_BROWSER = "playwright"
_INIT = "playwright_page_init_callback"
_CONTEXT = "playwright_context"
_CONTEXT_KWARGS = "playwright_context_kwargs"
_KEPT = (_BROWSER, _CONTEXT, _CONTEXT_KWARGS)
_CONTEXTS_ROUTE = ("ignore_https_errors", "locale", "proxy", "user_agent")
_BROWSERS_OWN = ("host", "priority", "upgrade-insecure-requests")

_PAGES: WeakKeyDictionary[Any, _BrowserPage] = WeakKeyDictionary()


async def abort_disallowed(request: Any) -> bool:
    """For `PLAYWRIGHT_ABORT_REQUEST`: whether robots.txt keeps a page from loading this."""
    in_browser = _PAGES.get(request.frame.page)
    # A page is unknown if the add-on is off, or if we opened it ourselves for robots.txt.
    return in_browser is not None and await in_browser.aborts(request)


class _BrowserPage:
    """What happens in a page while one Scrapy request has it."""

    def __init__(self, judge: JudgeLoad) -> None:
        self._loop = asyncio.get_running_loop()
        self._judge = judge
        self.is_judged = False
        self.error: Exception | None = None  # set if the latest document was not allowed to load
        self.header_lines: HeaderLines = []

    async def aborts(self, request: Any) -> bool:
        self.is_judged = True
        # On Windows the browser has an event loop of its own.
        judging = asyncio.run_coroutine_threadsafe(
            self._judge(request.url, _is_document(request)), self._loop
        )
        error = await asyncio.wrap_future(judging)
        if _is_document(request):
            self.error = error
        return error is not None

    async def note_headers(self, response: Any) -> None:
        """Playwright joins a header's lines, so that one line's `otherbot:` would hide the next."""
        with suppress(Exception):  # the page may close meanwhile
            if _is_document(response.request) and not 300 <= response.status < 400:
                lines = await response.headers_array()
                self.header_lines += [(line["name"], line["value"]) for line in lines]


class Playwright(Stack):
    """A browser that fetches a file for us loads nothing else."""

    keys = (_BROWSER,)
    package = "scrapy_playwright"
    page_actions = (
        "playwright_include_page",
        "playwright_page",
        "playwright_page_event_handlers",
        "playwright_page_methods",
    )

    def __init__(self, settings: BaseSettings, is_inherited: bool) -> None:
        # If the browser is remote or has a proxy, plain HTTP would show the site our own address.
        self._is_remote = bool(
            settings.get("PLAYWRIGHT_CDP_URL")
            or settings.get("PLAYWRIGHT_CONNECT_URL")
            or settings.getdict("PLAYWRIGHT_LAUNCH_OPTIONS").get("proxy")
        )
        self._always = is_inherited or self._is_remote
        self._contexts = settings.getdict("PLAYWRIGHT_CONTEXTS")
        self._limits_contexts = bool(settings.getint("PLAYWRIGHT_MAX_CONTEXTS"))
        self._is_chromium = (settings["PLAYWRIGHT_BROWSER_TYPE"] or "chromium") == "chromium"
        self._terms = LoadTerms(bool(settings.getpriority(_ABORT_REQUEST)), _ABORT_REQUEST)
        self._lets_pages_load_anything = not settings[_ABORT_REQUEST]
        self._has_seen_a_page = False

    @staticmethod
    def update_settings(settings: BaseSettings) -> None:
        if not settings.getpriority(_ABORT_REQUEST):
            # Below "addon", so that we can tell this default from anybody's choice.
            settings.set(_ABORT_REQUEST, "scrapy_robots_rfc.abort_disallowed", "default")

    def inherit(self, cause: Meta, file: FileDownload) -> Meta:
        return only(cause, _KEPT)

    def has_queue(self, meta: Meta, file: FileDownload) -> bool:
        """Only a request that goes through the browser waits for one of its pages."""
        return self._always or file.rendered or self._may_have_proxy(meta)

    def is_local(self, meta: Meta) -> bool:
        return not (self._is_remote or self._may_have_proxy(meta))

    async def download_file(self, file: FileDownload, send: Download, request: Request) -> Response:
        meta = {k: v for k, v in request.meta.items() if not str(k).startswith(_BROWSER)}
        if not self.has_queue(request.meta, file):
            file.passed_renderer = True
            return await send(request.replace(meta={**meta, _BROWSER: False}))
        pages: list[Any] = []
        received: list[Any] = []  # the browser's responses, of which the last is the file
        redirects: list[str] = []  # to another origin, which the browser was kept from following

        async def prepare(page: Any, sent: Request) -> None:
            pages.append(page)
            page.on("response", lambda response: received.append(response))
            if not await _stay_at_one_origin(page, sent, file.elsewhere, redirects):
                has_login = _has_login(self._arguments_of_context(meta) or {})
                await page.route("**", partial(_keep_login_home, sent, file, has_login, redirects))
            await page.route("**", _only_the_document)

        meta.update(only(request.meta, _KEPT))
        own_context = self._context_without_login(meta) if file.elsewhere else {}
        meta.update(own_context)
        meta[_INIT] = prepare
        meta["playwright_page_goto_kwargs"] = {"timeout": 0}  # we have our own time-out
        meta["playwright_include_page"] = True  # responses can be read only while it is open
        try:
            response = await send(request.replace(meta=meta))
            # A file that is served as XML or HTML may lose text in rendering, so we ask for its
            # bytes. That fails if the browser saved it as a download, which is already the file.
            if received and not is_text_view(response.body):
                with suppress(Exception):
                    return response.replace(body=await received[-1].body())
            return response
        except Exception:  # Chromium fails a navigation whose response has nothing to show
            if redirects:
                return Response(request.url, 302, {"Location": redirects[0]})
            if received and (received[-1].status >= 400 or received[-1].status in (204, 205)):
                return Response(request.url, received[-1].status, received[-1].headers)
            raise
        finally:  # a page that stayed open would count against its context's limit for good
            for page in pages:
                with suppress(Exception):
                    if not page.is_closed():
                        await page.close()
                    if own_context:
                        await page.context.close()

    async def download_page(self, page: PageDownload, send: Download, request: Request) -> Response:
        if not request.meta.get(_BROWSER):
            return await send(request)
        own = request.meta.get(_INIT)
        # `_PAGES` forgets a page once nothing refers to it. The request's meta may come to refer
        # to it, so we keep a copy of the request without that key.
        meta = {key: value for key, value in request.meta.items() if key != "playwright_page"}
        in_browser = _BrowserPage(page.judge_of_loads(request.replace(meta=meta), self._terms))
        tabs: list[Any] = []

        async def prepare(tab: Any, request: Request) -> None:
            _PAGES[tab] = in_browser
            tabs.append(tab)
            tab.on("response", in_browser.note_headers)
            if own:
                await load_object(own)(tab, request)

        request.meta[_INIT] = prepare
        try:
            response = await send(request)
        except Exception:
            if in_browser.error is None:
                raise
        finally:  # a retry is copied from this meta, and may have to be stored
            del request.meta[_INIT]
            if own:
                request.meta[_INIT] = own
            for tab in tabs:  # a spider may use a page for its next request
                tab.remove_listener("response", in_browser.note_headers)
        if in_browser.error:  # the browser now shows an error page of its own
            raise in_browser.error
        if tabs and not (self._has_seen_a_page or page.is_exempt):
            self._note_first_page(page, in_browser)
        set_header_lines(response, in_browser.header_lines)
        return response

    def _note_first_page(self, page: PageDownload, in_browser: _BrowserPage) -> None:
        """Warn if the crawl's first page has loaded without a call of `abort_disallowed`.

        PLAYWRIGHT_ABORT_REQUEST does not tell us that, since the user's function may call ours.
        """
        self._has_seen_a_page = True
        if not (in_browser.is_judged or self._lets_pages_load_anything):
            page.warn(
                "What pages load in Playwright's browser, such as scripts, images and frames, is"
                f" not judged by robots.txt, since {_ABORT_REQUEST} names a function of your own."
                " Have that function also await scrapy_robots_rfc.abort_disallowed(request)."
            )

    @staticmethod
    def has_proxy(meta: Meta) -> bool:
        return any(only(meta.get(_CONTEXT_KWARGS), ("proxy",)).values())

    def _context_without_login(self, meta: Meta) -> Meta:
        """Return the meta for a context of our own, if the cause's gives any site its login."""
        made = self._arguments_of_context(meta) or {}
        has_headers = _has_login(made) and not self._is_chromium  # there we can strip them
        login = made.get("http_credentials")
        has_password = login and not (isinstance(login, dict) and login.get("origin"))
        if not (has_headers or has_password):
            return {}
        if self._limits_contexts:  # while ours waited for room, no page could open
            raise IgnoreRequest(
                "the browser would give this site its http_credentials. Add an 'origin' to them."
                if has_password
                else "the browser would give this site its extra_http_headers"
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


def _is_document(request: Any) -> bool:
    """Whether a browser's request is for the page itself, and not for a frame or an image."""
    return bool(request.is_navigation_request() and request.frame.parent_frame is None)


async def _only_the_document(route: Any) -> None:
    await (route.fallback() if _is_document(route.request) else route.abort())


def _is_private(header: str) -> bool:
    return not (is_harmless(header) or is_for_a_proxy(header))


def _has_login(context: Meta) -> bool:
    """Whether a context that is made with these arguments adds private headers to each request."""
    return any(map(_is_private, context.get("extra_http_headers") or ()))


def _is_same_origin(url: str, other: str) -> bool:
    with suppress(ValueError):
        return origin_of(url) == origin_of(other)
    return False


async def _keep_login_home(
    request: Request, file: FileDownload, has_login: bool, redirects: list[str], route: Any
) -> None:
    """In Firefox and WebKit we can neither strip a context's header nor stop a redirect.

    So a request with a login is made by Playwright's own client, which we keep from redirecting.
    It uses the context's proxy, and runs where the browser does.
    """
    in_browser = [
        name for name in route.request.headers if not (is_pages_own(name) or name in _BROWSERS_OWN)
    ]
    ours = {str(name).lower(): value for name, value in request.headers.to_unicode_dict().items()}
    if not (has_login or any(map(_is_private, {*in_browser, *ours}))):
        await route.fallback()
        return
    if file.elsewhere:  # the user's code has given the context a header that we did not know of
        await route.abort()
        return
    try:
        headers = {**route.request.headers, **ours}
        response = await route.fetch(headers=headers, max_redirects=0, timeout=file.timeout * 1000)
        if 300 <= response.status < 400 and (location := response.headers.get("location")):
            redirects.append(urljoin(request.url, location))
            await route.abort()
        else:
            await route.fulfill(response=response)
    except Exception:
        with suppress(Exception):  # the page may have closed meanwhile
            await route.abort()


async def _stay_at_one_origin(
    page: Any, request: Request, is_elsewhere: bool, redirects: list[str]
) -> bool:
    """Stop a redirect to another origin, and keep the context's headers from a stranger.

    A browser follows a redirect with all our headers, so we follow it ourselves. Playwright's
    routes see no redirect, which is why this needs Chromium's own protocol. Return False without.
    """
    try:
        session = await page.context.new_cdp_session(page)
    except Exception:
        return False

    async def decide(event: Any) -> None:
        asked = event["request"]
        command = "Fetch.continueRequest"
        arguments = {"requestId": event["requestId"]}
        if "redirectedRequestId" in event and not _is_same_origin(asked["url"], request.url):
            redirects.append(asked["url"])
            command = "Fetch.failRequest"
            arguments["errorReason"] = "BlockedByClient"
        elif is_elsewhere:
            arguments["headers"] = [
                {"name": name, "value": value}
                for name, value in asked["headers"].items()
                if not _is_private(name)
            ]
        with suppress(Exception):  # the page may close meanwhile
            await session.send(command, arguments)

    session.on("Fetch.requestPaused", decide)
    await session.send("Fetch.enable", {"patterns": [{"resourceType": "Document"}]})
    return True
