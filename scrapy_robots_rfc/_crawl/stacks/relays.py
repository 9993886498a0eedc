"""A request that a middleware has sent to a renderer or an API in place of its site.

It carries the site's URL in its meta, and is judged, queued and paced as a request to that.
"""

import base64
import zlib
from urllib.parse import unquote, urlsplit

from scrapy import Request

from ..._admission.owners import Trip

# Stored in JOBDIR and in shared queues, so its name carries the version of its format.
SITE = "_robotstxt_rfc_site_v1"


def mark(request: Request, url: str, outcome: str | None, override: str | None) -> None:
    """Note the site of a request, and how it was counted before it was rewritten."""
    request.meta[SITE] = [url, _checksum(request), outcome, override]


def site_of(request: Request) -> str | None:
    """Return the site's URL. Redirects and spiders copy meta, so a mark fits one request only."""
    found = request.meta.get(SITE)
    return str(found[0]) if found and found[1] == _checksum(request) else None


def continue_as(trip: Trip) -> None:
    """Have the trip of a marked request go on from that of the request which it replaced."""
    meta = trip.request.meta
    if site_of(trip.request) is None:
        del meta[SITE]
        return
    trip.url, checksum, trip.outcome, trip.override = meta[SITE]
    trip.is_counted = trip.outcome is not None
    meta[SITE] = [trip.url, checksum, None, None]  # a retry is counted anew


def url_to_judge(trip: Trip) -> str:
    """Return the URL of a request that an earlier middleware may have changed in place."""
    url: str = trip.request.url
    return trip.url if carries(trip.request, trip.url) else url


def carries(request: Request, url: str) -> bool:
    """Whether a request to another address has `url` in its path, query, body or headers."""
    site, own = urlsplit(url), urlsplit(request.url)
    if own.netloc.lower() == site.netloc.lower():
        return False
    # Splash is given the URL as the spider spelt it, which may not be found.
    if request.method == "POST" and request.meta.get("_splash_processed"):
        return True
    values = [v for name, vs in request.headers.items() if name != b"Referer" for v in vs]
    sent = b"\n".join([f"{own.path}?{own.query}".encode(), request.body, *values]).decode("latin-1")
    address = f"{site.netloc}{site.path.rstrip('/')}" + (f"?{site.query}" if site.query else "")
    if _plain(address) in _plain(sent):
        return True
    forms = base64.b64encode(url.encode()), base64.urlsafe_b64encode(url.encode())
    return any(form.rstrip(b"=").decode() in unquote(sent) for form in forms)


def _plain(text: str) -> str:
    """Undo the quoting of URLs, forms and JSON."""
    text = unquote(unquote(unquote(text.replace("\\/", "/").replace("\\u0026", "&"))))
    return text.replace("+", " ").replace("/?", "?")


def _checksum(request: Request) -> int:
    return zlib.crc32(request.body, zlib.crc32(request.url.encode()))
