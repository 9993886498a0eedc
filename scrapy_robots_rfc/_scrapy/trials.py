"""Showing downloader middlewares a copy of a page, which is never sent, to learn the page's route.

A middleware that drops the URLs it has seen would take that copy for the page, and then drop the
page. So a middleware that has let the copy pass keeps to that: if it then ignores the page, the
page passes with what the copy was given. Only a middleware that has passed a copy is watched.

A middleware with a quota would count both. So one that has left the copy as it was is shown no
further copy of that page, and if it takes no responses, not the page either. Any other needs the
page itself: to replay what it did could send a stale token, or leave out what it expects back.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from functools import update_wrapper
from typing import Any, NamedTuple
from weakref import ref

from scrapy import Request
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from .engine import Engine
from .middlewares import Step

_Result = Response | Request | None  # None means that the request has passed


class _Given(NamedTuple):
    """What a step has given to a copy that it let pass."""

    meta: dict[str, Any]
    headers: dict[Any, Any]
    is_nothing: bool  # the step has changed no part of the copy, and so has only judged it
    page: ref[Request] | None  # the page that need not pass the step again


class _Watched:
    """Stands in the chain for a step, and is equal to it. Owns the copies that it has passed."""

    def __init__(self, step: Step, show: Callable[[Step, Request], Awaitable[_Result]]) -> None:
        update_wrapper(self, step, updated=())
        self.step = step
        self._show = show
        self.passed: dict[tuple[str, str, bytes], _Given] = {}

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.step

    def __hash__(self) -> int:
        return hash(self.step)

    def __call__(self, request: Request, **named: Any) -> Any:
        if given := self.passed.pop(_key_of(request), None):
            if given.page and given.page() is request:
                return None
            return self._show_again(request, given)
        return self.step(request=request, **named)

    async def try_out(self, request: Request, page: Request | None) -> _Result:
        key = _key_of(request)
        if given := self.passed.get(key):  # an earlier attempt at the file has shown it this page
            return None if given.is_nothing else await self._show_again(request, given)
        before = _parts_of(request)
        if (result := await self._show(self.step, request)) is None:
            old = before["meta"]
            meta = {k: new for k, new in request.meta.items() if k not in old or old[k] is not new}
            is_nothing = not meta and all(getattr(request, k) == was for k, was in before.items())
            self.passed[key] = _Given(
                meta,
                {
                    k: new
                    for k, new in request.headers.items()
                    if new != before["headers"].getlist(k)
                },
                is_nothing,
                ref(page) if page and is_nothing and not _takes_results(self.step) else None,
            )
        return result

    async def _show_again(self, request: Request, given: _Given) -> _Result:
        try:
            return await self._show(self.step, request)
        except IgnoreRequest:
            request.meta.update(given.meta)
            request.headers.update(given.headers)
            return None


class Trials:
    """Shows copies to one crawler's chain."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def _steps(self) -> Any:
        return self._engine.downloader.middleware.methods["process_request"]

    def steps_up_to(self, last: Step, has_reached_ours: bool) -> list[Step]:
        """Return the steps that a page has yet to pass, of those up to and including `last`."""
        steps = [one.step if isinstance(one, _Watched) else one for one in self._steps]
        ours = (place for place, step in enumerate(steps) if _gives_verdicts(step))
        return steps[next(ours, 0) if has_reached_ours else 0 : steps.index(last) + 1]

    async def try_out(
        self, request: Request, steps: Sequence[Step], page: Request | None
    ) -> _Result:
        """`page` is the request that will reach each of the steps just as this copy does."""
        for step in steps:
            if _may_remember_pages(step):
                result = await self._watch(step).try_out(request, page)
            else:
                result = await self._show(step, request)
            if result is not None:
                return result
        return None

    def _watch(self, step: Step) -> _Watched:
        """Replace the step in place, since the pages that wait are already part way through."""
        place = self._steps.index(step)
        if not isinstance(watched := self._steps[place], _Watched):
            watched = self._steps[place] = _Watched(step, self._show)
        return watched

    async def _show(self, step: Step, request: Request) -> _Result:
        chain = copy(self._engine.downloader.middleware)
        chain.methods = {"process_request": [step], "process_exception": (), "process_response": ()}
        passed = Response(request.url)

        async def send_nothing(_: Request) -> Response:
            return passed

        result: Response | Request = await chain.download_async(send_nothing, request)
        return None if result is passed else result


def _key_of(request: Request) -> tuple[str, str, bytes]:
    """Identify a page, even if it has been back in the scheduler since its copy passed."""
    return request.url, request.method, request.body


def _parts_of(request: Request) -> dict[str, Any]:
    """Return a request's attributes as they are now. A step may change some of them in place."""
    parts = {name: getattr(request, name) for name in request.attributes}
    return {
        name: copy(one) if isinstance(one, (dict, list)) else one for name, one in parts.items()
    }


def _gives_verdicts(step: Step) -> bool:
    return hasattr(getattr(step, "__self__", None), "robot_parser")


def _takes_results(step: Step) -> bool:
    middleware = getattr(step, "__self__", None)
    return hasattr(middleware, "process_response") or hasattr(middleware, "process_exception")


def _may_remember_pages(step: Step) -> bool:
    """Our middleware and HTTPCACHE pass a copy for its marks, and may rightly ignore the page."""
    is_scrapys = str(getattr(step, "__module__", "")).startswith("scrapy.")
    is_a_cache = isinstance(getattr(step, "__self__", None), HttpCacheMiddleware)
    return not (is_scrapys or is_a_cache or _gives_verdicts(step))
