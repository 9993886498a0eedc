"""Getting our request for a file past a project's own downloader middlewares.

Only an answer to a request for that file counts, and a rewrite to an API that fetches it is one.
If a middleware replaces, keeps or rejects our request, it has *swallowed* it, and we ask again:

1. with the page's own meta, which may have a key that the middleware needs;
2. then without that middleware. It may be the one that sets the proxy, so first we show it a copy
   of the page, which is never sent. Our request takes the route that this copy is given. If the
   middleware lets no copy pass, we know of no route, and the file is unreachable.
   A page that it would ignore is left to it, and needs the file no longer.
   The copy has no verdict, so only middlewares whose code cannot fetch it are shown it. No test
   of their behaviour could replace that reading: one that gives pages a proxy and one that
   downloads them act alike until they get a page. Those before ours have had the page itself.

A middleware may also answer by itself, with no rules. It may have fetched a missing file, or have
made up a stub. So pages go on, until one passes that middleware and thereby shows it to be no
fetcher. That page waits while we ask without the middleware (`Files.drop_made_up`).

A request that a middleware returns in place of ours, such as one for a token, is a *detour*. It is
sent as the crawl's own, since the middleware may let nothing pass until its response has come.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from scrapy import Request, signals
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from .._clock import Clock, Task
from .._core.errors import Interruption
from .._pacing.hosts import Waiter
from .._rfc.origins import origin_of
from .._scrapy.engine import proxy_meta
from .._scrapy.middlewares import Middlewares, Step
from .._scrapy.trials import Trials
from .._stacks.fetchers import may_fetch_pages
from .._stacks.relays import carries, has_no_callback, is_request_for, relayed_url
from .downloads import Downloads, Swallowed, may_be_made_up
from .records import ASK, HOP, Ask, Fetch, Hop

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

_SHORT_PATIENCE = 2.0  # with a middleware that has already kept a request of ours for too long
_PAUSES = 0.1, 0.2, 0.4, 0.8, 1.6  # between asks, while a detour's response may be on its way
_POLL = 0.05
_OTHER_WAITERS_TRIED = 2
_MOST_REWRITES = 3  # of a page's copy, to the same URL


@dataclass
class _Detours:
    """The detours of one hop."""

    sent: dict[tuple[str, bytes], Request] = field(default_factory=dict)  # by URL and body
    replaced: Request | None = None  # the latest request of ours that was swallowed
    response: Response | None = None  # the latest, which did not look like the file
    leads_to_an_api: bool = False  # a page is rewritten too, to a request of its own
    ignored: set[Request] = field(default_factory=set)  # pages whose copy raised `IgnoreRequest`


class _Trial(NamedTuple):
    """The steps that a page's copy is shown to, up to the one that has swallowed our request."""

    steps: list[Step]
    is_whole: bool  # no earlier step is left out as one that may fetch the page


