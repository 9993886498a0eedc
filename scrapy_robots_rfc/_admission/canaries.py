"""Asking a host again for a page that it has served, to see whether it still works.

_backoff/canaries.py says which page. A canary goes the way that the page went, with its proxy,
login and download stack. It gets a verdict and keeps the delay. It bypasses HTTPCACHE, and reaches
no callback.
"""

from __future__ import annotations

import pickle
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.http import Headers, Response
from scrapy.http.request import NO_CALLBACK

from .._backoff.canaries import LARGEST, Folder, GoodPage, GoodPages, code_of, folder_of
from .._clock import Cancel, Clock
from .._core.errors import Closing
from .._pacing.hosts import Host
from .._scrapy.engine import ONE_TRIP_META, Engine
from .._stacks.known import PAGE_ACTIONS
from .._stacks.relays import Repeats
from .trips import State, Trip

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

CANARY = "_robotstxt_rfc_canary"  # the meta key that marks a canary. Its value is the page's URL.

_OWN_META = {"dont_cache": True, "dont_redirect": True, "dont_retry": True}
_LEFT_OUT = frozenset({*ONE_TRIP_META, *PAGE_ACTIONS})
_HOSTS_REMEMBERED = 8
_STUCK_TOO_LONG = 30.0  # a middleware may keep the canary until a page has come that waits for it


@dataclass(slots=True)
class _Asked:
    host: Host
    page: GoodPage
    cancel_timer: Cancel
    trip: Trip | None = None
    has_landed: bool = False


def good_pages_of(host: Host) -> dict[Folder, GoodPage]:
    """Return the pages that may serve as a host's canaries."""
    pages = host.good_pages.by_folder() if host.good_pages else {}
    return host.backoff.sections.not_written_off(pages) if host.backoff else pages


class Canaries:
    """One crawler's good pages, and the canaries that are under way, at most one for each host."""

    def __init__(self, crawler: Crawler, engine: Engine, clock: Clock, repeats: Repeats) -> None:
        self._crawler = crawler
        self._repeats = repeats
        self._engine = engine
        self._clock = clock
        self._asked: dict[str, _Asked] = {}
        self._latest_hosts: deque[Host] = deque(maxlen=_HOSTS_REMEMBERED)

    def __len__(self) -> int:
        """Count the hosts that we can ask, to test our own network."""
        return sum(bool(good_pages_of(host)) for host in self._latest_hosts)

    def folder_of(self, trip: Trip) -> Folder:
        callback = trip.request.callback or getattr(self._crawler.spider, "parse", None)
        return folder_of(trip.origin.name, code_of(callback), trip.url)

    def note_good_page(self, trip: Trip, response: Response) -> None:
        request: Request = trip.request
        if (
            request.method != "GET"
            or len(response.body) >= LARGEST
            or response.url != request.url  # a browser or an API was redirected
            or trip.exemption
            or request.meta.get("dont_retry")
        ):
            return
        assert trip.sent is not None
        host = trip.host
        if host.good_pages is None:
            host.good_pages = GoodPages()
            self._latest_hosts.append(host)
        # The request itself would keep the arguments of its callback alive. Its headers are half a
        # dozen objects, which the garbage collector would visit for each host in each pass.
        try:
            headers: bytes | Headers = pickle.dumps(dict(request.headers))
        except Exception:  # a value may be of any subclass of `bytes`
            headers = request.headers.copy()
        way = request.url, headers, request.meta
        code = code_of(request.callback or getattr(self._crawler.spider, "parse", None))
        host.good_pages.add(trip.origin.name, code, trip.url, trip.sent, *way)

    def ask_next(self) -> None:
        """Ask one of the hosts that have worked lately, each in its turn."""
        for _ in range(0 if self._engine.state.paused else len(self._latest_hosts)):
            self._latest_hosts.rotate()
            host = self._latest_hosts[0]
            if (pages := good_pages_of(host)) and host.name not in self._asked:
                self.ask(host, next(reversed(pages.values())))
                return

    def ask(self, host: Host, page: GoodPage) -> None:
        if host.name not in self._asked:
            timer = self._clock.call_later(_STUCK_TOO_LONG, partial(self._give_up_if_stuck, host))
            asked = self._asked[host.name] = _Asked(host, page, timer)
            self._clock.start(self._download(asked))

    def claims(self, trip: Trip) -> bool:
        """Whether a trip with our mark is the canary. A middleware may copy meta to a login."""
        asked = self._asked.get(trip.host.name)
        if asked is None or trip.request.meta[CANARY] != trip.url:
            return False
        asked.trip = trip
        return True

    def landed(self, trip: Trip, is_proof: bool, has_failed: bool) -> Folder:
        """Note the end of a canary, and return its folder. One that a cache served is no proof."""
        asked = self._asked.get(trip.host.name)
        if asked is None:
            return self.folder_of(trip)
        assert trip.sent is not None
        asked.has_landed = is_proof or has_failed
        if is_proof and asked.host.good_pages:
            asked.host.good_pages.served_again(asked.page.folder, trip.sent)
        self._end(asked)
        return asked.page.folder

    def close(self) -> None:
        """End the canaries that have not left, since a closing crawl would wait for them."""
        for asked in list(self._asked.values()):
            asked.has_landed = True
            self._end(asked)
            if asked.trip and asked.trip.sent is None:
                asked.trip.stop(Closing())
                self._engine.slots.take_out(asked.trip.request, Closing())

    async def _download(self, asked: _Asked) -> None:
        assert self._crawler.engine
        address, headers, given = asked.page.request
        meta: dict[str, Any] = {key: value for key, value in given.items() if key not in _LEFT_OUT}
        meta.update(_OWN_META)
        meta[CANARY] = asked.page.url
        try:
            with suppress(Exception):  # `landed` has been told how the download went
                if isinstance(headers, bytes):
                    headers = pickle.loads(headers)
                request = Request(
                    address, NO_CALLBACK, headers=headers, meta=meta, dont_filter=True
                )
                # The meta may have an API send the site a POST.
                if self._asked.get(asked.host.name) is asked and self._repeats.is_safe(request):
                    await self._crawler.engine.download_async(request)
        finally:
            self._end(asked)

    def _give_up_if_stuck(self, host: Host) -> None:
        asked = self._asked[host.name]
        trip = asked.trip
        if trip and trip.state not in (State.ENTERED, State.JUDGED, State.ENDED):
            look_again = partial(self._give_up_if_stuck, host)
            asked.cancel_timer = self._clock.call_later(_STUCK_TOO_LONG, look_again)
            return
        self._end(asked)
        if trip and trip.deferred:
            trip.deferred.cancel()

    def _end(self, asked: _Asked) -> None:
        host = asked.host
        if self._asked.get(host.name) is not asked:
            return
        del self._asked[host.name]
        asked.cancel_timer()
        if not asked.has_landed and host.good_pages:  # it cannot show whether the host works
            host.good_pages.forget(asked.page.folder)
        host.canary_ended()
