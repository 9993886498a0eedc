"""Sending our request for robots.txt through the same proxy, browser or API as its cause.

The cause is the request that needed the file. Its costly options, such as rendering, are left out.
"""

import re
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import BaseSettings
from scrapy.utils.python import to_unicode

from .._rfc.origins import origin_of
from .._scrapy.downloader import Download
from .._scrapy.engine import proxy_meta
from .._stacks.base import Stack, only
from .._stacks.header_names import is_for_a_proxy, is_harmless, is_pages_own
from .._stacks.relays import carries, is_indirect
from . import logins
from .records import ASK, HOP, Ask, Hop

_OWN_META = {
    "allow_offsite": True,
    "autothrottle_dont_adjust_delay": True,
    "dont_merge_cookies": True,
    "dont_obey_robotstxt": True,
    "dont_redirect": True,  # we follow redirects ourselves, whatever the spider's settings
    "dont_retry": True,
    "download_fail_on_dataloss": True,
    "download_maxsize": 0,
    "download_warnsize": 0,
}
# These tell of one request's way so far, or are ours, and so stay with the page.
_PAGES_OWN_META = re.compile(
    r"_robotstxt_rfc_.*|_(auth|scheme)_proxy|cached_.*|download_(latency|slot)"
    r"|is_start_request|proxy|redirect_.*|retry_times"
)


