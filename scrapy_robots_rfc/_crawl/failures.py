"""What a download's error says of the site, if anything."""

import errno
import os
import socket
import ssl

from scrapy import Request
from scrapy.exceptions import CannotResolveHostError, DownloadConnectionRefusedError
from twisted.internet import error as twisted_error

from .._core.answers import Answer
from .._core.text import describe
from .hops import Hop

# The FTP handler does not translate Twisted's errors.
_REFUSED = (DownloadConnectionRefusedError, twisted_error.ConnectionRefusedError)
_UNKNOWN_NAME = (CannotResolveHostError, twisted_error.DNSLookupError)
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def answer_for(error: Exception, request: Request, hop: Hop) -> Answer:
    """Return the answer for a site that could not be reached."""
    has_proxy = bool(request.meta.get("proxy"))
    shown: BaseException = error
    if isinstance(error, _REFUSED):  # as httpx's and aiohttp's handlers call any failure to connect
        shown = next(filter(_follows_a_connection, reversed(_chain(error))), error)
    # Frames, and the bodies in them, must not stay alive while the error is cached.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    if hop.relayed:  # its message may quote the endpoint's URL, with a key in it
        problem = f"{type(shown).__name__}, through another endpoint"
    else:
        problem = describe(shown) + (", through a proxy" if has_proxy else "")
    return Answer(
        hop.url,
        problem=problem,
        error=error,
        absent=isinstance(shown, (*_REFUSED, *_UNKNOWN_NAME)),
        refused=isinstance(shown, _REFUSED),
        proxied=has_proxy or hop.relayed,
    )


def shortage_behind(error: Exception) -> str | None:
    """Name what this process has run out of, if that is why a download failed."""
    causes = _chain(error)
    try:  # curl, resolvers and late imports do not pass the reason on
        socket.socket().close()
    except OSError as probe:
        causes.append(probe)
    for cause in causes:
        number = getattr(cause, "osError", None) or getattr(cause, "errno", None)
        if number in _SHORTAGES:
            return os.strerror(number)
    return None


def _follows_a_connection(error: BaseException) -> bool:
    is_of_httpx = type(error).__name__ in ("ProxyError", "EndOfStream")
    return is_of_httpx or isinstance(error, (ssl.SSLError, ConnectionResetError))


def _chain(error: BaseException) -> list[BaseException]:
    """Return an error and those that led to it, the nearest first."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain
