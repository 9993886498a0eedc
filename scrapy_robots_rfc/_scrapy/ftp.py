"""Getting robots.txt over FTP. Scrapy's handler has no size limit, and cannot be cut off."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet.defer import Deferred
from twisted.internet.protocol import ClientCreator, Protocol
from twisted.python.failure import Failure


class _Body(Protocol):
    """The data connection, and what came over it."""

    def __init__(self, is_enough: Callable[[bytes], bool]) -> None:
        self._is_enough = is_enough
        self.parts: list[bytes] = []
        self.done: Deferred[Any] = Deferred()

    def dataReceived(self, data: bytes) -> None:
        self.parts.append(data)
        if self._is_enough(data):
            self.finish(None)

    def finish(self, result: Any) -> None:
        if self.done.called:
            return
        if isinstance(result, Failure):
            self.done.errback(result)
        else:
            self.done.callback(None)


async def retrieve(
    settings: BaseSettings, request: Request, is_enough: Callable[[bytes], bool]
) -> Response:
    """Download as Scrapy's handler would, but leave no connection open however it ends."""
    # Importing either sooner would install the default reactor.
    from twisted.internet import reactor
    from twisted.protocols.ftp import CommandFailed, FTPClient

    url = urlparse_cached(request)
    meta = request.meta
    user = meta.get("ftp_user", settings["FTP_USER"])
    password = meta.get("ftp_password", settings["FTP_PASSWORD"])
    passive = meta.get("ftp_passive", settings["FTP_PASSIVE_MODE"])
    creator: Any = ClientCreator(reactor, FTPClient, user, password, passive=int(bool(passive)))  # type: ignore[no-untyped-call]
    client = await maybe_deferred_to_future(creator.connectTCP(url.hostname, url.port or 21))
    body = _Body(is_enough)
    retrieval = client.retrieveFile(unquote(url.path), body).addBoth(body.finish)
    try:
        await maybe_deferred_to_future(body.done)
    except CommandFailed as error:
        (reply,) = error.args  # the server's lines, each of which begins with the reply's code
        is_missing = reply[0][:3] == "550"
        return Response(request.url, 404 if is_missing else 503)
    finally:
        retrieval.cancel()  # Twisted then gives up a data connection that is not yet made
        transport: Any = body.transport
        if transport:
            transport.abortConnection()
        client.transport.abortConnection()
    return Response(request.url, body=b"".join(body.parts))
