"""Waiting and background work that run alike under every reactor, and under none."""

import logging
from collections.abc import Coroutine, Generator
from typing import Any

from scrapy.utils.asyncio import call_later, is_asyncio_available
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

logger = logging.getLogger("scrapy_robots_rfc")


class Closing(Exception):
    """The crawl is closing, so this wait will not end in the usual way."""


class Recalled(Exception):
    """This request is to go back to the scheduler, and come again later."""


class Wait:
    """One coroutine's wait for one result. An exception given as the result is raised."""

    __slots__ = ("_deferred", "_ended")

    def __init__(self) -> None:
        self._deferred: Deferred[Any] = Deferred()
        self._ended = False

    @property
    def ended(self) -> bool:
        return self._ended or self._deferred.called  # cancelling calls it

    def end(self, result: object = None) -> None:
        if self.ended:
            return
        self._ended = True
        # Boxed, so that Twisted passes an exception along as a value.
        if is_asyncio_available():
            self._deferred.callback([result])
        else:  # the waiter would resume inside this call, halfway through its caller's work
            call_later(0, self._deferred.callback, [result])

    async def _result(self) -> Any:
        [result] = await maybe_deferred_to_future(self._deferred)
        if isinstance(result, BaseException):
            raise result
        return result

    def __await__(self) -> Generator[Any, None, Any]:
        return self._result().__await__()


class Tasks:
    """Coroutines that belong to the crawl, not to any request."""

    def __init__(self) -> None:
        self._running = 0
        self._all_done: Wait | None = None

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._running += 1
        deferred_from_coro(self._run(work))

    async def _run(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Closing:
            pass
        except Exception:
            logger.exception("Unexpected error in a robots.txt task")
        finally:
            self._running -= 1
            if self._all_done and not self._running:
                self._all_done.end()

    async def join(self) -> None:
        if self._running:
            self._all_done = Wait()
            await self._all_done
