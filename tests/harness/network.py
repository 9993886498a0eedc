"""Our own side of a virtual web: Twisted's resolver, and the link to the outside."""

import asyncio
import time

from scrapy import exceptions

THREADS = 10  # Scrapy's REACTOR_THREADPOOL_MAXSIZE
DNS_TIMEOUT = 60
QUICK_LOOKUP = 0.05
SLOW_LOOKUP = 10  # when no name server answers
NEVER = (0, 0)


class Network:
    """Owns the resolver's threads and its cache. An outage is from and to a second of the crawl.

    While the uplink is away, packets vanish, or with `fails_at_once` a connection is refused.
    """

    def __init__(self, slow_names=(), dns_away=NEVER, uplink_away=NEVER, fails_at_once=False):
        self._slow_names = set(slow_names)
        self._dns_away = dns_away
        self._uplink_away = uplink_away
        self._fails_at_once = fails_at_once
        self._began = time.monotonic()
        self._threads = asyncio.Semaphore(THREADS)
        self._resolved = set()
        self._lookups = set()

    async def connect(self, name, exists, timeout):
        """Return once a request can reach the host, or raise as a handler would."""
        deadline = time.monotonic() + timeout
        if name not in self._resolved and not name.startswith("127."):
            await self._resolve(name, exists, timeout)
        if not self._is_now(self._uplink_away):
            return
        if self._fails_at_once:
            await asyncio.sleep(0.001)
            raise exceptions.DownloadConnectionRefusedError("Network is unreachable")
        await asyncio.sleep(deadline - time.monotonic())
        raise exceptions.DownloadTimeoutError(f"took longer than {timeout} seconds")

    def close(self):
        for lookup in self._lookups:
            lookup.cancel()

    async def _resolve(self, name, exists, timeout):
        # A look-up cannot be cancelled, so it takes its thread even if nobody waits any more.
        lookup = asyncio.ensure_future(self._look_up(name, exists))
        self._lookups.add(lookup)
        lookup.add_done_callback(self._lookups.discard)
        await asyncio.wait([lookup], timeout=min(timeout, DNS_TIMEOUT))
        if not lookup.done() and timeout <= DNS_TIMEOUT:
            raise exceptions.DownloadTimeoutError(f"took longer than {timeout} seconds")
        if not lookup.done() or not lookup.result():
            raise exceptions.CannotResolveHostError(f"no results for {name}")
        self._resolved.add(name)

    async def _look_up(self, name, exists):
        async with self._threads:
            is_away = self._is_now(self._dns_away) or self._is_now(self._uplink_away)
            is_slow = name in self._slow_names or (is_away and not self._fails_at_once)
            await asyncio.sleep(SLOW_LOOKUP if is_slow else QUICK_LOOKUP)
        return exists and not is_away

    def _is_now(self, outage):
        begins, ends = outage
        return begins <= time.monotonic() - self._began < ends
