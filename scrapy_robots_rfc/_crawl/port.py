"""All that a scheduler's queue may ask of the crawl that it serves."""

from collections import Counter

from scrapy import Request

from .._admission.lanes import QueueControl
from .._admission.trips import Sender, State, Trip
from .._admission.under_way import Trips
from .._admission.waiting import WaitingTrips
from .._core.errors import HandBack
from .._pacing.hosts import Hosts
from .._pacing.limits import Places
from .._reporting.stats import Stats
from .._reporting.words import Say
from .._scrapy.engine import Engine


class QueuePort:
    """Our priority queue and `RedisHostQueue` get this, and nothing else of the crawl."""

    def __init__(
        self,
        engine: Engine,
        control: QueueControl,
        hosts: Hosts,
        trips: Trips,
        waiting: WaitingTrips,
        places: Places,
        stats: Stats,
        say: Say,
    ) -> None:
        self.engine = engine
        self.control = control
        self.clock = hosts.clock
        self.options = hosts.options
        self.has_store = hosts.store is not None
        self.host_named = hosts.get
        self.say = say
        self._trips = trips
        self._waiting = waiting
        self._places = places
        self._stats = stats

    @property
    def is_closing(self) -> bool:
        return self._trips.is_closing

    def count(self, stat: str, by: int = 1) -> int:
        """Add to a stat, and return this run's total."""
        self._stats.count(stat, by)
        return self._stats.totals[stat]

    def is_waiting(self, request: Request) -> bool:
        """Whether a request is in the downloader, and waits there to be sent."""
        trip = self._trips.by_request.get(request)
        return trip is not None and trip.sent is None and trip in self._waiting.inside

    def in_middlewares(self) -> list[Request]:
        """Return the requests that downloader middlewares have, on the way out or back."""
        states = State.ENTERED, State.JUDGED, State.LANDED, State.FAILED, State.BLAMED
        return [trip.request for trip in self._trips.by_request.values() if trip.state in states]

    def busy(self) -> int:
        """Count the requests in the downloader that do not wait."""
        return len(self._trips.by_request) - len(self._waiting.inside)

    def downloads_by_host(self) -> Counter[str]:
        return Counter(trip.host.name for trip in self._places.occupants if isinstance(trip, Trip))

    def hand_back_waiting(self) -> None:
        """Return to the queue each of its requests that waits for a verdict or a turn."""
        for trip in list(self._trips.by_request.values()):
            is_waiting = trip.state in (State.WAITING_FOR_VERDICT, State.WAITING_FOR_TURN)
            if is_waiting and trip.sender is Sender.OUR_QUEUE and not trip.stopped:
                trip.stop(HandBack())
