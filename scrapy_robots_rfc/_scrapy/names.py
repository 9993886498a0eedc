"""Looking a host name up as a download handler will, without blocking the event loop."""

import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from .._clock import Clock, Sleeper
from .._rfc.origins import Origin

# Threads of their own, so that slow names hold up neither a store nor the reading of a file.
_THREADS = ThreadPoolExecutor(10, "robotstxt-names")


async def ask_system(clock: Clock, origin: Origin) -> list[str]:
    """Ask the system's resolver, as httpx, aiohttp, curl and browsers do."""
    ask = partial(socket.getaddrinfo, origin.hostname, origin.port, type=socket.SOCK_STREAM)
    try:
        return [str(found[4][0]) for found in await clock.in_thread(ask, _THREADS)]
    except (OSError, UnicodeError):
        return []


async def ask_reactor(clock: Clock, origin: Origin) -> list[str]:
    """Ask Scrapy's resolver. It keeps the answer, so the handler connects to what we have seen."""
    from twisted.internet import reactor  # importing it sooner would install the default

    running: Any = reactor
    found = _Resolution(clock)
    try:
        # Some resolvers keep the port with the address, so it must be the real one.
        running.nameResolver.resolveHostName(found, origin.hostname, origin.port)
    except UnicodeError:
        return []
    while not found.is_complete:
        await found.sleep()
    return found.addresses


class _Resolution(Sleeper):
    """Twisted's `IResolutionReceiver`."""

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.addresses: list[str] = []
        self.is_complete = False

    def resolutionBegan(self, resolution: object) -> None:
        pass

    def addressResolved(self, address: Any) -> None:
        self.addresses.append(address.host)

    def resolutionComplete(self) -> None:
        self.is_complete = True
        self.wake()
