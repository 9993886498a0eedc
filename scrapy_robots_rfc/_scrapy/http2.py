"""What Twisted's HTTP/2 handler lacks for robots.txt."""

from collections.abc import Callable
from typing import Any

from scrapy import Request

# Returns whether that part of a request's body is the last that is wanted.
IsEnough = Callable[[bytes], bool]


def forget_failed_connections(pool: Any) -> None:
    """Remove failed connections, which the pool takes for pending and would have a retry await."""
    for key, waiting in list(pool._pending_requests.items()):
        if all(deferred.called for deferred in waiting):
            del pool._pending_requests[key]


def limit_bodies(pool: Any, limit_for: Callable[[Request], IsEnough | None]) -> None:
    """Stand in for `bytes_received`, which this handler does not send before Scrapy 2.18."""
    put_connection = pool.put_connection

    def watch(connection: Any, key: Any) -> Any:
        new_stream = connection._new_stream

        def new_limited_stream(request: Request, *args: Any) -> Any:
            stream = new_stream(request, *args)
            if is_enough := limit_for(request):
                _limit(stream, is_enough)
            return stream

        connection._new_stream = new_limited_stream
        return put_connection(connection, key)

    pool.put_connection = watch


def _limit(stream: Any, is_enough: IsEnough) -> None:
    receive_data, answer = stream.receive_data, stream.get_response()
    kept: dict[str, Any] = {}

    def receive(data: bytes, length: int) -> None:
        receive_data(data, length)
        if is_enough(data):
            begun = stream._response
            kept.update(status=int(begun["headers"][":status"]), body=begun["body"].getvalue())
            answer.cancel()  # which resets the stream, and gives an empty response

    stream.receive_data = receive
    answer.addCallback(lambda response: response.replace(**kept) if kept else response)
