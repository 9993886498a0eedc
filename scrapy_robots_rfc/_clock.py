"""Time, timers, tasks and waiting, alike under every Twisted reactor and under none."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from math import inf
from typing import Any, Generic, Protocol, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread
from twisted.python.failure import Failure

T = TypeVar("T")

Cancel = Callable[[], object]

_SHORTEST_SLEEP = 1e-6  # or rounding could wake a sleeper again and again at the same instant


class Clock(Protocol):
    """An event loop's time, timers and tasks. None of these runs its work before it returns."""

    now: Callable[[], float]  # seconds on a clock that never steps
    utc: Callable[[], float]

    def call_later(self, seconds: float, call: Callable[[], object]) -> Cancel: ...

    def event(self) -> tuple[Awaitable[object], Callable[[], None]]:
        """Return something to await, and a call that ends the wait and may be repeated."""

    def start(self, work: Coroutine[Any, Any, None]) -> Cancel:
        """Run a coroutine that handles its own errors."""

    def in_thread(self, work: Callable[[], T], threads: Executor | None = None) -> Awaitable[T]: ...


class Sleeper:
    """A coroutine's wait. It may be woken for nothing, so it must look again at its condition."""

    stopped: Exception | None = None
    _end: Callable[[], None] | None = None

    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    @property
    def is_asleep(self) -> bool:
        return self._end is not None

    async def sleep(self, seconds: float = inf) -> None:
        """Return when woken, or after `seconds`. Raise what `stop` was given."""
        if not self.stopped:
            event, self._end = self._clock.event()
            cancel = None
            if seconds < inf:
                cancel = self._clock.call_later(max(seconds, _SHORTEST_SLEEP), self._end)
            try:
                await event
            finally:
                self._end = None
                if cancel:
                    cancel()
        if self.stopped:
            raise self.stopped

    async def sleep_until(self, time: float) -> None:
        while (left := time - self._clock.now()) > 0:
            await self.sleep(left)

    def wake(self) -> None:
        if self._end:
            self._end()

    def stop(self, error: Exception) -> None:
        """Make this sleep, and every later one, raise `error`."""
        self.stopped = self.stopped or error
        self.wake()


class Task(Generic[T]):
    """Work that runs on its own, so that `sleeper` can stop waiting for it. It then runs on."""

    def __init__(self, clock: Clock, sleeper: Sleeper, work: Callable[[], Awaitable[T]]) -> None:
        self._clock = clock
        self._sleeper = sleeper
        self._outcome: list[T | Exception] = []
        self.is_done = False
        self.cancel = clock.start(self._run(work))

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        try:
            self._outcome.append(await work())
        except Exception as error:
            self._outcome.append(error)
        self.is_done = True
        self._sleeper.wake()

    async def ends_within(self, seconds: float, unless: Callable[[], bool] = lambda: False) -> bool:
        """Wait for the work, or until the sleeper is woken with `unless` true."""
        deadline = self._clock.now() + seconds
        while not (self.is_done or unless()) and (left := deadline - self._clock.now()) > 0:
            await self._sleeper.sleep(left)
        return self.is_done

    def result(self) -> T:
        """Return or raise what the work did. Call this once."""
        result = self._outcome.pop()
        if isinstance(result, Exception):
            raise result
        return result


class AsyncioClock:
    """The clock under Twisted's asyncio reactor, and without a reactor."""

    def __init__(self) -> None:
        self.now = time.monotonic
        self.utc = time.time
        self._tasks: set[asyncio.Task[None]] = set()  # the loop's own references are weak

    def call_later(self, seconds: float, call: Callable[[], object]) -> Cancel:
        return asyncio.get_event_loop().call_later(seconds, call).cancel

    def event(self) -> tuple[Awaitable[object], Callable[[], None]]:
        future: asyncio.Future[None] = asyncio.get_event_loop().create_future()

        def end() -> None:
            if not future.done():
                future.set_result(None)

        return future, end

    def start(self, work: Coroutine[Any, Any, None]) -> Cancel:
        task = asyncio.get_event_loop().create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task.cancel

    def in_thread(self, work: Callable[[], T], threads: Executor | None = None) -> Awaitable[T]:
        return asyncio.get_event_loop().run_in_executor(threads, work)


class TwistedClock:
    """The clock under Twisted's own reactors, such as select and epoll."""

    def __init__(self) -> None:
        from twisted.internet import reactor  # importing it sooner would install the default

        self.now = time.monotonic
        self.utc = time.time
        self._reactor: Any = reactor

    def call_later(self, seconds: float, call: Callable[[], object]) -> Cancel:
        timer = self._reactor.callLater(max(seconds, 0), call)
        return lambda: timer.active() and timer.cancel()

    def event(self) -> tuple[Awaitable[object], Callable[[], None]]:
        deferred: Deferred[None] = Deferred()

        def fire() -> None:
            if not deferred.called:
                deferred.callback(None)

        def end() -> None:  # if fired at once, the sleeper would resume inside its waker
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
