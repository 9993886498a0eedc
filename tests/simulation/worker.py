"""Scrapy's part, cut to the bone: a queue, an engine with no heartbeat, and a downloader.

Every decision is made by the package's own code, called as `_crawl` calls it.
"""

import heapq
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from scrapy_robots_rfc._admission.assembly import Assembly
from scrapy_robots_rfc._admission.copies import Copies
from scrapy_robots_rfc._admission.errors import (
    Closing,
    Forbidden,
    HandBack,
    InternalError,
    Recalled,
)
from scrapy_robots_rfc._admission.events import Listener
from scrapy_robots_rfc._admission.fetches import TimedOut
from scrapy_robots_rfc._admission.lanes import Lane
from scrapy_robots_rfc._admission.owners import Sender
from scrapy_robots_rfc._core.answers import Answer
from scrapy_robots_rfc._core.backoff import Refusal
from scrapy_robots_rfc._core.options import Options, OptionsByHost
from scrapy_robots_rfc._rfc.origins import origin_of
from scrapy_robots_rfc._stores.protocol import StoreError
from tests.simulation.web import AGENTS, DEAD, Moved, Refuse

RETRY_TIMES = 2


@dataclass(eq=False)
class Request:
    url: str
    agent: str = AGENTS[0]
    priority: int = 0
    direct: bool = False
    cancel_after: float | None = None
    handed_back: bool = False
    retries: int = 0
    ends: list = field(default_factory=list)  # when, and how


@dataclass
class Setup:
    options: Options = field(default_factory=Options)
    ttl: float = 86400
    cache_size: int = 100_000
    concurrency: int = 16
    our_queue: bool = True
    slot_wait: object = None  # gives the seconds that a request stands in its downloader slot


class FailingStore:
    def __init__(self, store, is_down):
        self._store, self._is_down = store, is_down

    def __getattr__(self, name):
        return getattr(self._store, name)

    def probe(self):
        if self._is_down():
            raise StoreError("down")

    @contextmanager
    def batch(self):
        self.probe()
        with self._store.batch():
            yield


