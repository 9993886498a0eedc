"""The connection to Redis: off the reactor's thread, with time-outs, and allowed to fail."""

from __future__ import annotations

import asyncio
import logging
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from scrapy.utils.asyncio import CallLaterResult, call_later, is_asyncio_available

from .._crawl.config import PREFIX, SetupError
from .._crawl.report import Report
from .._crawl.waits import Tasks, Wait
from .._rfc.display import describe

T = TypeVar("T")

KEYS = "robotstxt_rfc:v1:"
TIMEOUT = 2.0
# A lease outlives its holder by at most this long, and a live holder renews it well before.
LEASE = 20.0
_UPKEEP_EVERY = 2.0

# Proves more than PING does: that we may run scripts, read the clock and write.
_PROBE = "return redis.call('SET', KEYS[1], redis.call('TIME')[1], 'PX', 1)"
_FAULTS = (redis.RedisError, OSError)


def _connect(url: str) -> redis.Redis:
    try:
        parts = urlsplit(url)
        if "@" in parts.path + parts.query + parts.fragment:
            raise ValueError  # part of the password would be taken for the address
        if parts.scheme != "unix" and not (parts.path.strip("/") or "0").isdecimal():
            raise ValueError  # redis-py would use database 0 without a word
        client: redis.Redis = redis.Redis.from_url(
            url,
            socket_timeout=TIMEOUT,
            socket_connect_timeout=TIMEOUT,
            # Once more, for a pooled connection that the server has closed.
            retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
        )
        client.connection_pool.connection_kwargs["decode_responses"] = False
    except ValueError:  # its message may quote the password
        raise SetupError(
            f"{PREFIX}REDIS_URL must look like redis://[user:password@]host:6379/0 (or rediss://"
            " or unix://), with any special character in the password percent-encoded"
        ) from None
    return client


class Link:
    def __init__(self, url: str, report: Report) -> None:
        self.client = _connect(url)
        self.worker = uuid.uuid4().hex[:16]
        self._report = report
        self._up = True
        self._leases: dict[str, Callable[[], object]] = {}
        self._timer: CallLaterResult | None = None
        self._tasks = Tasks()
        self._closed = False
        # Scrapy's own pool may be full of DNS look-ups or uploads, and a lease cannot wait.
        self._threads = ThreadPoolExecutor(4, "robotstxt-redis")
        where = self.client.connection_pool.connection_kwargs
        self._address = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"
        try:
            self._probe()  # blocks, but only an error raised while starting can stop a crawl
        except Exception as error:  # a bad option in the URL can raise anything
            self.client.close()
            message = f"{PREFIX}REDIS_URL: cannot use Redis at {self._address} ({describe(error)})"
            raise SetupError(message) from None

    def _probe(self) -> None:
        self.client.eval(_PROBE, 1, KEYS + "probe")

    async def _in_thread(self, work: Callable[[], T]) -> T:
        future = self._threads.submit(work)
        if is_asyncio_available():
            return await asyncio.wrap_future(future)
        from twisted.internet import reactor

        done = Wait()
        future.add_done_callback(lambda _: reactor.callFromThread(done.end))
        await done
        return future.result()

    async def call(self, work: Callable[..., T], *args: Any) -> T | None:
        """Return `work(*args)`, or None while Redis is away."""
        if not self._up:
            return None
        try:
            # Calls that queued behind a time-out do not each sit through their own.
            return await self._in_thread(lambda: work(*args) if self._up else None)
        except _FAULTS as error:
            self._report.count("redis/errors")
            if self._up:
                self._up = False
                self._report.log(
                    logging.WARNING,
                    "Lost Redis at %s (%s). Until it is back, this process keeps robots.txt"
                    " copies and Crawl-delay on its own.",
                    *(self._address, describe(error)),
                )
                self._plan_upkeep()
            return None

    def hold(self, key: str, renew: Callable[[], object]) -> None:
        """Keep a lease alive until `let_go`."""
        self._leases[key] = renew
        self._plan_upkeep()

    def let_go(self, key: str) -> None:
        self._leases.pop(key, None)

    def _plan_upkeep(self) -> None:
        if self._timer is None and not self._closed and (self._leases or not self._up):
            self._timer = call_later(_UPKEEP_EVERY, lambda: self._tasks.start(self._upkeep()))

    async def _upkeep(self) -> None:
        try:
            if not self._up:
                await self._in_thread(self._probe)
                self._up = True
                self._report.log(logging.INFO, "Redis at %s is back.", self._address)
            await self.call(
                lambda renewals: [renew() for renew in renewals], [*self._leases.values()]
            )
        except _FAULTS:
            self._report.count("redis/errors")
        finally:
            self._timer = None
            self._plan_upkeep()

    async def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        await self._tasks.join()
        self._threads.shutdown(wait=False)
        self.client.close()
