"""What Twisted's HTTP/2 handler lacks for robots.txt."""

from collections.abc import Callable
from contextlib import suppress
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

    def put_limited_connection(connection: Any, key: Any) -> Any:
        _limit(connection, limit_for)
        return put_connection(connection, key)

    pool.put_connection = put_limited_connection


def _limit(connection: Any, limit_for: Callable[[Request], IsEnough | None]) -> None:
    from h2.exceptions import StreamClosedError  # type: ignore[import-not-found,unused-ignore]

    data_received = connection.data_received

    def receive(event: Any) -> None:
        data_received(event)
        stream = connection.streams.get(event.stream_id)
        if stream and (is_enough := limit_for(stream._request)) and is_enough(event.data):
            with suppress(StreamClosedError):  # the rest of the body may have come already
                connection.conn.reset_stream(event.stream_id)
            connection.stream_ended(event)  # which makes a response of what has come

    connection.data_received = receive
