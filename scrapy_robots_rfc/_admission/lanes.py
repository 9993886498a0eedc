"""What our queue gives out next. A lane is the backlog of one origin in one downloader slot.

While a request from the queue waits for its origin's robots.txt or for its host's turn, the lanes
behind it sleep, since their requests would only wait too. So a waiting host's backlog stays in the
scheduler, which is on disk under JOBDIR, and costs the other hosts nothing.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from itertools import count
from typing import Protocol

from scrapy import Request

from .._clock import Cancel, Clock
from .._core.answers import Answer
from .._core.copies import Cache
from .._core.errors import HandBack
from .._fetch.records import Fetch
from .._pacing.hosts import Waiter
from .._pacing.limits import NewNames
from .._pacing.waits import Waits
from .._rfc.origins import Origin
from .._rfc.robots import RobotsTxt
from .._scrapy.engine import Engine
from .._scrapy.stored_queues import Queues
from .trips import RobotsCopy, State, Trip

# At most CONCURRENT_REQUESTS first fetches of robots.txt start at once. One that takes longer than
# this to answer stops counting, so that hosts which hang stall nobody.
_FIRST_FETCH_COUNTS_FOR = 0.1
MOST_FETCHES = 10_000
# A request that another middleware keeps for longer than this no longer stalls its lane. That
# middleware may be waiting for one of the lane's requests, such as a login.
_PATIENCE_WITH_MIDDLEWARES = 0.25
# While a host's request waits for its turn, the queue gives out another only if that has a higher
# priority. Once more than this many wait, the lowest goes back to the queue.
_MOST_OUT_FOR_A_HOST = 4
# A lazy `start()` must wait once this many of its requests in a row have joined a backlog.
ENOUGH_BACKLOG = 500
# If others of its requests could leave in between, it goes on until this many wait in the queue.
MOST_BACKLOG = 20_000


@dataclass(slots=True, eq=False)
class Lane:
    """A lane's queues, and what is known of it without reading them."""

    name: str
    slot: str
    host: str
    origin: Origin | None  # None if its requests need no verdict, or if it is `mixed`
    mixed: bool = False  # as Scrapy's own queue wrote it, with any origins of one host
    size: int = 0
    priority: int = 0  # that of its next request
    # The number of its entry in the heap of lanes that are awake. Entries with another are stale.
    ticket: int | None = None
    queues: Queues = field(default_factory=dict)


class Readiness(Enum):
    READY = auto()
    BLOCKED = auto()  # its next request would only wait behind one that is already out
    NEW = auto()  # its next request would start a fetch of robots.txt


_Heap = list[tuple[int, int, Lane]]  # by negated priority, and then by ticket


class Queue(Protocol):
    """What `QueueControl` asks of `Lanes`, and of the queue for scrapy-redis."""

    size: int

    def choose(self) -> object: ...
    def wake(self, host: str, only_the_best: bool) -> bool: ...
    def backlog(self, host: str, origin: Origin | None = None) -> int: ...


class SharedQueue(Queue, Protocol):
    """A queue that other workers serve too, whose requests may reserve its hosts."""

    def before_sending(self, trip: Trip) -> None:
        """Record that a request is about to leave, or raise `HandBack`."""


class QueueOnDisk(Protocol):
    def keep_for_next_run(self, request: Request) -> None: ...


