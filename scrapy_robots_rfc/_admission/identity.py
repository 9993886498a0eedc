"""Which agent a request speaks for."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Protocol
from weakref import WeakSet

from scrapy import Request, Spider
from scrapy.http import Headers
from scrapy.settings import BaseSettings

from .._core.errors import SetupError
from .._rfc.names import ANYONE, tokens_of

AGENT = "robotstxt_user_agent"  # a key of a request's meta, and an attribute of a spider

# The meta key for a User-Agent header that a middleware after ours has set. Redirects and retries
# inherit that header, and without this mark we would take it for the spider's choice of agent.
_SET_LATER = "_robotstxt_rfc_later_header_v1"


def _tokens_in(name: str, agent: Any) -> tuple[str, ...]:
    try:
        return tokens_of(agent)
    except TypeError as error:
        raise SetupError(f"{name}: {error}") from None


class HasSpider(Protocol):
    spider: Spider | None


class Identity:
    """Finds the agent of a request: in its meta, its spider, the settings or its header."""

    def __init__(self, settings: BaseSettings, crawler: HasSpider) -> None:
        self._crawler = crawler  # in `scrapy shell` it gets its spider only later
        agent = settings["ROBOTSTXT_USER_AGENT"]
        self._configured = _tokens_in("ROBOTSTXT_USER_AGENT", agent) if agent else None
        defaults = Headers(settings.getdict("DEFAULT_REQUEST_HEADERS"))
        self._default_header = defaults.get("User-Agent")
        self._user_agent = settings["USER_AGENT"]
        self._usual_header = self._default_header or str(self._user_agent).encode()
        self._last: tuple[object, tuple[str, ...]] = object(), ()  # a header, and its tokens
        self._with_own_header: WeakSet[Request] = WeakSet()

    def note_header(self, request: Request) -> None:
        """Mark a header that another middleware has set, so that it does not change who we are."""
        for header in request.headers.getlist(b"User-Agent")[-1:]:
            if header and header != self._usual_header and request not in self._with_own_header:
                request.meta[_SET_LATER] = header.decode("latin-1")

    def tokens(self, request: Request | None = None) -> tuple[str, ...]:
        spider = self._crawler.spider
        if request is not None and (agent := request.meta.get(AGENT)):
            return _tokens_in(f"meta[{AGENT!r}]", agent)
        if agent := getattr(spider, AGENT, None):
            return _tokens_in(f"The spider's {AGENT}", agent)
        if self._configured:
            return self._configured
        if request is not None and request.headers and b"User-Agent" in request.headers:
            own = request.headers.get(b"User-Agent") or b""
            if own.decode("latin-1") != request.meta.get(_SET_LATER):
                self._with_own_header.add(request)
                return tokens_of(own)
        # This is what Scrapy's header middlewares, which run after ours, will send.
        header = self._default_header or getattr(spider, "user_agent", self._user_agent)
        if header is not self._last[0]:
            self._last = header, _tokens_in("USER_AGENT", header or ANYONE)
        return self._last[1]

    def agent(self, request: Request) -> str:
        """Name the agent for which a request's robots.txt is fetched and kept.

        A site may answer by the User-Agent header, which the fetch takes from the request.
        """
        own = request.headers.get(b"User-Agent")
        if own is None or own.decode("latin-1") == request.meta.get(_SET_LATER):
            return self.usual_agent
        self._with_own_header.add(request)
        return self._agent_with(own)

    @cached_property
    def usual_agent(self) -> str:
        """The `agent` of a request that has no User-Agent header of its own."""
        header = self._default_header or getattr(
            self._crawler.spider, "user_agent", self._user_agent
        )
        return self._agent_with(header)

    def _agent_with(self, header: Any) -> str:
        # The crawl's own name for itself counts too, since a later middleware or a browser may
        # send a header that we do not see.
        named = getattr(self._crawler.spider, AGENT, None) or self._configured
        tokens = _tokens_in(f"The spider's {AGENT}", named) if named else ()
        tokens += _tokens_in("USER_AGENT", header or ANYONE)
        return ",".join(dict.fromkeys(map(str.lower, tokens)))
