"""Pacing a downloader middleware that fetches pages itself, as those for Selenium do.

Such a request never comes to `Admission.enqueue`, where turns are taken. So once a middleware has
been seen to do that, a request to a delayed host also takes a turn straight after its verdict, and
has it while the other middlewares run. If none of them responds, it gives the turn back unused.
"""

from functools import partial

from scrapy.http import Response

from .._clock import Cancel, Clock
from .events import Listener
from .trips import State, Trip

# A middleware may keep a request until a login returns, which needs the same host's turn. So after
# this long we take it that the page has been asked for, and start the host's delay.
_LONGEST_TURN = 10.0


class OwnFetching:
    """Owns the turns that requests have while middlewares run."""

    def __init__(self, clock: Clock, events: Listener) -> None:
        self._clock = clock
        self._events = events
        self.is_seen = False
        self.early_turns: dict[Trip, Cancel] = {}  # and the timer that ends each

    def took_turn(self, trip: Trip) -> None:
        if trip.turn:
            self.early_turns[trip] = self._clock.call_later(
                _LONGEST_TURN, partial(self._end_turn, trip, is_used=True)
            )

    def not_fetched(self, trip: Trip) -> None:
        """Give back the turn of a request that no middleware has sent."""
        if trip in self.early_turns:
            self._end_turn(trip, is_used=False)

    def make_way_for(self, direct: Trip) -> None:
        """Free the turn for a middleware that gets a request's page with `download_async`."""
        for trip in [one for one in self.early_turns if one.url == direct.url]:
            self._end_turn(trip, is_used=False)

    def left(self, trip: Trip, result: object) -> None:
        """Note how a request has ended that we never sent, and start the delay if it was fetched.

        An error or a retry may come after the site was asked, so it too uses up the turn.
        """
        if isinstance(result, Response) and "cached" in result.flags:
            self.not_fetched(trip)
            return
        if isinstance(result, Response) and not trip.ruling.is_handed_on:
            self._fetched_by_middleware(trip, result)
        if trip in self.early_turns:
            self._end_turn(trip, is_used=True)

    def _fetched_by_middleware(self, trip: Trip, response: Response) -> None:
        host = trip.host
        if trip.state is State.ENTERED:  # that middleware comes before ours
            if host.delay and not trip.exemption:
                self._events.not_paced(trip)
            return
        self.is_seen = True
        now = self._clock.now()
        host.sending(trip, now)
        host.ended(trip, now, is_success=response.status < 400)

    def _end_turn(self, trip: Trip, is_used: bool) -> None:
        self.early_turns.pop(trip)()
        if trip.turn:
            trip.turn.is_used = is_used
        trip.give_back_turn()