class Asking:
    """Downloads one crawler's hops, in as many asks as its middlewares make necessary."""

    def __init__(
        self, crawler: Crawler, clock: Clock, downloads: Downloads, trials: Trials
    ) -> None:
        self._crawler = crawler
        self._clock = clock
        self._downloads = downloads
        self._middlewares: Middlewares = downloads.middlewares
        self._trials = trials
        self._kept: WeakSet[Task[Any]] = WeakSet()  # the trials whose copies middlewares still keep
        crawler.signals.connect(self._close, signals.spider_closed)

    async def download(self, hop: Hop) -> Response:
        """Return the answer for a hop's URL, or raise the network's or a middleware's error."""
        ask = Ask(hop.timeout)
        while True:
            response = await self._ask_until_response(hop, ask)
            hop.is_made_up = may_be_made_up(response, hop)
            step = hop.responder
            if not (step and hop.is_made_up and hop.fetch.routed_page):
                return response
            if relayed_url(hop.fetch.routed_page):  # we could not take that page's route
                hop.failed_in_middleware = True
                raise IgnoreRequest("it gave something else in place of the file")
            ask = Ask(hop.timeout, skipped=(*ask.skipped, step), model=hop.fetch.routed_page)

    async def _ask_until_response(self, hop: Hop, ask: Ask) -> Response:
        engine = self._crawler.engine
        assert engine
        detours = _Detours()
        pauses = iter(_PAUSES)
        awaited = None
        while True:
            if hop.fetch.stopped:
                raise hop.fetch.stopped
            request = self._downloads.request_for(hop, ask)
            try:
                return await engine.download_async(request)
            except Swallowed as error:
                swallowed = error
            finally:
                ask.is_over = True
                hop.has_proxy = bool(request.meta.get("proxy"))
            detours.replaced = request
            awaited = swallowed.awaited or awaited  # only the ask that began the login learns of it
            swallowed.awaited = awaited
            # Twisted's own reactors resume us while they still handle that error. It would become
            # the context of the next ask's error, by which we tell a rejection from a failure.
            await hop.fetch.sleep(0)
            # A middleware that has put our request aside may give it to the scheduler later.
            self._crawler.signals.connect(_keep_out_of_scheduler, signals.request_scheduled)
            if swallowed.detour and (answer := await self._send_on(hop, swallowed.detour, detours)):
                return answer
            if swallowed.response and (ask.with_meta or not swallowed.may_change):
                return swallowed.response
            patience = min(hop.timeout, _SHORT_PATIENCE) if swallowed.was_stuck else hop.timeout
            if not ask.with_meta:
                ask = replace(ask.again(patience), with_meta=True)
            elif without := await self._without_middleware(hop, ask, swallowed, detours):
                ask = without
            elif detours.sent and (pause := next(pauses, None)):
                await hop.fetch.sleep_until(self._clock.now() + pause)
                ask = ask.again(patience)
            elif detours.response and detours.leads_to_an_api:
                hop.relayed = True
                return detours.response
            else:
                hop.failed_in_middleware = True
                raise swallowed.error

    async def _send_on(self, hop: Hop, detour: Request, detours: _Detours) -> Response | None:
        """Send a detour. Return its response if that shows it to be a request for the file."""
        engine = self._crawler.engine
        assert engine
        if detours.sent.setdefault((detour.url, detour.body), detour) is not detour:
            return None
        fetch = hop.fetch
        fetch.give_back_turn()
        self._downloads.requests.unmark(detour)
        if not (has_no_callback(detour) or carries(detour, hop.url)):
            engine.crawl(detour)
            return None
        task = Task(self._clock, fetch, partial(engine.download_async, detour))
        deadline = self._clock.now() + hop.timeout
        while not task.is_done and self._clock.now() < deadline:
            if any(waiter.request is detour for waiter in fetch.waiters):
                break  # it needs the very file that we are fetching
            await fetch.sleep(_POLL)
        response = None
        with suppress(Exception):  # as when the middleware returns our old request at the end
            response = task.result() if task.is_done else None
        # An API may be given the file's URL in a form that we cannot read.
        if response and (
            response.status in (404, 410) or fetch.likeness.shows_rules(response.body)
        ):
            hop.relayed = True
            return response
        detours.response = response
        if not has_no_callback(detour):  # it may be a login that is told where to go next
            engine.crawl(detour)
        return None

    async def _without_middleware(
        self, hop: Hop, ask: Ask, swallowed: Swallowed, detours: _Detours
    ) -> Ask | None:
        """Return the ask that leaves out the swallowing step, if there is a safe one."""
        step = swallowed.step
        if step is None:
            return None
        without = replace(ask.again(hop.timeout), skipped=(*ask.skipped, step))
        if hop.cache_only or not swallowed.was_on_the_way_out:  # no route depends on that step
            return without
        trials = {is_past: self._trial_for(step, is_past) for is_past in (False, True)}
        for page, has_reached_ours in _pages_to_try(hop.fetch, swallowed, detours).items():
            trial = trials[has_reached_ours]
            if trial and (model := await self._routed_copy(hop, page, trial, detours)):
                return replace(without, model=model)
        if detours.sent or not detours.ignored:
            return None
        model = await self._sort_out_waiters(hop, trials, detours)
        return replace(without, model=model) if model else None

    def _trial_for(self, last: Step, has_reached_ours: bool) -> _Trial | None:
        """Choose the steps for a copy, or return None if the swallowing step might download it."""
        steps = self._trials.steps_up_to(last, has_reached_ours)
        harmless = [one for one in steps if not may_fetch_pages(one)]
        return _Trial(harmless, harmless == steps) if harmless[-1:] == steps[-1:] else None

    async def _sort_out_waiters(
        self, hop: Hop, trials: dict[bool, _Trial | None], detours: _Detours
    ) -> Request | None:
        """End each waiting page that the last step ignores, until one passes. Return its copy.

        Otherwise a link that the project does not want would be held, and then reported as lost.
        """
        fetch = hop.fetch
        tried: set[Waiter] = set()
        while waiters := [one for one in fetch.waiters if one not in tried]:
            tried.update(waiters)
            for waiter in waiters:
                page = waiter.request
                trial = trials[waiter.has_reached_our_middleware]
                if not (trial and self._middlewares.is_in_downloader(page)):  # a lookup sends none
                    continue
                if model := await self._routed_copy(hop, page, trial, detours):
                    return model
                if page not in detours.ignored:
                    return None
                if not trial.is_whole:  # the page itself might be fetched before it gets that far
                    continue
                if waiter.was_judged:  # it may have passed that step, which now takes it for seen
                    continue
                # This copy has no marks, since the step may put it aside as the page itself.
                with suppress(Exception):
                    try:
                        await self._try_out(fetch, page.copy(), trial.steps[-1:])
                    except IgnoreRequest as error:
                        waiter.stop(error)
            await fetch.sleep(_POLL)  # the last waiter to go stops the fetch
        return None

    async def _routed_copy(
        self, hop: Hop, page: Request, trial: _Trial, detours: _Detours
    ) -> Request | None:
        """Return a copy of a page as it would be after the steps, if it would get that far."""
        if relayed_url(page):  # it goes to an API, and we could not take that route
            return None
        request = page.replace(errback=None)
        if (ours := detours.replaced) and not trial.is_whole:
            # A step that is left out may set the proxy, and has then given it to our request.
            request.meta.update(proxy_meta(ours))
            if login := ours.headers.get("Proxy-Authorization"):
                request.headers["Proxy-Authorization"] = login
        # These marks have the copy dropped, if a middleware puts it aside and sends it later.
        marks = {HOP: Hop(hop.fetch, page.url, 0), ASK: Ask(0, is_over=True), "dont_cache": True}
        for rewrites in range(_MOST_REWRITES):
            alike = page if trial.is_whole and not rewrites else None
            request.meta.update(marks)
            try:
                result = await self._try_out(hop.fetch, request, trial.steps, alike)
            except Interruption:
                raise
            except Exception as error:
                if isinstance(error, IgnoreRequest):
                    detours.ignored.add(page)
                break
            if result is None:
                return request
            if isinstance(result, Response):
                break
            if result.url != page.url:
                if result.callback == page.callback or carries(result, page.url):
                    detours.leads_to_an_api = (result.url, result.body) not in detours.sent
                elif not has_no_callback(result):
                    await self._send_on(hop, result, detours)
                break
            request = result
        return None

    async def _try_out(
        self, fetch: Fetch, request: Request, steps: list[Step], page: Request | None = None
    ) -> Response | Request | None:
        task = Task(self._clock, fetch, partial(self._trials.try_out, request, steps, page))
        self._kept.add(task)
        if not await task.ends_within(_SHORT_PATIENCE):
            raise TimeoutError
        return task.result()

    def _close(self) -> None:
        for task in list(self._kept):
            task.cancel()
        self._downloads.close()


def _pages_to_try(fetch: Fetch, swallowed: Swallowed, detours: _Detours) -> dict[Request, bool]:
    """Return requests that need the file, and whether each has reached our middleware.

    A middleware may let only its own login pass.
    """
    if swallowed.awaited:
        return {swallowed.awaited: False}
    own = [
        detour
        for detour in detours.sent.values()
        if origin_of(detour.url) == fetch.origin and not detour.meta.get("dont_obey_robotstxt")
    ]
    newest = islice(reversed(fetch.waiters), _OTHER_WAITERS_TRIED)
    cause, *others = (
        (one.request, one.has_reached_our_middleware) for one in (fetch.cause, *newest)
    )
    return dict([cause, *((detour, False) for detour in own), *others])


def _keep_out_of_scheduler(request: Request, **_: object) -> None:
    if HOP in request.meta and is_request_for(request, request.meta[HOP].url):
        raise IgnoreRequest("this request for a file has been made again")
