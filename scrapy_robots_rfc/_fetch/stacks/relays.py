"""Recognising a request that a middleware has sent to a renderer or an API in place of its site."""

import base64
from urllib.parse import unquote, urlsplit

from scrapy import Request

from ..._scrapy.engine import is_sent_to_splash


def carries(request: Request, url: str) -> bool:
    """Whether a request to another address has `url` in its path, query, body or headers."""
    site, own = urlsplit(url), urlsplit(request.url)
    if own.netloc.lower() == site.netloc.lower():
        return False
    # Splash is given the URL as the spider spelt it, so the search below might miss it.
    if is_sent_to_splash(request):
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
