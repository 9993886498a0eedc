"""Scrapy's commands for a person at a terminal, above all `scrapy shell`.

The shell's prompt runs in another thread than its crawl.
"""

from __future__ import annotations

import asyncio
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.reactor import is_reactor_installed
from twisted.python.threadable import isInIOThread

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

T = TypeVar("T")

_ATTENDED = {f"scrapy.commands.{name}" for name in ("check", "fetch", "parse", "shell", "view")}


def is_attended() -> bool:
    """Whether one of the commands is running for whose result a person waits.

    Scrapy does not tell a crawl which command began it, so we look at what the main thread runs.
    """
    top = sys._current_frames().get(threading.main_thread().ident or 0)
    frames = traceback.walk_stack(top) if top else ()
    return any(frame.f_globals.get("__name__") in _ATTENDED for frame, _ in frames)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class CrawlThread:
    """The thread in which a crawl runs. Make this while the engine is built."""

    def __init__(self) -> None:
        self._loop = None if is_reactor_installed() else _running_loop()

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run `work` in that thread, whichever event loop awaits it."""
        here = _running_loop()
        in_reactor: bool = self._loop is None and isInIOThread()  # type: ignore[no-untyped-call]
        if here is None or here is self._loop or in_reactor:
            return await work()
        if self._loop:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(), self._loop))
        from twisted.internet import reactor  # importing it sooner would install the default

        done: Future[T] = Future()
        done.set_running_or_notify_cancel()  # a caller that gives up leaves the work to finish

        def start() -> None:
            deferred_from_coro(work()).addCallbacks(
                done.set_result, lambda failure: done.set_exception(failure.value)
            )

        reactor.callFromThread(start)
        return await asyncio.wrap_future(done)


async def open_spider_for_shell(crawler: Crawler) -> None:
    """Open a shell's spider now. The shell does so only at `fetch()`, and a download needs one."""
    engine: Any = crawler.engine
    if crawler.spider is not None:
        return

    async def is_open(**_: object) -> None:
        """Stands in for the shell's own call, as a spider cannot be opened twice."""

    crawler.spider = crawler.spidercls.from_crawler(crawler)
    open_spider = engine.open_spider_async
    engine.open_spider_async = is_open
    await open_spider(close_if_idle=False)
