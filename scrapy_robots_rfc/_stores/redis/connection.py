"""The connection to Redis: time-outs, one round trip at a time, and no password in any error."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import NoScriptError
from redis.retry import Retry

from ..._core.text import describe, printable
from ..protocol import StoreError
from .script import SCRIPT

Command = tuple[str | bytes | int, ...]

TIMEOUT = 2.0  # a server that takes longer to reply counts as down
_CLUSTER = "it is a Redis Cluster, and only a single server is supported"


class RedisConnection:
    """Owns the socket to one server. Raises ValueError for a URL that it cannot read."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if "@" in parts.path + parts.query + parts.fragment:
            raise ValueError  # part of the password would be taken for the address
        if parts.scheme != "unix" and not (parts.path.strip("/") or "0").isdecimal():
            raise ValueError  # redis-py would silently use database 0
        options: dict[str, Any] = {
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
            # Retry once if the server has closed the connection. Every step is safe to repeat.
            "retry": Retry(NoBackoff(), 1, (redis.ConnectionError,)),
            **parse_url(url),  # type: ignore[no-untyped-call, unused-ignore]
            # The URL must not change the replies' types. Redis 5 speaks only protocol 2.
            "decode_responses": False,
            "protocol": 2,
        }
        self._pool = redis.ConnectionPool(**options)
        self._client = redis.Redis(connection_pool=self._pool)
        self._password = options.get("password")
        place = options.get("path") or f"{options.get('host')}:{options.get('port', 6379)}"
        self.address = printable(place)

    def close(self) -> None:
        """Drop the socket. The next command looks the name up and connects again."""
        self._pool.disconnect()

    def send(self, commands: Sequence[Command]) -> list[Any]:
        """Return the commands' replies. A server that lacks our script is given it."""
        try:
            replies = self._round_trip(commands)
            if any(isinstance(reply, NoScriptError) for reply in replies):
                replies = self._round_trip([("SCRIPT LOAD", SCRIPT), *commands])[1:]
            for reply in replies:
                if isinstance(reply, Exception):
                    raise reply
        except Exception as error:  # a bad option in the URL can raise anything
            is_cluster = isinstance(error, redis.ResponseError) and self._is_cluster()
            self.close()
            raise StoreError(_CLUSTER if is_cluster else self._cause(error)) from None
        return replies

    def _round_trip(self, commands: Sequence[Command]) -> list[Any]:
        # In a transaction, no other worker can restore a lost script between two of our steps.
        steps = sum(command[0] == "EVALSHA" for command in commands)
        pipeline: Any = self._client.pipeline(transaction=steps > 1)  # only partly typed
        with pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute(raise_on_error=False))

    def _is_cluster(self) -> bool:
        """Ask a server that has rejected a command. A cluster has no database but 0 to select."""
        options = {**self._pool.connection_kwargs, "db": 0}
        pool = redis.ConnectionPool(self._pool.connection_class, **options)
        try:
            info: Any = redis.Redis(connection_pool=pool).info("cluster")
        except redis.RedisError:  # an ACL may forbid the question
            return False
        finally:
            pool.disconnect()
        return bool(info.get("cluster_enabled"))

    def _cause(self, error: Exception) -> str:
        text = str(error).rpartition("caused error: ")[2]  # a pipeline quotes the whole command
        text = text.partition(", with args")[0]  # and so does a server that does not know AUTH
        if self._password:
            text = text.replace(self._password, "***")
        return type(error).__name__ + describe(Exception(text)).removeprefix("Exception")
