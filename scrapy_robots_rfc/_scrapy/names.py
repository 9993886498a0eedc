"""Looking a host name up as a download handler will, and the threads in which handlers do it."""

import asyncio
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from .._clock import Clock, Sleeper
from .._rfc.origins import Origin

# Threads of their own, so that slow names stall neither a store nor the reading of a file.
_THREADS = ThreadPoolExecutor(10, "robotstxt-names")
_FEWEST_IN_THE_LOOP = 5  # asyncio's default executor has at least this many threads


async def count_free_threads(
    clock: Clock, sleeper: Sleeper, only_in_reactor: bool, concurrency: int
) -> int:
    """Wait until a look-up would get a thread at once, and return how many may then begin.

    Twisted resolves in the reactor's threads, and httpx and aiohttp in the event loop's. A pipeline
    may keep either busy for a whole crawl, so we join their queue and do not wait for it to empty.
    Each count then costs a wait in that queue, for which stock Scrapy gets `concurrency` look-ups.
    """

    async def through_the_loops(done: Callable[[], None]) -> None:
        await clock.in_thread(lambda: None)
        done()

    if not only_in_reactor and _may_loop_have_threads():
        await _until_done(sleeper, lambda done: clock.start(through_the_loops(done)))
    reactor: Any = sys.modules.get("twisted.internet.reactor")  # Scrapy can run without one
    if reactor is None:
        return _FEWEST_IN_THE_LOOP
    pool = reactor.getThreadPool()
    share: int = pool.max - len(pool.working)
    if share <= 0:
        await _until_done(sleeper, partial(pool.callInThread, reactor.callFromThread))
        # What has queued up behind us is the work of others. One stray job must not make us flood
        # a slow resolver, so we add as much as stock Scrapy only if each thread has a job waiting.
        if crowd := min(pool.q.qsize(), pool.max):
            return int(max(crowd, crowd * concurrency // pool.max))
        share = max(pool.max - len(pool.working), 1)
    return share if only_in_reactor else min(share, _FEWEST_IN_THE_LOOP)


def _may_loop_have_threads() -> bool:
    """asyncio makes its threads on first use, and until then no look-up can wait for one."""
    try:
        return getattr(asyncio.get_running_loop(), "_default_executor", True) is not None
    except RuntimeError:  # one of Twisted's own reactors
        return False


async def _until_done(sleeper: Sleeper, start: Callable[[Callable[[], None]], object]) -> None:
    """Give `start` a function to call when it is done, and wait for that, or for a stop."""
    is_done = False

    def done() -> None:
        nonlocal is_done
        is_done = True
        sleeper.wake()

    start(done)
    while not is_done:
        await sleeper.sleep()


async def ask_system(clock: Clock, origin: Origin) -> list[str]:
    """Ask the system's resolver, as httpx, aiohttp, curl and browsers do."""
    ask = partial(socket.getaddrinfo, origin.hostname, origin.port, type=socket.SOCK_STREAM)
    try:
        return [str(found[4][0]) for found in await clock.in_thread(ask, _THREADS)]
    except (OSError, UnicodeError):
        return []


async def ask_reactor(clock: Clock, origin: Origin) -> list[str]:
    """Ask Scrapy's resolver. It keeps the address, so the handler connects to what we have seen."""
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
