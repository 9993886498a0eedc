"""A crawl's use of its store: off the event loop, in batches, and allowed to fail."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, Protocol

from .._runtime.clock import Cancel, Clock
from .._runtime.sleeper import Sleeper
from .protocols import Reply, Store

_LARGEST_BATCH = 500
_RETRY_EVERY = 2.0
_LONGEST_FLUSH = 1.0

Call = Callable[[], Reply[Any] | None]
# Gets the reply, or None if the store is away, and the time at which its batch began.
OnReply = Callable[[Any, float], None]


class Health(Protocol):
    def store_failed(self, store: Store, error: Exception, first: bool) -> None: ...
    def store_is_back(self, store: Store) -> None: ...


@dataclass(slots=True)
class _Queued:
    call: Call
    on_reply: OnReply | None


class Link:
    """The calls on their way to a store, and whether it is up.

    One batch is in flight at a time, so calls take effect in order and a slow store gets larger
    batches, not a longer queue. While it is away, the process goes on with its own memory.
    """

    def __init__(self, store: Store, clock: Clock, health: Health) -> None:
        self.store = store
        self.is_up = True
        self._clock = clock
        self._health = health
        self._calls: deque[_Queued] = deque()
        self._working = False
        self._closer: Sleeper | None = None
        self._cancel_retry: Cancel | None = None
        # Scrapy's own pool may be full of DNS look-ups or uploads, and a lease cannot wait.
        self._thread = ThreadPoolExecutor(1, "robotstxt-store")

    def send(self, call: Call, on_reply: OnReply | None = None, first: bool = False) -> None:
        """Queue a call. One that is sent `first` must not depend on those before it."""
        if not self.is_up:
            if on_reply:
                on_reply(None, -inf)
            return
        (self._calls.appendleft if first else self._calls.append)(_Queued(call, on_reply))
        if not self._working:
            self._working = True
            self._clock.start(self._work())

    async def close(self) -> None:
        """Send what is queued, unless that takes long: leases lapse by themselves."""
        self._closer = closer = Sleeper(self._clock)
        if self._cancel_retry:
            self._cancel_retry()
        if self._working:
            await closer.sleep(_LONGEST_FLUSH)
        self.is_up = False
        self._calls.clear()
        if self._working:
            self._thread.submit(self.store.close)  # after the batch that it is busy with
        else:
            await self._clock.in_thread(self.store.close, self._thread)
        self._thread.shutdown(wait=False)

    async def _work(self) -> None:
        try:
            while self._calls:
                await self._send_batch()
        finally:
            self._working = False
            if self._closer:
                self._closer.wake()

    async def _send_batch(self) -> None:
        batch = [self._calls.popleft() for _ in range(min(len(self._calls), _LARGEST_BATCH))]
        began = self._clock.now()
        try:
            replies = await self._clock.in_thread(partial(self._run, batch), self._thread)
        except Exception as error:
            was_up, self.is_up = self.is_up, False
            batch += self._calls
            self._calls.clear()
            for queued in batch:
                if queued.on_reply:
                    queued.on_reply(None, -inf)
            if was_up:
                self._retry_later()
                self._health.store_failed(self.store, error, first=True)
            return
        for queued, reply in zip(batch, replies, strict=True):
            if queued.on_reply:
                queued.on_reply(reply, began)

    def _run(self, batch: list[_Queued]) -> list[Any]:
        with self.store.batch():
            replies = [queued.call() for queued in batch]
        return [reply and reply() for reply in replies]

    def _retry_later(self) -> None:
        if not self._closer:
            self._cancel_retry = self._clock.call_later(
                _RETRY_EVERY, lambda: self._clock.start(self._retry())
            )

    async def _retry(self) -> None:
        if self._closer:
            return
        self._working = True
        try:
            await self._clock.in_thread(self.store.probe, self._thread)
        except Exception as error:
            self._working = False
            self._retry_later()
            self._health.store_failed(self.store, error, first=False)
        else:
            self._working = False
            self.is_up = not self._closer
            self._health.store_is_back(self.store)
