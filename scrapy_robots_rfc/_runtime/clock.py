"""The one source of time, timers and tasks."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

Cancel = Callable[[], object]


class Clock(Protocol):
    """An event loop. Nothing that is passed to it runs before the call has returned."""

    def now(self) -> float:
        """Return seconds on a clock that never steps."""

    def utc(self) -> float: ...

    def call_later(self, seconds: float, call: Callable[[], object]) -> Cancel: ...

    def event(self) -> tuple[Awaitable[object], Callable[[], None]]:
        """Return something to await, and a call that ends the wait and may be repeated."""

    def start(self, work: Coroutine[Any, Any, None]) -> Cancel:
        """Run a coroutine that handles its own errors."""

    def in_thread(self, work: Callable[[], T], threads: Executor | None = None) -> Awaitable[T]: ...


class AsyncioClock:
    """The clock under Twisted's asyncio reactor, and without a reactor."""

    now = staticmethod(time.monotonic)
    utc = staticmethod(time.time)

    def __init__(self) -> None:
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
