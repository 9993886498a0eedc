"""Who a request speaks for."""

from typing import Any

from scrapy import Request, Spider
from scrapy.http import Headers
from scrapy.settings import BaseSettings

from .._rfc.names import ANYONE, tokens_of
from .config import SetupError

KEY = "robotstxt_user_agent"


def _checked(name: str, agent: Any) -> tuple[str, ...]:
    try:
        return tokens_of(agent)
    except TypeError as error:
        raise SetupError(f"{name}: {error}") from None


class Identity:
    def __init__(self, settings: BaseSettings) -> None:
        agent = settings["ROBOTSTXT_USER_AGENT"]
        self._configured = _checked("ROBOTSTXT_USER_AGENT", agent) if agent else None
        self._default_header = Headers(settings.getdict("DEFAULT_REQUEST_HEADERS")).get(
            "User-Agent"
        )
        self._user_agent = settings["USER_AGENT"]

    def tokens(self, spider: Spider | None, request: Request | None = None) -> tuple[str, ...]:
        if request is not None and (agent := request.meta.get(KEY)):
            return _checked(f"meta[{KEY!r}]", agent)
        if agent := getattr(spider, KEY, None):
            return _checked(f"The spider's {KEY}", agent)
        if self._configured:
            return self._configured
        if request is not None and b"User-Agent" in request.headers:
            return tokens_of(request.headers.get(b"User-Agent") or ANYONE)
        # What Scrapy's header middlewares, which run after us, will send.
        header = self._default_header or getattr(spider, "user_agent", self._user_agent)
        return _checked("USER_AGENT", header or ANYONE)
