"""A request's whole way, from its verdict to its response.

Theory of operation
-------------------

Each *origin* has a robots.txt, of which we keep a *copy* for each agent. One *fetch* gets it for
all the requests that need it. Each *host* owns its pace: while it has a Crawl-delay or is backing
off, only the request that has its *turn* may leave. At most CONCURRENT_REQUESTS pages download at
once, and each of those has a *place*. A *trip* is one request's way through the downloader:

    ENTERED              `enter`: the downloader has it, and middlewares before ours run.
    WAITING_FOR_VERDICT  `judge`, in our middleware. It sleeps if its origin has no current copy.
    JUDGED               The other middlewares run. HTTPCACHE may respond, and then nothing waits.
                         If one of them fetches pages itself, `take_early_turn` comes first.
      WAITING_FOR_TURN   `enqueue`, after the last middleware, if its host is paced. It may be
                         first in line and find the delay over, and then goes straight on.
                         Also during `engine.pause()`, and while pages are ahead of their files.
      WAITING_FOR_PLACE  `enqueue`, if CONCURRENT_REQUESTS pages are downloading.
    IN_SLOT              Scrapy's slot keeps the user's own delay and concurrency.
    SENT                 `download`, if a *last look* finds its verdict and turn still valid.
                         If they are not, it goes back to `enqueue`.
    LANDED               Back-off has learnt how it went, and the middlewares see the response.
    or FAILED            The same, if it got no response or an error status.
      WAITING_FOR_BLAME  `enqueue`, before they do, if we need to know whose fault a failure is.
      BLAMED             The middlewares see the failure, and `_leave` corrects their retry.
      WAITING_TO_REDIRECT  `enqueue`, if the response is a redirect with Retry-After.
    ENDED                `_end` has freed all that it had, and its verdict is counted.

Every trip ends there, from any state. Two states lead nowhere else. A request is ORPHANED if its
caller cancels it on the network, and keeps its turn until it has landed. It is CALLED_OFF if we
take it away from a middleware that keeps it. Only this file changes a trip's state, and only
verdicts.py changes its verdict.

A request waits in the downloader, in its own coroutine, and meanwhile does not count against
CONCURRENT_REQUESTS. That works alike for any scheduler and for *direct* downloads, which media
pipelines and middlewares make without one. Our own queue (lanes.py) only keeps the backlog of a
waiting host from following that request into memory.

On a host with a Crawl-delay, its verdict tells the host of the delay. `Host.take_turn` (in
_pacing/hosts.py) then has the request wait until it is first in line and the delay has passed. It
keeps the turn until its response begins, and the next request's delay counts from that moment.

What each promise rests on:

- *No request leaves without a verdict.* The last look checks that the verdict's copy is still
  current, since any wait can outlast it.
- *No site is hit faster than it asked.* The last look checks the turn too. A slot's delay would not
  do: jitter and AutoThrottle lower it, Scrapy forgets idle slots, a redirect or
  meta["download_slot"] takes another slot, it counts from sending and not from arrival, and it is
  one crawler's own. So the host keeps the delay, and the slot only shows it.
- *No allowed URL is lost to a short outage.* A fetch holds its requests while it tries again. A
  page that gets an error while its whole host is down uses up none of its retries. At close, a
  waiting request goes back to the scheduler, and one that cannot is finished first.
- *We fetch what stock Scrapy fetches, in comparable time.* A request on a host that asks for
  nothing waits only for the first fetch, and one stray 503 pauses nothing (_backoff/blame.py).
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from typing import Any
from weakref import WeakSet

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers, Response
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import CancelledError, Deferred
from twisted.python.failure import Failure

from .._clock import Clock
from .._core.errors import (
    ApiError,
    Closing,
    GivenUp,
    HandBack,
    InternalError,
    Interruption,
    PutBack,
    Recalled,
)
from .._core.headers import retry_after_in
from .._pacing.hosts import CANARY_FIRST
from .._pacing.limits import Places
from .._pacing.waits import Waits
from .._scrapy.downloader import Download, Enter
from .._scrapy.engine import Engine
from .._stacks.relays import carries
from . import requests
from .canaries import CANARY, Canaries
from .events import Listener
from .failures import Failures
from .forbidden import Abandoned
from .identity import Identity
from .lanes import QueueControl
from .media import MediaBacklog
from .own_fetching import OwnFetching
from .retries import Retries
from .trips import BEFORE_SENDING, Sender, State, Trip
from .under_way import StuckTrips, Trips
from .verdicts import Verdicts
from .waiting import WaitingTrips

# Is called with a request, and the one that a redirect, a retry or a middleware puts in its place.
OnReplaced = Callable[[Request, Request], None]


class Admission:
    """The steps of one crawler's trips."""

    def __init__(
        self,
        *,
        clock: Clock,
        engine: Engine,
        identity: Identity,
        trips: Trips,
        verdicts: Verdicts,
        waiting: WaitingTrips,
        places: Places,
        media: MediaBacklog,
        queue_control: QueueControl,
        waits: Waits,
        canaries: Canaries,
        failures: Failures,
        retries: Retries,
        own_fetching: OwnFetching,
        stuck: StuckTrips,
        on_replaced: OnReplaced | None,
        events: Listener,
    ) -> None:
        """`places` are those among the CONCURRENT_REQUESTS pages that may download."""
        self._clock = clock
        self._engine = engine
        self._identity = identity
        self._trips = trips
        self._by_request = trips.by_request
        self._verdicts = verdicts
        self._waiting = waiting
        self._places = places
        self._media = media
        self._queue_control = queue_control
        self._waits = waits
        self._canaries = canaries
        self._failures = failures
        self._retries = retries
        self._on_replaced = on_replaced
        self._events = events
        self._own_fetching = own_fetching
        self._stuck = stuck
        self._cancelled_in_slot: WeakSet[Request] = WeakSet()

    # 1. Entering the downloader

    def enter(self, to_middlewares: Enter, request: Request) -> Deferred[Response | Request]:
        engine = self._engine
        if request is engine.just_popped:
            sender = Sender.OUR_QUEUE
            engine.just_popped = None
        elif request is engine.just_scheduled:
            sender = Sender.SCHEDULER
        else:
            sender = Sender.DIRECT
        engine.just_scheduled = None
        if (origin := requests.site_of(request)) is None:
            return to_middlewares(request)
        given = request
        if request in self._by_request:  # the same object again, which needs a trip of its own
            request = request.copy()
        trip = self._trips.begin(request, request.url, origin, sender)
        if not requests.MARKS.isdisjoint(request.meta):
            self._verdicts.take_over(trip, *requests.read_marks(trip, engine.is_offsite))
        if sender is Sender.OUR_QUEUE:
            self._queue_control.entered(trip)
        elif sender is Sender.DIRECT and CANARY in request.meta and self._canaries.claims(trip):
            trip.is_canary = True
            trip.line_up_as(CANARY_FIRST)
        elif sender is Sender.DIRECT:
            self._own_fetching.make_way_for(trip)
            if outer := requests.outer_of(trip, self._by_request.values()):
                self._nest(trip, outer)
        trip.deferred = to_middlewares(request)
        return trip.deferred.addBoth(self._leave, trip, given)

    def _nest(self, trip: Trip, outer: Trip) -> None:
        """Let a download that a middleware makes for `outer` be counted and queued in its place."""
        trip.outer = outer
        trip.sender = outer.sender
        self._verdicts.take_over(trip, outer.ruling.outcome, outer.ruling.override)
        self._verdicts.hand_on(outer)
        self._waiting.enter(outer)
        if trip.sender is Sender.OUR_QUEUE:
            self._queue_control.entered(trip)
            self._queue_control.moved_on(outer)

    # 2. The verdict

    async def judge(self, trip: Trip, tokens: tuple[str, ...] = ()) -> Request | None:
        """Give a request its verdict. Return it for the scheduler, or raise for its errback.

        Our middleware gives the `tokens`, since those before it may have changed the request.
        """
        if tokens:
            trip.tokens = tokens
            if trip.url != trip.request.url and not carries(trip.request, trip.url):
                trip.url = trip.request.url
        trip.state = State.WAITING_FOR_VERDICT
        try:
            await self._verdicts.judge(trip, again=False)
        except Exception as error:
            return self._turn_back(trip, error)
        trip.state = State.JUDGED
        if trip in self._queue_control.watched:
            self._queue_control.judged(trip)
        return None

    def identify(self, trip: Trip) -> None:
        """Find the agent of a request that has not passed our middleware."""
        trip.tokens = self._identity.tokens(trip.request)

    def _is_verdict_current(self, trip: Trip, now: float) -> bool:
        ruling = trip.ruling
        if ruling.not_after and self._clock.utc() >= ruling.not_after:
            return False
        return now < ruling.until or ruling.grace == trip.host.sent

    # 3. The host's turn, a place among the downloads, and the slot

    async def take_early_turn(self, trip: Trip) -> Request | None:
        """Wait for a turn before the other middlewares run (own_fetching.py). End as `judge`."""
        is_offline_replay = trip.ruling.until == -inf
        if not trip.host.delay or is_offline_replay:
            return None
        try:
            await self._wait_until_clear(trip)
        except Exception as error:
            return self._turn_back(trip, error)
        self._places.leave(trip)
        trip.state = State.JUDGED
        self._own_fetching.took_turn(trip)
        return None

    async def enqueue(self, to_slot: Download, request: Request) -> Response | Request:
        """Wait until a request may leave, and pass it to its slot.

        The turn is taken here, after the last middleware, since a middleware that responds or
        replaces the request would leave us no chance to give the turn back.
        """
        if (trip := self._by_request.get(request)) is None:
            return await to_slot(request)
        if trip.was_handed_back:
            requests.filter_again(request)
        if trip.turn:
            self._own_fetching.not_fetched(trip)
        if trip.ruling.is_tentative:  # only now has the request its route and its login
            self._verdicts.doubt(trip)
        slots = self._engine.slots
        while True:
            try:
                self._identity.note_header(request)
                if not trip.tokens:
                    self.identify(trip)
                await self._wait_until_clear(trip)
                if slots.raised:
                    slots.leave_inherited(request, trip.origin.hostname)
            except Exception as error:
                self._engine.uncount(request)
                return self._turn_back(trip, error)
            try:
                try:
                    response = await to_slot(request)
                finally:
                    if trip.state is State.WAITING_FOR_BLAME:
                        await self._wait_for_blame(trip)
                if trip.state is State.LANDED and 300 <= response.status < 400:
                    await self._wait_to_redirect(trip, response)
                return response
            except Recalled:
                self._give_up_turn_and_place(trip)
            except (Closing, HandBack) as error:
                if trip.state in BEFORE_SENDING:
                    self._engine.uncount(request)
                return self._turn_back(trip, error)
            finally:
                if trip.host.delay:  # AutoThrottle has just set the slot's delay
                    slots.show_delay(trip.origin.hostname, trip.host.delay)

    async def _wait_until_clear(self, trip: Trip) -> None:
        host = trip.host
        was_paused = self._engine.state.paused
        while True:
            if not self._is_verdict_current(trip, self._clock.now()):
                trip.state = State.WAITING_FOR_VERDICT
                await self._verdicts.judge(trip, again=True)
                self._queue_control.judged(trip)
            may_have_waited = self._waits.is_away and not trip.is_canary
            if may_have_waited:  # it stays out of the room, so the scheduler keeps the backlog
                trip.state = State.WAITING_FOR_PLACE
                await self._waits.hold_while_away(trip, is_first_try=False)
            if host.must_take_turn(trip):
                may_have_waited = True
                trip.state = State.WAITING_FOR_TURN
                await host.take_turn(trip, partial(self._waiting.before_sleep, trip))
            if self._waiting.inside:
                self._waiting.leave(trip)
            # As in Scrapy, a direct download counts against the limit but does not wait for it.
            while not self._places.take(trip, waits=trip.sender is not Sender.DIRECT):
                may_have_waited = True
                trip.state = State.WAITING_FOR_PLACE
                await trip.sleep()
            if may_have_waited and self._waiting.is_stopped_by_pause(trip, was_paused):
                self._step_aside(trip)
                await self._waiting.pause.wait_out(trip)
            elif self._media.by_host and self._media.keeps_back(trip):
                self._step_aside(trip)
                await self._media.wait(trip)
            elif not may_have_waited or self._is_verdict_current(trip, self._clock.now()):
                trip.state = State.IN_SLOT
                if trip in self._queue_control.watched:
                    self._queue_control.moved_on(trip)
                return
            else:
                self._give_up_turn_and_place(trip)

    def _step_aside(self, trip: Trip) -> None:
        """Let others go first, for a time that nobody knows."""
        self._give_up_turn_and_place(trip)
        trip.state = State.WAITING_FOR_TURN
        self._verdicts.end_grace(trip)
        self._waiting.before_sleep(trip, 0)

    async def _wait_for_blame(self, trip: Trip) -> None:
        try:
            await self._failures.settle(trip, partial(self._waiting.enter_with_response, trip))
        finally:
            self._waiting.leave(trip)
        trip.state = State.BLAMED

    async def _wait_to_redirect(self, trip: Trip, response: Response) -> None:
        if not (seconds := self._failures.wait_before_redirect(trip, response)):
            return
        trip.state = State.WAITING_TO_REDIRECT
        self._waiting.enter_with_response(trip)
        try:
            await trip.sleep_until(self._clock.now() + seconds)
        except Closing:
            # A POST cannot go back to the scheduler, so the scheduler gets its redirect instead.
            if self._retries.may_hand_back(trip):
                raise

    def _give_up_turn_and_place(self, trip: Trip) -> None:
        self._places.leave(trip)
        trip.give_back_turn()

    # 4. The network

    async def download(self, send: Download, request: Request) -> Response:
        if (trip := self._by_request.get(request)) is None:
            if request in self._cancelled_in_slot:
                raise IgnoreRequest("Not sent: the download was cancelled")
            return await send(request)
        now = self._clock.now()
        if not (self._is_verdict_current(trip, now) and trip.host.may_send(trip)):
            raise Recalled
        if (shared_queue := self._queue_control.shared) is not None:
            shared_queue.before_sending(trip)
        trip.state = State.SENT
        trip.host.sending(trip, now)
        if trip.is_canary:
            self._events.canary_sent(trip)
        try:
            response = await send(request)
        except BaseException as error:
            self._land(trip, error)
            raise
        self._land(trip, response)
        return response

    def headers_received(self, headers: Headers, request: Request, **_: object) -> None:
        """Receive Scrapy's signal. With `**_`, its dispatcher need not sort out the arguments."""
        trip = self._by_request.get(request)
        if trip is None or trip.state not in (State.SENT, State.ORPHANED):
            return
        if trip.turn or b"Retry-After" in headers:
            trip.host.response_began(trip, retry_after_in(headers, self._clock.utc()))

    def _land(self, trip: Trip, result: Response | BaseException) -> None:
        is_orphaned = trip.state is State.ORPHANED
        has_failed = not isinstance(result, Response) or result.status > 401
        trip.state = State.FAILED if has_failed else State.LANDED
        now = self._clock.now()
        try:
            if self._failures.landed(trip, now, result):
                trip.state = State.WAITING_FOR_BLAME
            if trip.host.pace.backoff and trip.host.is_paced():
                self._recall_from_slot(trip)
            self._engine.handlers.close_idle()
        except Exception as error:
            raise self._report_fault(trip, error) from error
        finally:
            self._places.leave(trip)
            if is_orphaned:
                self._end(trip)

    def _recall_from_slot(self, landed: Trip) -> None:
        """Take a host's requests out of their slot, where each would use up a DOWNLOAD_DELAY."""
        for trip in list(self._places.occupants):
            assert isinstance(trip, Trip)
            if trip.host is landed.host and trip.state is State.IN_SLOT and not trip.turn:
                self._engine.slots.take_out(trip.request, Recalled())

    async def judge_response(
        self, trip: Trip, check: Callable[[], Awaitable[None]]
    ) -> Request | None:
        """Run a check of a response, which may wait. Return or raise as `judge` does."""
        try:
            await check()
        except Exception as error:
            return self._turn_back(trip, error)
        return None

    # 5. Leaving the downloader

    def _leave(self, result: Any, trip: Trip, given: Request) -> Any:
        trip.deferred = None
        if trip.state is State.SENT:
            trip.state = State.ORPHANED
            return result
        if trip.state is State.IN_SLOT:
            self._cancelled_in_slot.add(trip.request)
        elif trip.state is State.BLAMED:
            result = self._retries.correct(trip, result)
        elif trip.state is State.CALLED_OFF and isinstance(result, Failure):
            assert trip.stopped
            try:
                result = self._turn_back(trip, trip.stopped)
            except Exception:
                result = Failure()  # type: ignore[no-untyped-call]
        if trip.sent is None:
            requests.filter_again(trip.request, result)
            self._own_fetching.left(trip, result)
        if isinstance(result, Request):
            if requests.mark_if_relayed(trip, result, self._identity):
                self._verdicts.hand_on(trip)
            self._end(trip)
            if self._on_replaced:
                self._on_replaced(trip.request, result)
        elif isinstance(result, Response):
            given = result.request or given  # which the engine makes the response's request
            self._end(trip, given)
            if result.url != trip.url:
                return self._judge_final_url(trip, result, given)
        else:
            self._end(trip, given)
        return result

    def _judge_final_url(self, ended: Trip, response: Response, given: Request) -> Any:
        """Judge the URL that a browser or an API was redirected to, which no middleware saw."""
        if (origin := requests.final_origin(ended, response)) is None:
            return response
        request = ended.request
        sender = Sender.SCHEDULER if self._retries.may_hand_back(ended) else Sender.DIRECT
        trip = self._trips.begin(request, response.url, origin, sender, ended.tokens)
        trip.sent = ended.sent
        # If report mode would have dropped the first URL, that verdict stays as the evidence, and
        # what the response says must not be counted against it twice.
        is_reported = ended.ruling.outcome == "would_forbid"
        if not is_reported:
            self._verdicts.carry_over(ended, trip)
        self._engine.keep_active(request)  # or the crawl would look idle while it waits

        def end(result: Any) -> Any:
            self._engine.release(request)
            self._end(trip, None if is_reported else given)
            return response if result is None else result

        # Not in a `finally`, since a coroutine that is cancelled before its first step runs none.
        return deferred_from_coro(self.judge(trip)).addBoth(end)

    def _end(self, trip: Trip, asker: Request | None = None) -> None:
        has_left_nothing = trip.state is State.LANDED and not trip.turn
        trip.state = State.ENDED
        self._trips.end(trip, asker)
        if self._failures.doubts or not has_left_nothing:
            self._failures.trip_ended(trip)
        if not has_left_nothing:
            self._waiting.leave(trip)
            self._give_up_turn_and_place(trip)
            self._queue_control.moved_on(trip)

    def _turn_back(self, trip: Trip, error: Exception) -> Request:
        """Return a request that the scheduler is to have back, or raise what its errback gets."""
        if trip.state in BEFORE_SENDING:
            trip.state = State.JUDGED  # it waits for us no longer, but the middlewares may keep it
            self._queue_control.judged(trip)
        if isinstance(error, ApiError) and error.__cause__ and trip.sender is not Sender.LOOKUP:
            raise error.__cause__.with_traceback(None) from None
        if isinstance(error, GivenUp) and not trip.is_canary:
            self._verdicts.forbid_for_backoff(trip)
        self._verdicts.withdraw(trip)
        if isinstance(error, (Closing, HandBack)):
            return self._hand_back(trip, error)
        if isinstance(error, (Interruption, IgnoreRequest, CancelledError)):
            raise error
        raise self._report_fault(trip, error) from error

    def _hand_back(self, trip: Trip, error: Closing | HandBack) -> Request:
        """Return a request for the scheduler, or raise `Abandoned` if that cannot take it."""
        if trip.outer:  # `_leave` hands the outer request back, when our error reaches it
            call_off(trip.outer, error)
            raise Abandoned from None
        if not self._retries.may_hand_back(trip):
            if not trip.is_canary:
                self._events.abandoned(trip)
            raise Abandoned from None
        if isinstance(error, Closing):
            self._stuck.handed_back()
        elif isinstance(error, PutBack):
            requests.mark_put_back(trip.request, error.priority)
        return requests.mark_handed_back(trip.request)

    def _report_fault(self, trip: Trip, error: Exception) -> InternalError:
        self._events.crashed(trip.url, error)
        return InternalError("an error in scrapy_robots_rfc: see the log")

    # Closing the crawl

    def close(self) -> None:
        if not self._trips.is_closing:
            self._failures.close()
            self._trips.close()
            self._stuck.watch(self._clock.now())

    def closed(self) -> None:
        # An orphan may land after the crawl has been summed up, and gives its turn back then.
        for trip in [one for one in self._by_request.values() if one.state is State.ORPHANED]:
            trip.state = State.ENDED
            self._trips.end(trip)
        self._trips.closed()
        self._queue_control.close()
        self._waits.close()
        self._stuck.close()


def call_off(trip: Trip, error: Exception) -> None:
    """Have a request that a middleware keeps end with our error, in place of any other."""
    trip.stop(error)
    trip.state = State.CALLED_OFF
