"""scrapy-impersonate: robots.txt is asked for as the same browser, within our limits."""

import re
from collections.abc import Iterable
from typing import Any

from scrapy import Request
from scrapy.exceptions import CannotResolveHostError, DownloadConnectionRefusedError
from scrapy.http import Headers, Response
from scrapy.utils.httpobj import urlparse_cached

from .._scrapy.downloader import Download
from .base import FileDownload, Meta, Stack, only

_BROWSER = "impersonate"
_ARGS = "impersonate_args"
_OPTIONS = "impersonate_curl_options"
# These shape the connection. The other arguments say what is asked over it, and are left out.
_KEPT_ARGS = {
    *("akamai", "default_headers", "doh_url", "extra_fp", "http_version", "impersonate"),
    *("interface", "ja3", "perk", "proxies", "proxy", "proxy_auth", "verify"),
}
_PAGES_OWN_OPTION = re.compile(
    r"COOKIE.*|.*POST.*|CUSTOMREQUEST|FOLLOWLOCATION|HTTPHEADER|NOBODY|RANGE|TIMEOUT.*|URL"
)
_POSTING_OPTION = re.compile(r"(HTTP|MIME)?POST|(COPY)?POSTFIELDS|UPLOAD")
_LOGIN_OPTION = re.compile(r"PASSWORD|SSLCERT.*|SSLKEY.*|USERNAME|USERPWD|XOAUTH2_BEARER")
_STOP_WRITING = 0xFFFFFFFF  # CURL_WRITEFUNC_ERROR
_ERRORS = {6: CannotResolveHostError, 7: DownloadConnectionRefusedError}  # by curl's codes


class Impersonate(Stack):
    """Adds the time-out and the size limit, for which this handler reads no meta."""

    keys = (_BROWSER,)
    decodes_bodies = True

    def inherit(self, cause: Meta, file: FileDownload) -> Meta:
        return {_BROWSER: cause[_BROWSER], **_connection(cause, file)}

    async def download_file(self, file: FileDownload, send: Download, request: Request) -> Response:
        parts: list[bytes] = []

        def write(data: bytes) -> int:
            parts.append(data)
            return _STOP_WRITING if file.count(data) else len(data)

        meta = {**request.meta, **_connection(request.meta, file)}
        meta[_ARGS].update(timeout=file.timeout, content_callback=write)
        if file.addresses:
            url = urlparse_cached(request)
            port = url.port or (443 if url.scheme == "https" else 80)
            listed = ",".join(f"[{one}]" if ":" in one else one for one in file.addresses)
            meta[_OPTIONS]["RESOLVE"] = [f"{url.hostname}:{port}:{listed}"]
        try:
            response = await send(request.replace(meta=meta))
        except Exception as error:
            begun = getattr(error, "response", None)
            if begun is not None and file.count(b""):
                headers = Headers(begun.headers.multi_items())
                headers.pop("Content-Encoding", None)  # curl has decoded it
                return Response(request.url, begun.status_code, headers, b"".join(parts))
            if known := _ERRORS.get(getattr(error, "code", 0)):
                raise known(str(error)) from None
            raise
        # Another handler may serve this scheme, and then the body is where it always is.
        return response.replace(body=b"".join(parts)) if parts else response

    def methods_in(self, meta: Meta) -> Iterable[object]:
        yield only(meta.get(_ARGS), ("method",)).get("method")
        for option, value in (meta.get(_OPTIONS) or {}).items():
            if _name_of(option) == "CUSTOMREQUEST":
                yield value.decode("latin-1") if isinstance(value, bytes) else value
            elif value and _POSTING_OPTION.fullmatch(_name_of(option)):
                yield "POST"

    @staticmethod
    def has_proxy(meta: Meta) -> bool:
        return any(only(meta.get(_ARGS), ("proxy", "proxies")).values())


def _name_of(option: object) -> str:
    return str(getattr(option, "name", option)).upper()


def _connection(meta: Meta, file: FileDownload) -> dict[str, Any]:
    args = only(meta.get(_ARGS), _KEPT_ARGS if file.elsewhere else {*_KEPT_ARGS, "auth", "cert"})
    options = {}
    for option, value in (meta.get(_OPTIONS) or {}).items():
        name = _name_of(option)
        is_private = file.elsewhere and _LOGIN_OPTION.fullmatch(name)
        if not (is_private or _PAGES_OWN_OPTION.fullmatch(name)):
            options[option] = value
    return {_ARGS: args, _OPTIONS: options}
