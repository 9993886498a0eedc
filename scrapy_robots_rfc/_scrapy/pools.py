"""Idle connections. Each robots.txt opens one to a host whose pages may be minutes away."""

from typing import Any


def close_idle_connections(downloader: Any, keep: int) -> None:
    """Close the oldest idle connections of Twisted's pools, which have no overall limit."""
    for handler in getattr(downloader.handlers, "_handlers", {}).values():
        timers = getattr(getattr(handler, "_pool", None), "_timeouts", {})
        while len(timers) > keep:
            timer = next(iter(timers.values()))
            expire, arguments = timer.func, timer.args
            timer.cancel()
            expire(*arguments)
