"""The handlers' connection pools, which do not expect a request for robots.txt to every host.

A pool of a kind that is not known here is left alone.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from . import http2


class Pools:
    """Keeps idle connections within `keep`, and room for `fetches` beside the pages."""

    def __init__(self, handlers: Any, keep: Callable[[], int], fetches: int) -> None:
        self._loaded: dict[str, Any] = getattr(handlers, "_handlers", {})  # each on first use
        self._keep = keep
        self._fetches = fetches
        self._seen = 0
        self._trims: list[Callable[[int], None]] = []

    def adopt_new(self) -> None:
        for handler in islice(self._loaded.values(), self._seen, None):
            self._seen += 1
            self._adopt(handler)

    def close_idle(self) -> None:
        """Close the oldest idle connections: a host's pages may be minutes behind its rules."""
        if self._seen != len(self._loaded):
            self.adopt_new()
        for trim in self._trims:
            trim(self._keep())

    def _adopt(self, handler: Any) -> None:
        pool = getattr(handler, "_pool", None)
        connector = getattr(getattr(handler, "_session", None), "connector", None)
        if hasattr(pool, "_timeouts"):
            self._trims.append(partial(_trim_twisted, pool))
        elif http2.pool_of(handler) is not None:
            self._trims.append(partial(_trim_http2, pool))
        elif connector is not None and hasattr(connector, "_conns"):
            connector._limit = self._widened(connector._limit)
            self._trims.append(partial(_trim_aiohttp, connector))
        for holder, prefix in _httpx_limits(handler):
            most, idle = f"{prefix}max_connections", f"{prefix}max_keepalive_connections"
            setattr(holder, most, self._widened(getattr(holder, most)))
            setattr(holder, idle, min(getattr(holder, idle) or self._keep(), self._keep()))

    def _widened(self, limit: int | None) -> int | None:
        """These pools hold CONCURRENT_REQUESTS, which hosts that hang would take from pages."""
        return limit and limit + self._fetches


def _httpx_limits(handler: Any) -> Iterator[tuple[Any, str]]:
    if hasattr(limits := getattr(handler, "_limits", None), "max_connections"):
        yield limits, ""  # for the clients that are yet to be made, one for each proxy
    for name in ("_default_client", "_client"):
        transport = getattr(getattr(handler, name, None), "_transport", None)
        if hasattr(pool := getattr(transport, "_pool", None), "_max_connections"):
            yield pool, "_"


def _trim_twisted(pool: Any, keep: int) -> None:
    timers = pool._timeouts
    while len(timers) > keep:
        timer = next(iter(timers.values()))
        expire, arguments = timer.func, timer.args
        timer.cancel()
        expire(*arguments)


def _trim_http2(pool: Any, keep: int) -> None:
    connections = pool._connections.values()  # a closed one leaves at the reactor's next turn
    for connection in islice(connections, max(len(connections) - keep, 0)):
        if not connection.streams:
            connection.transport.abortConnection()


def _trim_aiohttp(connector: Any, keep: int) -> None:
    idle = connector._conns  # by host
    if len(idle) * (connector.limit_per_host or keep) <= keep:
        return
    excess = sum(map(len, idle.values())) - keep
    while excess > 0:
        for protocol, _ in idle.pop(next(iter(idle))):
            protocol.close()
            excess -= 1
