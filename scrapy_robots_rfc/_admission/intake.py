"""What our queue may send next. The scheduler keeps the backlog of every host that must wait."""

from collections import OrderedDict
from functools import partial

from .._core.answers import Answer
from .._core.refresh import OriginRefresh
from .._rfc.origins import Origin
from .._runtime.clock import Cancel, Clock
from .copies import Copies
from .events import Listener
from .hosts import Hosts
from .lanes import Lane, Lanes
from .owners import Host, Job, Trip
from .room import Engine, WaitingRoom

# New origins are met CONCURRENT_REQUESTS at a time. One that takes longer than this to answer
# stops counting, so that hosts which hang hold up nobody.
_MEETING = 0.1
MOST_JOBS = 10_000
# Dead hosts fail so fast that a run of them would take the CPU from hosts that work.
RUN_OF_DEAD_HOSTS = 8
# With this many requests waiting and none that could leave, `start()` is asked to hold off.
ENOUGH_BACKLOG = 500


class Intake(Listener):
    """Lets each lane send one request ahead, and keeps it asleep until that one has moved on."""

    def __init__(
        self,
        clock: Clock,
        engine: Engine,
        room: WaitingRoom,
        hosts: Hosts,
        copies: Copies,
        jobs: dict[str, Job],
    ) -> None:
        self._clock = clock
        self._engine = engine
        self._room = room
        self._hosts = hosts.by_name
        self._copies = copies
        self._jobs = jobs
        self._meeting: OrderedDict[Trip, float] = OrderedDict()
        self._cancel_timer: Cancel | None = None
        self._dead_in_a_row = 0
        self.resting: dict[str, Cancel] = {}  # hosts with no room for a request outside
        self.queues: list[Lanes] = []

    def new_queue(self) -> Lanes:
        self.queues.append(Lanes(self, self._engine.slot_load))
        return self.queues[-1]

    def backlog(self, host: str, origin: Origin | None = None) -> int:
        lanes = (lane for queue in self.queues for lane in queue.of_host.get(host, ()))
        return sum(lane.size for lane in lanes if origin in (None, lane.origin))

    def is_backed_up(self) -> bool:
        waiting = len(self._room.capacity.excused)
        for queue in self.queues:
            waiting += queue.size
        if waiting < ENOUGH_BACKLOG or not self.queues:
            return False
        return not any(queue.choose() for queue in self.queues)

    def close(self) -> None:
        for cancel in filter(None, [self._cancel_timer, *self.resting.values()]):
            cancel()
        self.resting.clear()

    # What the lanes ask

    def blocks(self, lane: Lane) -> bool:
        if lane.host in self.resting:
            return True
        host = self._hosts.get(lane.host)
        if host is None or not host.ahead:
            return False
        job = self._jobs.get(lane.origin.name) if lane.origin else None
        is_paced = self._takes_one(host)
        for trip in host.ahead:
            if not trip.awaits_copy:
                if is_paced and trip.priority >= lane.priority:
                    return True
            elif lane.mixed or (trip.origin == lane.origin and not (job and job.wants_another)):
                return True
        return False

    def is_new(self, lane: Lane) -> bool:
        origin = lane.origin
        return not (origin is None or self._copies.current(origin) or origin.name in self._jobs)

    def has_room_for_new(self) -> bool:
        meeting, now = self._meeting, self._clock.now()
        while meeting and next(iter(meeting.values())) + _MEETING <= now:
            meeting.popitem(last=False)
        gently = self._dead_in_a_row >= RUN_OF_DEAD_HOSTS and not self._room.is_quiet(1)
        if not 0 < (1 if gently else self._engine.concurrency) <= len(meeting):
            return len(self._jobs) < MOST_JOBS
        self._cancel_timer = self._cancel_timer or self._clock.call_later(_MEETING, self._tick)
        return False

    # What the trips tell

    def sent_ahead(self, trip: Trip) -> None:
        """Note a request from our queue, before the queue is asked for the next."""
        trip.host.ahead += (trip,)
        if trip.exemption or self._copies.current(trip.origin):
            return
        trip.awaits_copy = True
        if job := self._jobs.get(trip.origin.name):
            job.wants_another = False
        else:
            self._meeting[trip] = self._clock.now()

    def came_back(self, trip: Trip) -> None:
        if trip not in trip.host.ahead:
            trip.host.ahead += (trip,)

    def got_copy(self, trip: Trip) -> None:
        trip.awaits_copy = False
        self._met(trip)
        self.wake(trip.host.name)

    def moved_on(self, trip: Trip) -> None:
        host = trip.host
        if trip in host.ahead:
            at = host.ahead.index(trip)
            host.ahead = host.ahead[:at] + host.ahead[at + 1 :]
            self.got_copy(trip)

    def rest(self, host: str, seconds: float) -> None:
        if host not in self.resting:
            self.resting[host] = self._clock.call_later(seconds, partial(self._end_rest, host))

    def wake(self, name: str) -> None:
        host = self._hosts.get(name)
        # A paced host takes one request at a time, and each one brings another call here.
        only_the_best = host is not None and self._takes_one(host)
        for queue in self.queues:
            if queue.wake(name, only_the_best):
                self._engine.wake()

    def answered(self, job: Job, answer: Answer, known: OriginRefresh) -> None:
        if job.hold_ends is None and answer.source == "site":
            self._dead_in_a_row = self._dead_in_a_row + 1 if answer.absent else 0
        self._met(job.cause)
        if job.wants_another:
            self.wake(job.cause.host.name)

    def settled(self, job: Job) -> None:
        if len(self._jobs) == MOST_JOBS - 1:
            self._engine.wake()

    def _takes_one(self, host: Host) -> bool:
        if not host.delay and host.pace.backoff is None:
            return False
        now = self._clock.now()
        return host.is_paced(now) and not host.is_given_up(now)

    def _met(self, trip: Trip) -> None:
        if self._meeting.pop(trip, None) is not None:
            self._engine.wake()

    def _end_rest(self, host: str) -> None:
        del self.resting[host]
        self.wake(host)

    def _tick(self) -> None:
        self._cancel_timer = None
        self._engine.wake()
