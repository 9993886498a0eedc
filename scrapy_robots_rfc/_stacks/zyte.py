"""scrapy-zyte-api: robots.txt is asked for from the same place as its page, as a plain body."""

from collections.abc import Iterable
from functools import partial
from types import MappingProxyType
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import load_object

from .._core.bodies import BadBody
from .._core.headers import value_of
from .._scrapy.downloader import Download
from .base import (
    ApiFailure,
    FileDownload,
    HeaderLines,
    Meta,
    PageDownload,
    Stack,
    only,
    set_header_lines,
)
from .header_names import is_login

_MANUAL = "zyte_api"
_AUTOMAP = "zyte_api_automap"
_PROVIDER = "zyte_api_provider"
_DEFAULTS = "zyte_api_default_params"
_RETRY_POLICY = "zyte_api_retry_policy"
_METHOD = "httpRequestMethod"
_HEADERS = "httpResponseHeaders"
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
    package = "scrapy_zyte_api"
    nested_keys = (_MANUAL,)  # its provider for scrapy-poet downloads a page in this way
    decodes_bodies = True
    # A session begins with a request to the site, which would wait for ours, and ours for it.
    off = MappingProxyType({"zyte_api_session_enabled": False})

    def __init__(self, settings: BaseSettings, is_inherited: bool) -> None:
        self._transparent = settings.getbool("ZYTE_API_TRANSPARENT_MODE")
        self._retry_policy = settings.get("ZYTE_API_RETRY_POLICY") or "zyte_api.zyte_api_retrying"
        self._defaults = {
            _MANUAL: settings.getdict("ZYTE_API_DEFAULT_PARAMS"),
            _AUTOMAP: settings.getdict("ZYTE_API_AUTOMAP_PARAMS"),
            _PROVIDER: settings.getdict("ZYTE_API_PROVIDER_PARAMS"),
        }

    def inherit(self, cause: Meta, file: FileDownload) -> Meta:
        meta = only(cause, (*self.keys, _DEFAULTS))
        for key in self.keys:
            if isinstance(meta.get(key), dict):
                meta[key] = only(meta[key], _KEPT)
        if headers := _own_headers(cause.get(_MANUAL), file):
            meta[_MANUAL]["customHttpRequestHeaders"] = headers
        return meta

    def takes(self, meta: Meta) -> bool:
        return _is_on(meta.get(_MANUAL)) or _is_on(meta.get(_AUTOMAP, self._transparent))

    def has_queue(self, meta: Meta, file: FileDownload) -> bool:
        return True

    async def download_file(self, file: FileDownload, send: Download, request: Request) -> Response:
        params = self._params(request, file)
        meta = {**request.meta, _MANUAL: params, _AUTOMAP: False, _DEFAULTS: False}
        meta[_RETRY_POLICY] = _NoRetries
        try:
            response: Response | None = await send(request.replace(meta=meta))
        except Exception as error:
            file.relayed = (
                True  # the error may be the API's own, and so is not shared as the site's
            )
            file.api_failure = _failure_in(error)
            raise
        if response is None:
            raise BadBody("Zyte API gave no body, or one over DOWNLOAD_MAXSIZE")
        return response

    async def download_page(self, page: PageDownload, send: Download, request: Request) -> Response:
        if not self.takes(request.meta):
            return await send(request)
        if page.needs_headers:
            send = partial(self._send_for_headers, send)
        if page.delay:
            send = partial(self._send_with_slow_retries, page, send)
        return await send(request)

    async def _send_with_slow_retries(
        self, page: PageDownload, send: Download, request: Request
    ) -> Response:
        """The API's client retries a ban by itself, and has to keep the site's Crawl-delay too."""
        meta = request.meta
        given = meta.get(_RETRY_POLICY)
        policy = given or self._retry_policy
        policy = load_object(policy) if isinstance(policy, str) else policy
        meta[_RETRY_POLICY] = policy.copy(
            wait=lambda retry_state: max(policy.wait(retry_state), page.delay)
        )
        try:
            return await send(request)
        finally:  # a retry is copied from this meta, and may have to be stored
            del meta[_RETRY_POLICY]
            if given:
                meta[_RETRY_POLICY] = given

    async def _send_for_headers(self, send: Download, request: Request) -> Response:
        """The API sends a page's headers only if it is asked to."""
        meta = request.meta
        key, defaults = self._key_and_defaults(meta)
        given = meta.get(key)
        own = given if isinstance(given, dict) else {}
        params = defaults | own
        if _HEADERS not in params and (params.get("browserHtml") or params.get("httpResponseBody")):
            meta[key] = own | {_HEADERS: True}
        try:
            response = await send(request)
        finally:  # left in place, our parameter would change a retry's fingerprint and cache key
            meta.pop(key, None)
            if given is not None:
                meta[key] = given
        if response is not None:  # the API's handler gives None for a body over DOWNLOAD_MAXSIZE
            set_header_lines(response, self.header_lines(response))  # so HTTPCACHE has them all
        return response

    @staticmethod
    def header_lines(response: Response) -> HeaderLines:
        """scrapy-zyte-api drops repeated headers, but the API's response has them."""
        result = getattr(response, "raw_api_response", None) or {}
        return [(line["name"], line["value"]) for line in result.get(_HEADERS) or ()]

    @staticmethod
    def has_site_headers(request: Request, response: Response) -> bool | None:
        result = getattr(response, "raw_api_response", None)
        return bool(result.get(_HEADERS)) if result else None

    def methods_in(self, meta: Meta) -> Iterable[object]:
        # We cannot tell whether the provider will download a page, so its defaults always count.
        defaults = {_PROVIDER: self._defaults[_PROVIDER]}
        if self.takes(meta):
            defaults.update([self._key_and_defaults(meta)])
        return [
            (defaults.get(key, {}) | only(meta.get(key), (_METHOD,))).get(_METHOD)
            for key in (_MANUAL, _AUTOMAP, _PROVIDER)
        ]

    def _key_and_defaults(self, meta: Meta) -> tuple[str, dict[str, Any]]:
        """Return the key for a request's own parameters, and those that the settings add."""
        key = _MANUAL if _is_on(meta.get(_MANUAL)) else _AUTOMAP
        return key, self._defaults[key] if key == _AUTOMAP or meta.get(_DEFAULTS, True) else {}

    def _params(self, request: Request, file: FileDownload) -> dict[str, Any]:
        meta = request.meta
        key, defaults = self._key_and_defaults(meta)
        kept = {**only(defaults, _KEPT), **only(meta.get(key), _KEPT)}
        params = {name: value for name, value in kept.items() if value}  # None unsets a default
        headers = _own_headers(meta.get(key), file) or _own_headers(defaults, file)
        if key == _AUTOMAP and not headers:  # as the package maps them for pages
            headers = [
                {"name": name, "value": value}
                for name, value in _plain_headers(request)
                if _is_kept(name, file) and value not in ("", default_settings.USER_AGENT)
            ]
        if headers:
            params["customHttpRequestHeaders"] = headers
        if cookie := file.cookie:
            params["requestCookies"] = _cookies(cookie, request)
        return {**params, "httpResponseBody": True, _HEADERS: True}


