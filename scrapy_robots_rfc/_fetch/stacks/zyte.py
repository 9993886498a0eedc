"""scrapy-zyte-api: robots.txt is asked for from the same place as its page, as a plain body."""

from types import MappingProxyType
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import load_object

from ..._core.bodies import BadBody
from ..._core.headers import value_of
from ..._pacing.hosts import Waiter
from ..._scrapy.downloader import Download
from ..records import HOP, Hop
from .base import Meta, Stack, only
from .logins import is_login

_MANUAL, _AUTOMAP, _DEFAULTS = "zyte_api", "zyte_api_automap", "zyte_api_default_params"
_RETRY_POLICY = "zyte_api_retry_policy"
# These decide how the site sees us, and how the request is booked. Any other costs money.
_KEPT = ("device", "geolocation", "ipType", "tags")


class _NoRetries:
    """The client's own retries would outlast our time-out and ignore the site's Crawl-delay."""

    @staticmethod
    def wraps(attempt: Any) -> Any:
        return attempt


class Zyte(Stack):
    """Knows which of the API's parameters our request keeps, and how its client retries."""

    keys = (_MANUAL, _AUTOMAP)
    decodes_bodies = True
    # A session begins with a request to the site, which would wait for ours, and ours for it.
    off = MappingProxyType({"zyte_api_session_enabled": False})

    def __init__(self, settings: BaseSettings) -> None:
        self._transparent = settings.getbool("ZYTE_API_TRANSPARENT_MODE")
        self._retry_policy = settings.get("ZYTE_API_RETRY_POLICY") or "zyte_api.zyte_api_retrying"
        self._defaults = {
            _MANUAL: settings.getdict("ZYTE_API_DEFAULT_PARAMS"),
            _AUTOMAP: settings.getdict("ZYTE_API_AUTOMAP_PARAMS"),
        }

    def inherit(self, cause: Meta, hop: Hop) -> Meta:
        meta = only(cause, (*self.keys, _DEFAULTS))
        for key in self.keys:
            if isinstance(meta.get(key), dict):
                meta[key] = only(meta[key], _KEPT)
        if headers := _own_headers(cause.get(_MANUAL), hop):
            meta[_MANUAL]["customHttpRequestHeaders"] = headers
        return meta

    def takes(self, meta: Meta) -> bool:
        return _is_on(meta.get(_MANUAL)) or _is_on(meta.get(_AUTOMAP, self._transparent))

    def has_queue(self, meta: Meta) -> bool:
        return True

    async def download(self, send: Download, request: Request) -> Response:
        meta = {**request.meta, _MANUAL: self._params(request), _AUTOMAP: False, _DEFAULTS: False}
        meta[_RETRY_POLICY] = _NoRetries
        hop: Hop = request.meta[HOP]
        try:
            response: Response | None = await send(request.replace(meta=meta))
        except Exception as error:
            hop.relayed = True  # the error may be the API's own, and so is not shared as the site's
            if parsed := getattr(error, "parsed", None):
                hop.api_status = getattr(error, "status", None)
                hop.api_error = f"Zyte API answers {hop.api_status} {parsed.type or ''}".strip()
            raise
        if response is None:
            raise BadBody("Zyte API gave no body, or one over DOWNLOAD_MAXSIZE")
        return response

    async def download_page(self, page: Waiter, send: Download, request: Request) -> Response:
        """The API's client retries a ban by itself, and has to keep the site's Crawl-delay too."""
        meta = request.meta
        if not (page.host.delay and self.takes(meta)):
            return await send(request)
        given = meta.get(_RETRY_POLICY)
        policy = given or self._retry_policy
        policy = load_object(policy) if isinstance(policy, str) else policy
        meta[_RETRY_POLICY] = policy.copy(
            wait=lambda retry_state: max(policy.wait(retry_state), page.host.delay)
        )
        try:
            return await send(request)
        finally:  # a retry is copied from this meta, and may have to be stored
            del meta[_RETRY_POLICY]
            if given:
                meta[_RETRY_POLICY] = given

    def key_and_defaults(self, meta: Meta) -> tuple[str, dict[str, Any]]:
        """Return the key for a request's own parameters, and those that the settings add."""
        key = _MANUAL if _is_on(meta.get(_MANUAL)) else _AUTOMAP
        return key, self._defaults[key] if key == _AUTOMAP or meta.get(_DEFAULTS, True) else {}

    def _params(self, request: Request) -> dict[str, Any]:
        meta = request.meta
        key, defaults = self.key_and_defaults(meta)
        kept = {**only(defaults, _KEPT), **only(meta.get(key), _KEPT)}
        params = {name: value for name, value in kept.items() if value}  # None unsets a default
        headers = _own_headers(meta.get(key), meta[HOP]) or _own_headers(defaults, meta[HOP])
        if key == _AUTOMAP and not headers:  # as the package maps them for pages
            headers = [
                {"name": name, "value": value}
                for name, value in _plain_headers(request)
                if _is_kept(name, meta[HOP]) and value not in ("", default_settings.USER_AGENT)
            ]
        if headers:
            params["customHttpRequestHeaders"] = headers
        if cookie := meta[HOP].cookie:
            params["requestCookies"] = _cookies(cookie, request)
        return {**params, "httpResponseBody": True, "httpResponseHeaders": True}


def _is_on(value: Any) -> bool:
    return bool(value) or value == {}


def _own_headers(params: Any, hop: Hop) -> list[dict[str, str]]:
    headers = params.get("customHttpRequestHeaders") if isinstance(params, dict) else None
    listed = headers if isinstance(headers, list) else []
    return [header for header in listed if _is_kept(header.get("name", ""), hop)]


def _is_kept(header: str, hop: Hop) -> bool:
    return header.lower() == "user-agent" or (is_login(header) and not hop.elsewhere)


def _plain_headers(request: Request) -> list[tuple[str, str]]:
    headers = request.headers
    return [(name.decode("latin-1"), value_of(headers, name.decode("latin-1"))) for name in headers]


def _cookies(header: bytes, request: Request) -> list[dict[str, Any]]:
    domain = urlparse_cached(request).hostname
    pairs = (pair.partition("=") for pair in header.decode("latin-1").split("; "))
    return [{"name": name, "value": value, "domain": domain} for name, _, value in pairs]
