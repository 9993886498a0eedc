"""Between the last middleware and the network: no request passes before its time.

Cache hits never come here, so they never wait. Nor can a middleware still turn the request
back, so a turn that is taken is always used or returned.
"""

from functools import partial
from typing import Any

from scrapy import Request
from scrapy.http import Response

from .._admission.admission import Admission
from .._admission.errors import Closing, Recalled
from .._admission.events import Listener
from .._admission.hosts import Hosts
from .._admission.intake import Intake
from .._admission.owners import Host, Trip
from .._admission.room import WaitingRoom
from .._admission.trips import Trips
from .._core.bodies import BadBody
from .._scrapy.downloader import Download
from .._scrapy.engine import Engine
from .._scrapy.slots import Slots
from .arrivals import Arrivals
from .fetcher import Fetcher
from .identity import Identity
from .requests import usable_origin
from .stacks.final_urls import FinalUrls
from .stacks.rewrites import Rewrites
from .wire import Wire


class Gate(Listener):
    """The downloader's hooks: they take each request from the middlewares to its slot."""

    def __init__(
        self,
        engine: Engine,
        identity: Identity,
        fetcher: Fetcher,
        arrivals: Arrivals,
        wire: Wire,
        rewrites: Rewrites,
        final_urls: FinalUrls,
        trips: Trips,
        admission: Admission,
        hosts: Hosts,
        room: WaitingRoom,
        intake: Intake,
    ) -> None:
        self._engine = engine
        self._identity = identity
        self._fetcher = fetcher
        self._arrivals = arrivals
        self._wire = wire
        self._rewrites = rewrites
        self._final_urls = final_urls
        self._trips = trips
        self._admission = admission
        self._hosts = hosts.by_name
        self._excused = room.capacity.excused
        self._intake = intake
        self._slots = Slots(engine.downloader)

    def begin(self, request: Request) -> Request:
        if request in self._trips.by_request:  # the same object again: each needs its own trip
            request = self._arrivals.twin_of(request)
        if origin := usable_origin(request):
            self._arrivals.begin(request, origin)
        return request

    def end(self, result: Any, request: Request) -> Any:
        if trip := self._trips.by_request.get(request):
            self._wire.forget(trip, result)
            self._trips.end(trip)
            if isinstance(result, Request):
                self._rewrites.replaced(trip, result)
            elif isinstance(result, Response) and result.url != trip.url:
                return self._final_urls.check(trip, result)
        return result

    def is_full(self, requests: int) -> bool:
        if 0 < self._engine.concurrency <= requests - len(self._excused):
            return True
        return self._intake.is_backed_up()

    async def enqueue(self, to_slot: Download, request: Request) -> Response | Request:
        trip = self._trips.by_request.get(request)
        if trip is None:
            return await to_slot(request)
        while True:
            try:
                self._prepare(trip, request)
                await self._admission.clear(trip)
                self._prepare_slot(trip, request)
            except Exception as error:
                if not trip.has_left:
                    self._engine.uncount(request)
                return self._arrivals.turn_back(trip, error)
            try:
                response = await to_slot(request)
            except Recalled:
                self._admission.recall(trip)
            except BaseException as error:
                self._slots.fail_one(request, Closing())  # if cancelled, it must not leave later
                if isinstance(error, Closing) and not trip.has_left:
                    self._engine.uncount(request)
                raise
            else:
                if trip.host.delay:  # AutoThrottle has just set the slot's delay
                    self._slots.set_floor(trip.origin.host, trip.host.delay)
                return self._bound(trip, response) if trip.job else response

    async def download(self, send: Download, request: Request) -> Response:
        trip = self._trips.by_request.get(request)
        try:
            return await self._wire.download(trip, send, request)
        except Recalled:
            if not (trip and trip.has_left):  # the slot's delay was served, and not used
                self._slots.skip_delay(request.meta.get("download_slot"))
            raise

    def delay_changed(self, host: Host, before: float) -> None:
        self._slots.set_floor(host.name, host.delay)
        if host.delay > before:  # they would sit out the new delay where no stop reaches them
            self._slots.fail_queued(host.name, Recalled)

    def _bound(self, trip: Trip, response: Response) -> Response:
        try:
            return self._fetcher.first_touch(trip.request, response)
        except BadBody:
            raise
        except Exception as error:
            self._arrivals.fail(trip, error)

    def _prepare(self, trip: Trip, request: Request) -> None:
        if trip.job:
            self._fetcher.last_touch(request)
            trip.interrupt = partial(self._slots.fail_one, request)
        else:
            self._identity.note_header(request)
            trip.tokens = trip.tokens or self._identity.tokens(request)
        # A redirect keeps its source's slot, where it would sit out another host's delay.
        slot = request.meta.get("download_slot")
        if slot is not None and slot != trip.origin.host:
            source = self._hosts.get(slot)
            if source and source.delay:
                del request.meta["download_slot"]

    def _prepare_slot(self, trip: Trip, request: Request) -> None:
        if trip.job and trip.stopped:
            raise trip.stopped
        host = trip.host
        if host.asked and (key := self._slots.open_for(request)) == trip.origin.host:
            self._slots.set_floor(key, host.delay)
            if host.delay and key == host.name and self._slots.is_empty(key):
                self._slots.skip_delay(key)  # it was served in the host's line