class Lanes:
    """The order of one queue's lanes. Each is awake, asleep until its host moves, or new."""

    def __init__(
        self,
        readiness: Callable[[Lane], Readiness],
        may_start_fetch: Callable[[], bool],
        slot_load: Callable[[str], int],
    ) -> None:
        self._readiness = readiness
        self._may_start_fetch = may_start_fetch
        self._slot_load = slot_load
        self._awake: OrderedDict[str, _Heap] = OrderedDict()  # by slot, in the order of their turns
        # By host and origin. A host has thousands of lanes if a spider gives each request a slot.
        self.asleep: dict[str, dict[Origin | None, _Heap]] = {}
        self._new: OrderedDict[Lane, None] = OrderedDict()
        self._new_goes_first = False
        self._tickets = count()
        self.size = 0

    def grow(self, lane: Lane, priority: int, by: int = 1) -> None:
        outranks = not lane.size or priority > lane.priority
        lane.size += by
        self.size += by
        if outranks:
            lane.priority = priority
            self._wake_lane(lane)

    def choose(self) -> Lane | None:
        """Return the lane to take from. New and known origins alternate, so neither starves."""
        if self._new_goes_first and self._new and (lane := self._next_new()):
            return lane
        if (lane := self._next_awake() if self._awake else None) or not self._new:
            return lane
        return self._next_new() or self._next_awake()

    def shrink(self, lane: Lane, size: int, priority: int) -> None:
        """Note that the chosen lane was taken from, and what it has left."""
        self.size -= lane.size - size
        is_as_before = size and priority == lane.priority
        lane.size = size
        lane.priority = priority
        self._new_goes_first = lane not in self._new
        if not self._new_goes_first:
            del self._new[lane]
        elif is_as_before and len(self._awake[lane.slot]) == 1:
            self._awake.move_to_end(lane.slot)
            return
        else:
            self._drop_first(lane.slot)
        lane.ticket = None
        if size:
            self._wake_lane(lane)

    def wake(self, host: str, only_the_best: bool) -> bool:
        """Wake a host's lanes, or the best one of each origin. Return whether any was asleep."""
        woke = False
        heaps = self.asleep.get(host)
        if heaps is None:
            return False
        for heap in heaps.values():
            while heap:
                lane = heapq.heappop(heap)[2]
                if self._is_asleep(lane):
                    self._wake_lane(lane)
                    woke = True
                    if only_the_best:
                        break
        if not any(heaps.values()):
            del self.asleep[host]
        return woke

    def backlog(self, host: str, origin: Origin | None = None) -> int:
        """Count the requests in a host's sleeping lanes, or in those of one of its origins."""
        lanes = {entry[2] for heap in self.asleep.get(host, {}).values() for entry in heap}
        return sum(lane.size for lane in lanes if origin in (None, lane.origin))

    def _next_awake(self) -> Lane | None:
        while awake := self._awake:
            slot = next(iter(awake)) if len(awake) == 1 else self._least_busy_slot()
            _, ticket, lane = awake[slot][0]
            if ticket == lane.ticket:
                readiness = self._readiness(lane)
                if readiness is Readiness.READY:
                    return lane
                lane.ticket = None
                if readiness is Readiness.NEW:
                    self._new[lane] = None
                else:
                    self._put_to_sleep(lane)
            self._drop_first(slot)
        return None

    def _next_new(self) -> Lane | None:
        while self._new:
            lane = next(iter(self._new))
            readiness = self._readiness(lane)
            if readiness is Readiness.NEW:
                return lane if self._may_start_fetch() else None
            del self._new[lane]
            (self._wake_lane if readiness is Readiness.READY else self._put_to_sleep)(lane)
        return None

    def _least_busy_slot(self) -> str:
        """Choose as Scrapy's queue does. Only a few slots can be busy, so the scan ends early."""
        best = ""
        least = None
        for slot in self._awake:
            if not (load := self._slot_load(slot)):
                return slot
            if least is None or load < least:
                best = slot
                least = load
        return best

    def _drop_first(self, slot: str) -> None:
        heap = self._awake[slot]
        heapq.heappop(heap)
        if heap:
            self._awake.move_to_end(slot)
        else:
            del self._awake[slot]

    def _is_asleep(self, lane: Lane) -> bool:
        return lane.size > 0 and lane.ticket is None and lane not in self._new

    def _put_to_sleep(self, lane: Lane) -> None:
        heap = self.asleep.setdefault(lane.host, {}).setdefault(lane.origin, [])
        heapq.heappush(heap, (-lane.priority, next(self._tickets), lane))

    def _wake_lane(self, lane: Lane) -> None:
        if lane in self._new:
            return
        heap = self._awake.setdefault(lane.slot, [])
        if heap and heap[0][2] is lane:
            heapq.heappop(heap)
        lane.ticket = next(self._tickets)
        heapq.heappush(heap, (-lane.priority, lane.ticket, lane))


class StartBound:
    """Decides when a lazy `start()` has filled the queue enough.

    The queue's size alone cannot tell. One page may have put a long backlog there, and to stop
    `start()` for that would save no memory and leave the other hosts without work.
    """

    def __init__(self) -> None:
        self.in_a_row = 0  # its latest requests, which all joined a backlog and are still there
        # The queue's size at each of its requests that found it grown, since its pages' links count
        # too. A size is forgotten once the queue is smaller again.
        self._sizes: list[int] = []

    def yielded(self, size: int, has_backlog: bool) -> None:
        """Note a request from `start()`. `size` is the queue's, with that request in it."""
        self.in_a_row = self.in_a_row + 1 if has_backlog else 0
        self._sizes[bisect_left(self._sizes, size) :] = [size]

    def left_queue(self) -> None:
        self.in_a_row -= 1

    def is_reached(self, size: int) -> bool:
        if self.in_a_row >= ENOUGH_BACKLOG:
            return True
        return size >= MOST_BACKLOG and bisect_right(self._sizes, size) >= ENOUGH_BACKLOG