def _failure_in(error: Exception) -> ApiFailure | None:
    parsed = getattr(error, "parsed", None)
    status = getattr(error, "status", None)
    if not (parsed and status):
        return None
    return ApiFailure(
        f"Zyte API answers {status} {parsed.type or ''}".strip(),
        is_busy=status in (429, 503),
        is_permanent=status == 521 or (status < 500 and status != 429),
    )


def _is_on(value: Any) -> bool:
    return bool(value) or value == {}


def _own_headers(params: Any, file: FileDownload) -> list[dict[str, str]]:
    headers = params.get("customHttpRequestHeaders") if isinstance(params, dict) else None
    listed = headers if isinstance(headers, list) else []
    return [header for header in listed if _is_kept(header.get("name", ""), file)]


def _is_kept(header: str, file: FileDownload) -> bool:
    return header.lower() == "user-agent" or (is_login(header) and not file.elsewhere)


def _plain_headers(request: Request) -> list[tuple[str, str]]:
    headers = request.headers
    return [(name.decode("latin-1"), value_of(headers, name.decode("latin-1"))) for name in headers]


def _cookies(header: bytes, request: Request) -> list[dict[str, Any]]:
    domain = urlparse_cached(request).hostname
    pairs = (pair.partition("=") for pair in header.decode("latin-1").split("; "))
    return [{"name": name, "value": value, "domain": domain} for name, _, value in pairs]