class Worker(Listener):
    replaying = False

    def __init__(self, web, clock, process, setup, store=None):
        self.web, self.clock, self.process, self.setup = web, clock, process, setup
        self.concurrency, self.has_store = setup.concurrency, store is not None
        self.copies = Copies(setup.cache_size, setup.ttl, clock)
        options = OptionsByHost(setup.options, {})
        self.parts = Assembly(clock, process, self, self, options, self.copies, store)
        self.parts.events.add(self)
        self.lanes = self.parts.intake.new_queue() if setup.our_queue else None
        self.stored, self._lane_of, self._order = {}, {}, count()
        self.active, self.expected = set(), 0
        self.stopped = self.closed = None
        self._woken = False
        self.told, self.crashes, self.store_faults, self.hand_backs = [], [], [], 0
        self.most = dict.fromkeys(["pages", "waiting", "jobs", "sockets"], 0)

    # What the package tells and asks

    def answered(self, job, answer, known):
        self.told.append((self.clock.now(), job.origin, answer))

    def crashed(self, url, error):
        self.crashes.append(error)

    def store_failed(self, store, error, first):
        self.store_faults.append(self.clock.now())
        if not isinstance(error, StoreError):
            raise error

    def wake(self):
        if not self._woken:
            self._woken = True
            self.clock.call_later(0, self._start_requests)

    def slot_load(self, slot):
        return 0

    slot_delay = slot_load

    async def cached(self, job):
        return None

    async def announce(self, job, known):
        pass

    async def fetch(self, job, timeout):
        url, site = job.origin.robots_url, self.web.sites[job.origin]
        for _ in range(2):
            if job.stopped:
                raise job.stopped
            hop = Request(url)
            trip = self.parts.trips.begin(hop, url, origin_of(url), Sender.JOB, job=job)
            self.active.add(hop)
            try:
                get = partial(self.web.get, self, url, job.cause.request.agent, site)
                reply = await self._through_gate(trip, partial(self._robots, trip, get, timeout))
            except TimedOut:
                return Answer(url, problem="timed out")
            finally:
                self._leave(trip)
            if not isinstance(reply, Moved):
                break
            url = reply.to
        if reply == DEAD:
            return Answer(url, problem=DEAD, absent=True, refused=True)
        if isinstance(reply, (Refuse, Moved)):
            return Answer(url, 503, problem="HTTP 503")
        return Answer(url, 200, reply.body)

    # The scheduler and the engine

    def add_later(self, seconds, requests):
        def add():
            self.expected -= 1
            for request in requests:
                self._begin(request, Sender.DIRECT) if request.direct else self.push(request)
            self.wake()

        self.expected += 1
        self.clock.call_later(seconds, add)

    def push(self, request):
        origin = origin_of(request.url)
        name = origin.name if self.lanes else ""
        order = next(self._order) * (-1 if request.handed_back else 1)
        heapq.heappush(self.stored.setdefault(name, []), (-request.priority, order, request))
        if self.lanes:
            lane = Lane(name, origin.host, origin.host.rstrip("."), origin)
            self.lanes.grow(self._lane_of.setdefault(name, lane), request.priority)

    @property
    def queued(self):
        return [request for heap in self.stored.values() for _, _, request in heap]

    def stop(self):
        if self.stopped is None:
            self.stopped = self.clock.now()
            self.parts.trips.close()
            self.wake()

    def _pop(self):
        if not self.lanes:
            return heapq.heappop(self.stored[""])[2] if self.stored.get("") else None
        if (lane := self.lanes.choose()) is None:
            return None
        heap = self.stored[lane.name]
        request = heapq.heappop(heap)[2]
        self.lanes.shrink(lane, len(heap), -heap[0][0] if heap else 0)
        return request

    def _start_requests(self):
        self._woken = False
        excused = self.parts.room.capacity.excused
        while self.stopped is None and len(self.active) - len(excused) < self.concurrency:
            if (request := self._pop()) is None:
                break
            self._begin(request, Sender.OUR_QUEUE if self.lanes else Sender.SCHEDULER)
        self._note("waiting", len(excused))
        self._note("jobs", len(self.parts.jobs))
        if self.stopped is None and not (self.active or self.expected or any(self.stored.values())):
            self.stop()
        if self.stopped is not None and not self.active and self.closed is None:
            self.closed = False
            self.clock.start(self._close())

    async def _close(self):
        await self.parts.close()
        self.closed = self.clock.now()

    def _note(self, name, value):
        self.most[name] = max(self.most[name], value)

    # The downloader

    def _begin(self, request, sender):
        if self.closed is not None:
            request.ends.append((self.clock.now(), "abandoned"))
            return
        origin = origin_of(request.url)
        trip = self.parts.trips.begin(request, request.url, origin, sender, request.priority)
        trip.tokens, trip.handed_back_before = (request.agent,), request.handed_back
        request.handed_back = False
        self.active.add(request)
        cancel = self.clock.start(self._travel(trip, request))
        if request.cancel_after is not None:
            self.clock.call_later(request.cancel_after, cancel)

    def _leave(self, trip):
        self.active.remove(trip.request)
        self.parts.trips.end(trip)
        self.wake()

    async def _travel(self, trip, request):
        end = "cancelled"
        try:
            await self.parts.admission.judge(trip)
            end = await self._through_gate(trip, partial(self._page, trip, request))
        except Forbidden as error:
            end = error.decision.ruling.reason
        except (Closing, HandBack):
            request.handed_back = True
            self.hand_backs += 1
            end = "abandoned" if request.direct else None
        except InternalError:
            end = "error"
        finally:
            self._leave(trip)
            if end:
                request.ends.append((self.clock.now(), end))
            elif request.direct:
                self._begin(request, Sender.DIRECT)
            else:
                self.push(request)

    async def _through_gate(self, trip, download):
        while True:
            await self.parts.admission.clear(trip)
            if self.setup.slot_wait and not trip.job:
                await self.clock.sleep(self.setup.slot_wait())
            try:
                return await download()
            except Recalled:
                self.parts.admission.recall(trip)

    async def _robots(self, trip, get, timeout):
        try:
            await self.parts.fetches.take_socket(trip)
            self.parts.admission.depart(trip)
            self._note("sockets", len(self.process.sockets))
            hits = []
            try:
                return await self.parts.fetches.download(trip, partial(get, hits.append), timeout)
            except Exception:
                for hit in hits:
                    hit.unread = True
                raise
            finally:
                self.parts.admission.land(trip, True)
        finally:
            self.parts.fetches.leave_socket(trip)

    async def _page(self, trip, request):
        self.parts.admission.depart(trip)
        downloading = self.parts.room.capacity.downloading
        self._note("pages", sum(not other.request.direct for other in downloading))
        # As in Scrapy, a download goes on when its caller is cancelled.
        landing, landed = self.clock.event()
        end = []
        self.clock.start(self._download(trip, request, end, landed))
        await landing
        return end[0]

    async def _download(self, trip, request, end, landed):
        def on_headers(reply):
            asked = reply.retry_after if isinstance(reply, Refuse) else None
            self.parts.admission.response_begins(trip, asked)

        reply = await self.web.get(self, request.url, request.agent, on_headers=on_headers)
        refusal = None
        if isinstance(reply, Refuse) and trip.host.options.backs_off:
            refusal = Refusal(request.url, reply.status, trip.sent, reply.retry_after)
        setback = self.parts.admission.land(trip, reply != DEAD, refusal)
        if trip.ended:
            self.parts.trips.end(trip)
        if isinstance(reply, Refuse) or reply == DEAD:
            request.retries += setback.retries_used if setback else 1
            request.priority -= 1000 if setback and setback.goes_last else 1
            end.append(None if request.retries <= RETRY_TIMES else "failed")
        else:
            end.append("ok")
        landed()