class FileRequests:
    """Decides the meta and headers of our requests, and lets each known stack adapt them."""

    def __init__(
        self, settings: BaseSettings, inherited: tuple[str, ...], stacks: Sequence[Stack]
    ) -> None:
        self._inherited = inherited
        self._stacks = stacks
        self._notes = tuple(start for stack in stacks for start in stack.notes)
        self._keys = {key for stack in self._stacks for key in stack.keys}
        self._off = {key: value for stack in self._stacks for key, value in stack.off.items()}
        known = {"proxy", "bindaddress", *self._keys}
        self._other_stacks = [key for key in inherited if key not in known]
        self._private_defaults = [
            name
            for name in map(to_unicode, settings.getdict("DEFAULT_REQUEST_HEADERS"))
            if not (is_harmless(name) or is_for_a_proxy(name))
        ]

    def request_for(self, hop: Hop, ask: Ask) -> Request:
        cause: Request = ask.model or hop.fetch.cause.request
        given = cause.meta
        meta = proxy_meta(cause)
        origin = hop.origin
        is_home = logins.may_share_login(cause, origin)
        hop.elsewhere = not is_home and origin != logins.home_of(cause)
        shares_login = is_home and not hop.without_login
        keys = [*self._inherited, "ftp_passive", *(logins.LOGIN_META if shares_login else ())]
        if ask.with_meta:
            keys += filter(self._is_for_middlewares, given)
        for key in keys:
            if key in given:  # copied, because a middleware may write into the value
                meta[key] = copy(given[key]) if isinstance(given[key], (dict, list)) else given[key]
        meta.update(self._off)
        for stack in () if self._keys.isdisjoint(given) else self._stacks:
            if not given.keys().isdisjoint(stack.keys):
                meta.update(stack.inherit(given, hop))
        meta.update(_OWN_META, download_timeout=hop.timeout, dont_cache=not hop.cache_only)
        meta[HOP] = hop
        meta[ASK] = ask
        # A header without a value keeps Scrapy from adding its default. To remove that later would
        # be too late if a middleware has copied the headers into a request to an API.
        headers: dict[str, Any] = dict.fromkeys(self._private_defaults if hop.elsewhere else ())
        for name in map(to_unicode, cause.headers):
            is_for_the_route = name.lower() == "user-agent" or is_for_a_proxy(name)
            if is_for_the_route or (shares_login and not is_pages_own(name)):
                headers[name] = cause.headers.getlist(name)
        if shares_login and (login := logins.login_in_url(cause)):
            headers.setdefault("Authorization", login)
        if hop.cookie:
            headers["Cookie"] = hop.cookie
        return Request(hop.url, NO_CALLBACK, headers=headers, meta=meta, priority=1000)

    def _is_for_middlewares(self, key: str) -> bool:
        """Whether a key of a page's meta may be one that a project's middleware needs."""
        is_chosen_apart = key in self._keys or key in logins.LOGIN_META
        is_a_note = _PAGES_OWN_META.fullmatch(str(key)) or str(key).startswith(self._notes)
        return not (is_chosen_apart or is_a_note)

    def take_route(self, request: Request, model: Request) -> None:
        """Give our request the proxy that a skipped middleware has given to a page."""
        for key in "proxy", "bindaddress":
            request.meta.pop(key, None)
            request.meta.update(only(model.meta, (key,)))
        request.headers.pop("Proxy-Authorization", None)
        if login := model.headers.get("Proxy-Authorization"):
            request.headers["Proxy-Authorization"] = login

    def unmark(self, request: Request) -> None:
        """Make a request for something else, which has copied our meta, count as the crawl's."""
        if request.meta.pop(HOP, None):
            for key in ASK, "download_maxsize", "download_warnsize":
                request.meta.pop(key, None)

    def mark(self, successor: Request, request: Request) -> None:
        """Make a request that a middleware has put in place of ours count as ours."""
        keys = (*_OWN_META, HOP, ASK, "dont_cache", "download_timeout")
        successor.meta.update(only(request.meta, keys))

    def prepare(self, request: Request, hop: Hop) -> None:
        """Remove what other middlewares have added that must not leave with our request.

        It has passed them all, so this also settles which stacks will download it.
        """
        headers = request.headers
        meta = request.meta
        hop.stacks = [stack for stack in self._stacks if stack.takes(meta)]
        hop.relayed = request.url != hop.url and carries(request, hop.url)
        if hop.elsewhere:
            for name in self._private_headers(request, hop):
                headers.pop(name, None)
        headers.pop("Cookie", None)
        if hop.cookie:
            headers["Cookie"] = hop.cookie
        if not (hop.stacks and any(stack.decodes_bodies for stack in hop.stacks)):
            headers["Accept-Encoding"] = "gzip"
        hop.is_indirect = is_indirect(request, hop.url) or bool(self.queue_of(request))

    def _private_headers(self, request: Request, hop: Hop) -> list[str]:
        if hop.relayed:  # what a middleware has added is for its endpoint, and so stays
            return self._private_defaults
        has_proxy = bool(request.meta.get("proxy"))
        return [
            name
            for name in map(to_unicode, request.headers)
            if not (is_harmless(name) or (has_proxy and is_for_a_proxy(name)))
        ]

    def queue_of(self, request: Request) -> str | None:
        """Name the API or browser in whose own queue a request will wait, if there is one."""
        meta = request.meta
        hop: Hop = meta[HOP]
        keys = [stack.keys[0] for stack in hop.stacks if stack.has_queue(meta, hop)]
        keys += filter(meta.get, self._other_stacks)
        return f"meta {keys[0]}" if keys else None

    def is_in_local_browser(self, request: Request) -> bool:
        """Whether a request counts as indirect only for a stack that runs on this machine."""
        meta = request.meta
        hop: Hop = meta[HOP]
        queued = [stack for stack in hop.stacks if stack.has_queue(meta, hop)]
        is_relayed = is_indirect(request, hop.url) or any(map(meta.get, self._other_stacks))
        return bool(queued) and all(stack.is_local(meta) for stack in queued) and not is_relayed

    def wrap(self, send: Download, hop: Hop) -> Download:
        """Add the stacks to a download. They change a copy, so HTTPCACHE's key stays the same."""
        for stack in hop.stacks:
            send = partial(stack.download_file, hop, send)
        if hop.elsewhere and not hop.relayed:
            send = partial(_send_to_plain_url, send, hop.url)
        return send


async def _send_to_plain_url(send: Download, url: str, request: Request) -> Response:
    """Leave out a key that a middleware has added to the URL of each request."""
    is_changed = request.url != url and origin_of(request.url) == origin_of(url)
    return await send(request.replace(url=url) if is_changed else request)
