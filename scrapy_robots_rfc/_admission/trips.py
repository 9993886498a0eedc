"""Every request in our hands. Each trip begins here and ends here, however it goes."""

from functools import partial
from itertools import count
from typing import Any

from .._rfc.origins import Origin
from .._runtime.clock import Cancel, Clock
from .errors import Closing
from .hosts import Hosts
from .intake import Intake
from .owners import Job, Sender, Trip
from .room import WaitingRoom
from .turns import Turns

# A request that no scheduler can take back gets this long to leave once the crawl is closing.
_CLOSING_GRACE = 0.4


class Trips:
    """The open trips, by request."""

    def __init__(
        self, clock: Clock, hosts: Hosts, turns: Turns, room: WaitingRoom, intake: Intake
    ) -> None:
        self._clock = clock
        self._hosts = hosts
        self._turns = turns
        self._room = room
        self._intake = intake
        self._arrivals = count()
        self._graces: dict[Trip, Cancel] = {}
        self.by_request: dict[Any, Trip] = {}
        self.closing = False

    def begin(
        self,
        request: Any,
        url: str,
        origin: Origin,
        sender: Sender,
        priority: int = 0,
        exemption: str | None = None,
        job: Job | None = None,
    ) -> Trip:
        host = self._hosts.get(origin.host)
        place = priority, next(self._arrivals)
        trip = Trip(self._clock, request, url, origin, host, sender, place)
        # A question may be about a request that is on a trip of its own.
        self.by_request[trip if sender is Sender.QUESTION else request] = trip
        host.trips += 1
        if exemption or host.options.exempt:
            trip.exemption = exemption or "exempt_hosts"
        if job:
            self._turns.give_back(job.turn)  # that of the hop before
            trip.job, job.trip, trip.stopped = job, trip, job.stopped
            trip.not_before = job.cause.not_before
            self._room.capacity.excuse(trip, needs_room=False)
        elif sender is Sender.OUR_QUEUE:
            self._intake.sent_ahead(trip)
        if self.closing:
            self._close(trip)
        return trip

    def end(self, trip: Trip) -> None:
        """Free all that a trip holds. One that is cancelled on the network ends when it lands."""
        trip.ended = True
        if trip.sent is not None:
            self._room.capacity.count_again(trip)
            return
        key = trip if trip.sender is Sender.QUESTION else trip.request
        if self.by_request.get(key) is trip:
            del self.by_request[key]
        trip.host.trips -= 1
        self._room.leave(trip)
        if trip.host.ahead:
            self._intake.moved_on(trip)
        if self._graces and (cancel := self._graces.pop(trip, None)):
            cancel()
        job, turn = trip.job, trip.turn
        if job:
            job.trip = None
        if job and turn and turn.used and job.result is None:
            job.turn = turn
        elif turn:
            self._turns.give_back(turn)

    def close(self) -> None:
        """End every wait. Jobs stop when their last waiter has gone."""
        self.closing = True
        # Newest first: schedulers pop the last request that they were given.
        for trip in reversed(list(self.by_request.values())):
            self._close(trip)

    def _close(self, trip: Trip) -> None:
        if trip.sender in (Sender.OUR_QUEUE, Sender.SCHEDULER):
            trip.stop(Closing())
        elif trip.sender is not Sender.JOB and trip not in self._graces:
            stop = partial(trip.stop, Closing())
            self._graces[trip] = self._clock.call_later(_CLOSING_GRACE, stop)
