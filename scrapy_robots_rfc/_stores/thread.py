"""The thread on which a store is called."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


class StoreThread(Executor):
    """Runs calls in order, on one thread that cannot keep the process from exiting.

    Python waits at exit for the threads of a `ThreadPoolExecutor`, and a call to a file system that
    has hung never returns.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._thread = Thread(target=self._work, name="robotstxt-store", daemon=True)

    def submit(self, call: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put((future, partial(call, *arguments, **named)))
        if self._thread.ident is None:
            self._thread.start()
        return future

    def end(self, seconds: float) -> None:
        """Let the thread end after its calls. The process waits up to `seconds` for that."""
        self._calls.put(None)
        if self._thread.is_alive():
            Thread(target=self._thread.join, args=[seconds], daemon=False).start()

    def _work(self) -> None:
        for future, call in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except Exception as error:
                    future.set_exception(error)