class QueueControl:
    """Watches the requests that our queues have given out, and wakes lanes as those move on."""

    def __init__(
        self,
        engine: Engine,
        clock: Clock,
        cache: Cache[RobotsTxt],
        fetches: Mapping[str, Fetch],
        new_names: NewNames,
        waits: Waits,
    ) -> None:
        """`cache` and `fetches` are those of robots.txt."""
        self._engine = engine
        self._clock = clock
        self._new_names = new_names
        self._waits = waits
        self._cache = cache
        self._fetches = fetches
        # The scheduler builds its queues later: one in memory, and under JOBDIR one on disk.
        self.queues: list[Queue] = []
        self.on_disk: QueueOnDisk | None = None
        self.shared: SharedQueue | None = None
        self.watched: dict[Trip, float] = {}  # those that wait or are about to, and since when
        self._by_host: dict[str, list[Trip]] = {}  # the same trips
        # The requests that have just caused an origin's first fetch, and when they did.
        self._first_fetches: OrderedDict[Waiter, float] = OrderedDict()
        self.resting: dict[str, Cancel] = {}  # hosts that `rest` keeps in the queue
        self.start_bound = StartBound()
        self._to_look_at_again: set[str] = set()  # hosts
        self._cancel_tick: Cancel | None = None

    def add_shared_queue(self, queue: SharedQueue) -> None:
        self.queues.append(queue)
        self.shared = queue

    def new_queue(self, on_disk: QueueOnDisk | None) -> Lanes:
        if on_disk is not None:
            self.on_disk = on_disk
        lanes = Lanes(self._readiness, self.may_start_fetch, self._engine.slots.load)
        self.queues.append(lanes)
        return lanes

    def backlog(self, host: str, origin: Origin | None = None) -> int:
        return sum(queue.backlog(host, origin) for queue in self.queues)

    def start_yielded(self, has_backlog: bool) -> None:
        self.start_bound.yielded(sum(queue.size for queue in self.queues), has_backlog)

    def is_backed_up(self, waiting_outside: int) -> bool:
        """Whether `start()` should wait: enough requests wait, and none could leave now."""
        queued = 0
        for queue in self.queues:
            queued += queue.size
        if waiting_outside < ENOUGH_BACKLOG and (
            queued < ENOUGH_BACKLOG or not self.start_bound.is_reached(queued)
        ):
            return False
        # To choose takes time, and is of no use while no request of this crawl waits for anything.
        may_block = bool(self.watched or self.resting or self._fetches)
        for queue in self.queues:
            if queue.size and (not (may_block or queue is self.shared) or queue.choose()):
                return False
        return bool(self.queues)

    def close(self) -> None:
        for cancel in filter(None, [self._cancel_tick, *self.resting.values()]):
            cancel()

    # What `Admission` and the fetches report

    def entered(self, trip: Trip) -> None:
        """Note a request that our queue has just given out, before it is asked for the next."""
        if trip.exemption or self._cache.current(trip.origin, agent=None):
            if trip.host.is_paced():
                self._watch(trip)
            return
        self._watch(trip)
        if fetch := self._fetches.get(trip.origin.name):
            fetch.wants_another_cause = False
        else:
            self._first_fetches[trip] = self._clock.now()

    def waits(self, trip: Trip) -> None:
        """Note that a request from our queue begins to wait, so that the lanes behind it sleep."""
        trips = self._watch(trip)
        # If a spider keeps raising priorities, each new request would follow the last into memory.
        # So the one with the lowest priority goes back to the scheduler.
        if len(trips) > _MOST_OUT_FOR_A_HOST:
            in_line = [t for t in trips if t.state is State.WAITING_FOR_TURN and not t.stopped]
            if len(in_line) > _MOST_OUT_FOR_A_HOST:
                ranked = sorted(in_line, key=lambda one: one.rank)
                if ranked[-1].rank[1] > ranked[0].rank[1]:
                    ranked[-1].stop(HandBack())

    def judged(self, trip: Trip) -> None:
        if trip in self.watched:
            self.watched[trip] = self._clock.now()
            self._end_first_fetch(trip)
            self.wake(trip.host.name, _takes_one_at_a_time(trip))

    def moved_on(self, trip: Trip) -> None:
        """Note that a request waits no more, and wake the lanes that slept behind it."""
        if self.watched.pop(trip, None) is not None:
            host = trip.host.name
            self._by_host[host].remove(trip)
            if not self._by_host[host]:
                del self._by_host[host]
            self._end_first_fetch(trip)
            # A paced host takes one request at a time, and each of those brings another call here.
            self.wake(host, _takes_one_at_a_time(trip))

    def rest(self, host: str, seconds: float) -> None:
        """Keep all of a host's requests in the queue for that long."""
        if host not in self.resting:
            self.resting[host] = self._clock.call_later(seconds, partial(self._end_rest, host))

    def wake(self, host: str, only_the_best: bool = False) -> None:
        for queue in self.queues:
            if queue.wake(host, only_the_best):
                self._engine.wake()

    def attempt_ended(self, fetch: Fetch, answer: Answer, copy: RobotsCopy) -> None:
        self._end_first_fetch(fetch.cause)
        if fetch.wants_another_cause:
            self.wake(fetch.cause.host.name)

    def fetch_ended(self, fetch: Fetch) -> None:
        if len(self._fetches) == MOST_FETCHES - 1:
            self._engine.wake()

    # What the lanes ask

    def waiting_origins(self, host: str) -> list[str] | None:
        """Return a host's origins that wait for a copy, or None if the whole host must wait."""
        origins = set()
        for trip in self._by_host.get(host, ()):
            if trip.not_before or self._blocks(trip, trip.origin, -trip.rank[1]):
                if not self._needs_copy(trip):
                    return None
                origins.add(trip.origin.name)
        return None if host in self.resting else list(origins)

    def _readiness(self, lane: Lane) -> Readiness:
        if lane.host in self.resting:
            return Readiness.BLOCKED
        for trip in self._by_host.get(lane.host, ()):
            if self._blocks(trip, lane.origin, lane.priority, lane.mixed):
                return Readiness.BLOCKED
        origin = lane.origin
        if origin is None or self._cache.current(origin, None) or origin.name in self._fetches:
            return Readiness.READY
        return Readiness.NEW

    def _blocks(
        self, trip: Trip, origin: Origin | None, priority: int, is_mixed: bool = False
    ) -> bool:
        """Whether a host's next request would only wait behind this one, which is already out."""
        state = trip.state
        is_in_middlewares = state is State.ENTERED or state is State.JUDGED
        if (
            is_in_middlewares
            and self._clock.now() > self.watched[trip] + _PATIENCE_WITH_MIDDLEWARES
        ):
            return False
        if self._needs_copy(trip):
            fetch = self._fetches.get(trip.origin.name)
            wants_another = fetch is not None and fetch.wants_another_cause
            blocks = is_mixed or (trip.origin == origin and not wants_another)
        else:
            is_waiting = state is State.WAITING_FOR_TURN or _takes_one_at_a_time(trip)
            blocks = is_waiting and -trip.rank[1] >= priority
        if blocks and is_in_middlewares:
            self._to_look_at_again.add(trip.host.name)
            self._tick_soon()
        return blocks

    def _needs_copy(self, trip: Trip) -> bool:
        if trip.state is State.ENTERED and not trip.exemption:
            return not self._cache.current(trip.origin, agent=None)
        return trip.state is State.WAITING_FOR_VERDICT

    def may_start_fetch(self) -> bool:
        started = self._first_fetches
        now = self._clock.now()
        while started and next(iter(started.values())) + _FIRST_FETCH_COUNTS_FOR <= now:
            started.popitem(last=False)
        # A request that would wait for the resolver or for our network stays in the queue.
        waiting = max(len(started), len(self._new_names.line))
        if 0 < self._engine.concurrency() <= waiting or self._waits.has_untried_request:
            self._tick_soon()
            return False
        return len(self._fetches) < MOST_FETCHES

    def _watch(self, trip: Trip) -> list[Trip]:
        trips = self._by_host.setdefault(trip.host.name, [])
        if trip not in self.watched:
            self.watched[trip] = self._clock.now()
            trips.append(trip)
        return trips

    def _end_first_fetch(self, cause: Waiter) -> None:
        if self._first_fetches.pop(cause, None) is not None:
            self._engine.wake()

    def _end_rest(self, host: str) -> None:
        del self.resting[host]
        self.wake(host, only_the_best=True)

    def _tick_soon(self) -> None:
        if not self._cancel_tick:
            self._cancel_tick = self._clock.call_later(_FIRST_FETCH_COUNTS_FOR, self._tick)

    def _tick(self) -> None:
        """Wake what waits only for time to pass: a slow first fetch, or a slow middleware."""
        hosts = self._to_look_at_again
        self._to_look_at_again = set()
        self._cancel_tick = None
        for host in sorted(hosts & self._by_host.keys()):  # the same order in every run
            if any(trip.state in (State.ENTERED, State.JUDGED) for trip in self._by_host[host]):
                self.wake(host)
        self._engine.wake()


def _takes_one_at_a_time(trip: Trip) -> bool:
    return trip.host.is_paced() and not trip.host.is_given_up()
