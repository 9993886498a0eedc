"""From a URL as someone typed it to the request that a spider would make."""

import re
from typing import NamedTuple

from scrapy import Request

from .._rfc.display import printable, public_url
from .._rfc.origins import Origin, origin_of

NO_HOST = "http://robots.invalid"  # lets a bare path be spelled as a request's would be

_HOST = re.compile(r"[\w.:%-]+")
_ADDRESS = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(?P<port>\d+))?(?=[/?#]|\Z)")
_LOCAL = re.compile(r"[\d.]+|\[.*|(?:.*\.)?localhost", re.IGNORECASE)
# Wider than a URL's syntax allows, since an unescaped password is what often breaks it.
_MAYBE_LOGIN = re.compile(r"\A(\w+://|)[^/:@]*:(?!//).*@")


class Target(NamedTuple):
    """A URL to judge."""

    shown: str
    request: Request
    origin: Origin


def is_url(source: str) -> bool:
    """Tell a URL from a file's name. Only a scheme can: `robots.txt` would pass for a host."""
    return "://" in source


def quoted(url: str) -> str:
    """Quote what was given as a URL and is none."""
    return '"{}"'.format(printable(_MAYBE_LOGIN.sub(r"\1", url), 200))


def target_at(url: str) -> Target:
    """Read a whole URL, or raise ValueError."""
    if not re.match(r"(?:https?|ftp)://", url, re.IGNORECASE):
        raise ValueError("it does not start with http://, https:// or ftp://")
    try:
        request = Request(url)
        origin = origin_of(request.url)
    except ValueError:  # its message may quote part of a password
        origin = None
    if origin is None or not _HOST.fullmatch(origin.host):
        raise ValueError("its host or port is not valid")
    return Target(public_url(url), request, origin)


def target_for(text: str, paths: bool) -> Target:
    """Read a URL, with or without its scheme, or a bare path if `paths`. Raise ValueError."""
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("it is not UTF-8 text")
    if re.search(r"\s\w+://", text):
        raise ValueError("it holds a second URL")
    if not text.startswith("/"):
        return target_at(_with_scheme(text))
    if not paths:
        raise ValueError("a bare path needs --file")
    return target_at(NO_HOST + text)._replace(shown=text)


def _with_scheme(text: str) -> str:
    """Assume HTTPS for a site's name, and HTTP for what looks like a development server."""
    address = _ADDRESS.match(text)
    if address is None:
        return text
    host, port = address.groups()
    local = _LOCAL.fullmatch(host)
    if host.startswith(".") or host.isdecimal() or not ("." in host or port or local):
        return text  # more likely a word, or a path that lacks its slash
    secure = port in ("443", "8443") if port else not local
    return f"{'https' if secure else 'http'}://{text}"
