"""Getting a page's headers through the Zyte API, which sends them only if it is asked to."""

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from .._admission.trips import Trip
from .._fetch.stacks.base import set_header_lines
from .._fetch.stacks.zyte import Zyte
from .._scrapy.downloader import Download
from .responses import lines_from_zyte

_HEADERS = "httpResponseHeaders"


class ZyteHeaders:
    """Adds one parameter to the API requests for pages whose opt-outs count."""

    def __init__(self, settings: BaseSettings) -> None:
        self._zyte = Zyte(settings)

    async def download(self, trip: Trip, send: Download, request: Request) -> Response:
        meta, options = request.meta, trip.host.options
        is_read = (options.purpose or options.obey_nofollow) and not trip.exemption
        if not (is_read and self._zyte.takes(meta)):
            return await send(request)
        key, defaults = self._zyte.key_and_defaults(meta)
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
            set_header_lines(response, lines_from_zyte(response))  # so that HTTPCACHE has them all
        return response
