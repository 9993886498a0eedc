"""The trips that are under way: how each begins and ends, and what the close does to them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

from scrapy import Request

from .._clock import Cancel, Clock
from .._core.errors import Closing
from .._pacing.hosts import PAGE, Hosts
from .._rfc.origins import Origin
from .._scrapy.downloader import Slots
from .events import Listener
from .identity import Identity
from .passages import PASSAGES, UNDER_WAY, Passage
from .requests import DONT_OBEY
from .trips import SCHEDULED, Sender, State, Trip

_CLOSING_GRACE = 0.4  # how long a wait may go on at close, if the crawl has no use for its end
_LOOKUP_AT_CLOSE = 5.0  # the same for a lookup, which the last pages and callbacks still need
_STUCK_AT_CLOSE = 5.0  # how long a closing crawl waits for requests that other middlewares keep
# The same for a direct download, which would be lost. It counts only while nothing else moves.
_DIRECT_STUCK_AT_CLOSE = 60.0


class Trips:
    """Owns one crawler's trips, and knows whether it is closing."""

    def __init__(
        self, hosts: Hosts, identity: Identity, slots: Slots, events: Listener, run: str
    ) -> None:
        self._hosts = hosts
        self._clock = hosts.clock
        self._identity = identity
        self._slots = slots
        self._events = events
        self._run = run
        self._arrivals = count()
        self.by_request: dict[Request | Trip, Trip] = {}  # a lookup is its own key
        self._stops: dict[Trip, Cancel] = {}  # the timers that end waits during the close
        self.is_closing = False
        self.is_spider_closed = False
        UNDER_WAY[run] = self.by_request

    def begin(
        self,
        request: Request,
        url: str,
        origin: Origin,
        sender: Sender,
        tokens: tuple[str, ...] = (),
    ) -> Trip:
        host = self._hosts.get(origin.host)
        host.users += 1
        trip = Trip(self._clock, request, url, origin, host)
        trip.sender = sender
        trip.tokens = tokens
        trip.rank = PAGE, -request.priority, next(self._arrivals)
        if request.meta.get(DONT_OBEY):
            trip.exemption = DONT_OBEY
        elif host.options.exempt:
            trip.exemption = "exempt_hosts"
        self.by_request[trip if sender is Sender.LOOKUP else request] = trip
        if self.is_closing:
            self._stop_for_close(trip)
        return trip

    def end(self, trip: Trip, asker: Request | None = None) -> None:
        """Count a trip's verdict, which is now final. Leave its passage with the `asker`."""
        del self.by_request[trip if trip.sender is Sender.LOOKUP else trip.request]
        trip.host.users -= 1
        if self._stops and (cancel := self._stops.pop(trip, None)):
            cancel()
        ruling = trip.ruling
        if asker is not None:
            PASSAGES[asker] = Passage(
                self._run,
                self._clock.utc(),
                trip.url,
                trip.host.options,
                trip.tokens,
                trip.exemption,
                ruling,
            )
        if ruling.outcome:
            self._events.counted(trip, ruling)
            if (decision := ruling.decision) and decision.reason and not decision.override:
                self._events.blocked(trip, decision)

    @contextmanager
    def lookup(
        self, request: Request, origin: Origin, tokens: tuple[str, ...] = (), agent: str = ""
    ) -> Iterator[Trip]:
        """Make a trip for a caller that sends no request, so that it can wait as one would."""
        tokens = tokens or self._identity.tokens(request)
        trip = self.begin(request, request.url, origin, Sender.LOOKUP, tokens)
        trip.agent = agent or self._identity.agent(request)
        try:
            yield trip
        finally:
            self.end(trip)

    def in_middlewares(self) -> Iterator[Trip]:
        trips = self.by_request.values()
        return (trip for trip in trips if trip.state in (State.ENTERED, State.JUDGED))

    def has_sent_page(self) -> bool:
        """Whether a page is on its way that has been let through, and is not counted yet."""
        return any(trip.sent is not None for trip in self.by_request.values())

    def close(self) -> None:
        """End every wait but those of direct downloads, which no later run could send.

        A fetch stops when its last request has gone.
        """
        self.is_closing = True
        for trip in reversed(list(self.by_request.values())):  # schedulers pop the newest first
            self._stop_for_close(trip)

    def spider_closed(self) -> None:
        """End the waits of direct downloads too. Every item is done, so no item needs them."""
        self.is_spider_closed = True
        for trip in self.by_request.values():
            if trip.sender is Sender.DIRECT:
                trip.stop(Closing())

    def closed(self) -> None:
        UNDER_WAY.pop(self._run, None)

    def _stop_for_close(self, trip: Trip) -> None:
        def stop() -> None:
            trip.stop(Closing())
            if trip.state is State.IN_SLOT and trip.host.delay:
                self._slots.take_out(trip.request, Closing())

        if trip.sender in SCHEDULED:
            stop()
        elif self.is_spider_closed:
            self._stops[trip] = self._clock.call_later(_CLOSING_GRACE, stop)
        elif trip.sender is Sender.LOOKUP:
            self._stops[trip] = self._clock.call_later(_LOOKUP_AT_CLOSE, stop)


class StuckTrips:
    """Calls off the requests that other middlewares still keep, or the crawl might never close.

    A middleware may keep a page until a login returns, which a closing crawl never sends.
    """

    def __init__(
        self,
        clock: Clock,
        trips: Trips,
        last_landing: Callable[[], float],
        call_off: Callable[[Trip, Exception], None],
    ) -> None:
        self._clock = clock
        self._trips = trips.by_request
        self._last_landing = last_landing
        self._call_off = call_off
        self._has_handed_back = False
        self._cancel_timer: Cancel | None = None

    def handed_back(self) -> None:
        """Note that a request has gone back unsent, so that others may wait for it in vain."""
        self._has_handed_back = True

    def watch(self, last_moved: float) -> None:
        self._cancel_timer = self._clock.call_later(
            _STUCK_AT_CLOSE, partial(self._look, last_moved)
        )

    def close(self) -> None:
        if self._cancel_timer:
            self._cancel_timer()

    def _look(self, last_moved: float) -> None:
        now = self._clock.now()
        stuck = [
            trip
            for trip in self._trips.values()
            if trip.state in (State.ENTERED, State.JUDGED, State.CALLED_OFF) and trip.deferred
        ]
        last_moved = now if len(stuck) < len(self._trips) else max(last_moved, self._last_landing())
        self.watch(last_moved)
        for trip in stuck:
            if trip.sender is Sender.DIRECT and now < last_moved + _DIRECT_STUCK_AT_CLOSE:
                continue
            if trip.deferred and (trip.host.is_paced() or self._has_handed_back):
                self._call_off(trip, Closing())
                trip.deferred.cancel()
