"""Scrapy's chain of downloader middlewares: seeing which one has a request, and leaving one out.

We work on a copy of the chain for each request of ours, so pages pass the chain as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from scrapy import Request
from scrapy.http import Response
from twisted.internet.defer import Deferred

from .downloader import Enter
from .engine import Engine

Step = Callable[..., Any]  # one middleware's `process_request` or `process_response`

_REQUEST = "process_request"
_RESPONSE = "process_response"
_EXCEPTION = "process_exception"


class ChainPosition:
    """How far one request has come in the chain."""

    step: Step | None = None  # the last that was given the request or its response
    is_on_the_way_out = True  # so `step` is a `process_request`
    has_failed = False  # a middleware or the download has raised an error
    responder: Step | None = None  # a `process_request` that gave a response of its own

    def __init__(self, skipped: Collection[Step], on_skip: Callable[[], None]) -> None:
        self._skipped = skipped
        self._on_skip = on_skip

    def outwards(self, steps: Collection[Step]) -> Iterator[Step]:
        for step in steps:
            if step in self._skipped:
                self._on_skip()
            else:
                self.step = step
                yield step
        self.step = None

    def after_error(self, steps: Collection[Step]) -> Iterator[Step]:
        self.has_failed = True
        yield from steps

    def back(self, steps: Collection[Step]) -> Iterator[Step]:
        if self.has_failed:  # `step` stays the one that raised
            yield from steps
            return
        self.responder = self.step
        self.is_on_the_way_out = False
        for step in steps:
            if step not in self._skipped:
                self.step = step
                yield step


class Middlewares:
    """One crawler's chain."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def enter(
        self, to_middlewares: Enter, request: Request, progress: ChainPosition
    ) -> Deferred[Response | Request]:
        """Call `to_middlewares`, with a chain that keeps `progress` up to date."""
        downloader = self._engine.downloader
        chain = downloader.middleware
        watched = object.__new__(type(chain))  # `copy` takes as long as all the rest here
        vars(watched).update(vars(chain))
        watched.methods = {
            _REQUEST: progress.outwards(chain.methods[_REQUEST]),
            _EXCEPTION: progress.after_error(chain.methods[_EXCEPTION]),
            _RESPONSE: progress.back(chain.methods[_RESPONSE]),
        }

        def download_async(*arguments: Any) -> Any:
            downloader.middleware = chain  # before any middleware can start another download
            return type(chain).download_async(watched, *arguments)

        watched.download_async = download_async
        downloader.middleware = watched
        try:
            return to_middlewares(request)
        finally:
            downloader.middleware = chain
            del watched.download_async  # it refers back, so only the collector could free the copy

    def enter_as_page(self, request: Request) -> Deferred[Response | Request]:
        """Pass a request that has turned out not to be ours to the downloader again."""
        entered: Deferred[Response | Request] = self._engine.downloader.fetch(request)
        return entered

    def is_in_downloader(self, request: Request) -> bool:
        return request in self._engine.downloader.active
