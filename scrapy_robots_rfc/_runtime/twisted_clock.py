"""The clock under Twisted's own reactors, such as select and epoll."""

import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread
from twisted.python.failure import Failure

from .clock import Cancel

T = TypeVar("T")


class TwistedClock:
    """A `Clock` over the installed reactor."""

    now = staticmethod(time.monotonic)
    utc = staticmethod(time.time)

    def __init__(self) -> None:
        from twisted.internet import reactor  # importing it sooner would install the default

        self._reactor: Any = reactor

    def call_later(self, seconds: float, call: Callable[[], object]) -> Cancel:
        timer = self._reactor.callLater(max(seconds, 0), call)
        return lambda: timer.active() and timer.cancel()

    def event(self) -> tuple[Awaitable[object], Callable[[], None]]:
        deferred: Deferred[None] = Deferred()

        def fire() -> None:
            if not deferred.called:
                deferred.callback(None)

        def end() -> None:  # fired at once, the sleeper would resume inside its waker's work
            self._reactor.callLater(0, fire)

        return deferred, end

    def start(self, work: Coroutine[Any, Any, None]) -> Cancel:
        def cancelled(failure: Failure) -> None:
            work.close()  # it may never have begun
            if not isinstance(failure.value, CancelledError):
                failure.raiseException()

        task = deferLater(self._reactor, 0, lambda: Deferred.fromCoroutine(work))
        return task.addErrback(cancelled).cancel

    async def in_thread(self, work: Callable[[], T], threads: Executor | None = None) -> T:
        if threads is None:
            result: T = await deferToThread(work)
            return result
        done, end = self.event()
        future = threads.submit(work)
        future.add_done_callback(lambda _: self._reactor.callFromThread(end))
        await done
        return future.result()
