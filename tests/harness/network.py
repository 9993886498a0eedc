"""Our own side of a virtual web: Twisted's resolver, and the link to the outside."""

import asyncio
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

from scrapy import exceptions

THREADS = 10  # Scrapy's REACTOR_THREADPOOL_MAXSIZE
DNS_TIMEOUT = 60
QUICK_LOOKUP = 0.05
SLOW_LOOKUP = 10  # when no name server answers
NEVER = (0, 0)


class Threads:
    """Stands in for the reactor's thread pool, which works in order."""

    max = THREADS

    def __init__(self):
        self._free = asyncio.Semaphore(THREADS)
        self._jobs = set()
        self.working = []
        self.q = SimpleNamespace(qsize=lambda: len(self._jobs) - len(self.working))

    def start(self, work):
        job = asyncio.ensure_future(work)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return job

    @asynccontextmanager
    async def one(self):
        async with self._free:
            self.working.append(None)
            try:
                yield
            finally:
                self.working.pop()

    def callInThread(self, call, *args):
        async def run():
            async with self.one():
                call(*args)

        self.start(run())

    def close(self):
        for job in self._jobs:
            job.cancel()


class Network:
    """Owns the resolver's threads and its cache. An outage is from and to a second of the crawl.

    While the uplink is away, packets vanish, or with `fails_at_once` a connection is refused.
    With `is_hidden`, the threads are a download handler's own, and not the reactor's.
    """

    def __init__(
        self, slow_names=(), dns_away=NEVER, uplink_away=NEVER, fails_at_once=False, is_hidden=False
    ):
        from twisted.internet import reactor

        self._slow_names = set(slow_names)
        self._dns_away = dns_away
        self._uplink_away = uplink_away
        self._fails_at_once = fails_at_once
        self._began = time.monotonic()
        self.threads = Threads()
        self._resolved = set()
        self._reactor = reactor
        if not is_hidden:
            reactor.getThreadPool = lambda: self.threads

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
        self.threads.close()
        vars(self._reactor).pop("getThreadPool", None)

    async def _resolve(self, name, exists, timeout):
        # A look-up cannot be cancelled, so it takes its thread even if nobody waits any more.
        lookup = self.threads.start(self._look_up(name, exists))
        await asyncio.wait([lookup], timeout=min(timeout, DNS_TIMEOUT))
        if not lookup.done() and timeout <= DNS_TIMEOUT:
            raise exceptions.DownloadTimeoutError(f"took longer than {timeout} seconds")
        if not lookup.done() or not lookup.result():
            raise exceptions.CannotResolveHostError(f"no results for {name}")
        self._resolved.add(name)

    async def _look_up(self, name, exists):
        async with self.threads.one():
            is_away = self._is_now(self._dns_away) or self._is_now(self._uplink_away)
            is_slow = name in self._slow_names or (is_away and not self._fails_at_once)
            await asyncio.sleep(SLOW_LOOKUP if is_slow else QUICK_LOOKUP)
        return exists and not is_away

    def _is_now(self, outage):
        begins, ends = outage
        return begins <= time.monotonic() - self._began < ends
