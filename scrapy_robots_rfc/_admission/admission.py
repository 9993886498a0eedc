"""A request's whole way, from its verdict to its response.

Theory of operation
-------------------

Each *origin* has a robots.txt, of which we keep a *copy* for each agent. One *fetch* gets it for
all the requests that need it. Each *host* owns its pace: while it has a Crawl-delay or is backing
off, only the request that has its *turn* may leave. At most CONCURRENT_REQUESTS pages download at
once, and each of those has a *place*. A *trip* is one request's way through the downloader:

    ENTERED              `enter`: the downloader has it, and middlewares before ours run.
      WAITING_FOR_COPY   `judge`, in our middleware, if its origin has no current copy.
    JUDGED               The other middlewares run. HTTPCACHE may answer, and then nothing waits.
                         If one of them fetches pages itself, `take_early_turn` comes first.
      WAITING_FOR_TURN   `enqueue`, after the last middleware, if its host is paced. It may be
                         first in line and find the delay over, and then goes straight on.
                         Also during `engine.pause()`, and while pages are ahead of their files.
      WAITING_FOR_PLACE  `enqueue`, if CONCURRENT_REQUESTS pages are downloading.
    IN_SLOT              Scrapy's slot keeps the user's own delay and concurrency.
    SENT                 `download`, if a *last look* finds that its verdict and turn still hold.
                         If they do not, it goes back to `enqueue`.
    LANDED               Back-off has learnt how it went, and the middlewares see the response.
      WAITING_FOR_BLAME  `enqueue`, before they do, if it failed and we need to know why.
      WAITING_TO_REDIRECT  `enqueue`, if the response is a redirect with Retry-After.
    ENDED                `_end` has freed all that it held. Every trip ends there, from any state.

A request waits in the downloader, in its own coroutine, and meanwhile does not count against
CONCURRENT_REQUESTS. That works alike for any scheduler and for *direct* downloads, which media
pipelines and middlewares make without one. Our own queue (lanes.py) only keeps the backlog of a
waiting host from following that request into memory.

On a host with a Crawl-delay, `_judge` tells the host of the delay. `Host.take_turn` (in
_pacing/hosts.py) then holds the request until it is first in line and the delay has passed. It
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

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers, Response
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import CancelledError, Deferred
from twisted.python.failure import Failure

from .._core.copies import Address
from .._core.decision import Decision, decide
from .._core.errors import (
    ApiError,
    Closing,
    GivenUp,
    HandBack,
    InternalError,
    Interruption,
    Recalled,
)
from .._core.headers import retry_after_in
from .._crawl.forbidden import Abandoned, RobotsForbidden, request_forbidden
from .._fetch.downloads import give_way_to
from .._fetch.files import Files, RobotsFiles
from .._pacing.hosts import CANARY_FIRST, PAGE, REFRESHED_PAGE, Hosts
from .._pacing.limits import WAITING_ROOM, Places, WaitingRoom, room_for
from .._pacing.waits import Waits
from .._rfc.origins import Origin
from .._scrapy.downloader import Download, Enter
from .._scrapy.engine import Engine
from .._scrapy.scheduler import SchedulerWatch
from . import requests
from .canaries import CANARY, Canaries
from .engine_pause import EnginePause
from .failures import Failures
from .identity import Identity
from .lanes import QueueControl
from .media import MediaBacklog
from .own_fetching import OwnFetching
from .passages import PASSAGES, UNDER_WAY, Passage
from .retries import Retries
from .trips import Listener, RobotsCopy, Sender, State, Trip

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

# A further reason to drop or delay a request, asked after the rules. It returns the decision that
# it was given, or a stricter one. Only a crawl runs these, and `scrapy robots check` does not.
Check = Callable[[Trip, Decision, RobotsCopy], Awaitable[Decision]]
# Something that a download stack needs done around each page's download.
Wrapper = Callable[[Trip, Download, Request], Awaitable[Response]]

_WORTH_HANDING_BACK = 1.0  # the shortest wait for which a request goes back to our queue
_CLOSING_GRACE = 0.4  # how long a wait may go on at close, if the crawl has no use for its end
_LOOKUP_AT_CLOSE = 5.0  # the same for a lookup, which the last pages and callbacks still need
_STUCK_AT_CLOSE = 5.0  # how long a closing crawl waits for requests that other middlewares hold
# The same for a direct download, which would be lost. It counts only while nothing else moves.
_DIRECT_STUCK_AT_CLOSE = 60.0


class Admission:
    """The steps of one crawler's trips."""

    def __init__(
        self,
        crawler: Crawler,
        engine: Engine,
        hosts: Hosts,
        robots: RobotsFiles,
        identity: Identity,
        trips: dict[Request | Trip, Trip],
        queue_control: QueueControl,
        canaries: Canaries,
        waits: Waits,
        events: Listener,
        run: str,
    ) -> None:
        self._run = run
        self._signals = crawler.signals
        self._engine = engine
        self._hosts = hosts
        self._clock = hosts.clock
        self._robots = robots
        self._identity = identity
        self._events = events
        self._retries = Retries(crawler)
        self._canaries = canaries
        self._waits = waits
        self._failures = Failures(
            hosts, waits, canaries, self._retries, queue_control.backlog, events
        )
        self._arrivals = count()
        self._has_handed_back_at_close = False
        self._cancelled_in_slot: WeakSet[Request] = WeakSet()
        self.trips = trips  # by request; a lookup is its own key
        UNDER_WAY[run] = self.trips
        self.room = WaitingRoom()
        self._scheduler = SchedulerWatch(crawler)
        self.places = Places()  # among the CONCURRENT_REQUESTS pages that may download
        self.media = MediaBacklog(engine, self.places, robots.fetches)
        self.queue_control = queue_control
        self.own_fetching = OwnFetching(self._clock, events)
        self._engine_pause = EnginePause(engine, self._clock)
        self.last_landing = -inf
        self.is_closing = False
        self.is_spider_closed = False
        self.checks: list[Check] = []
        self._wrapper: Wrapper | None = None
        # A shared queue sets this, to record what is about to leave. It may raise `HandBack`.
        self.before_sending: Callable[[Trip], None] | None = None

    @property
    def is_paused(self) -> bool:
        return bool(self._engine.state.paused)

    # 1. Entering the downloader

    def enter(self, to_middlewares: Enter, request: Request) -> Deferred[Response | Request]:
        engine = self._engine
        if request is engine.just_popped:
            sender, engine.just_popped = Sender.OUR_QUEUE, None
        elif request is engine.just_scheduled:
            sender = Sender.SCHEDULER
        else:
            sender = Sender.DIRECT
        engine.just_scheduled = None
        if (origin := requests.site_of(request)) is None:
            return to_middlewares(request)
        given = request
        if request in self.trips:  # the same object again, which needs a trip of its own
            request = request.copy()
        trip = self._begin(request, request.url, origin, sender)
        if not requests.MARKS.isdisjoint(request.meta):
            requests.read_marks(trip)
        if sender is Sender.OUR_QUEUE:
            self.queue_control.entered(trip)
        elif sender is Sender.DIRECT and CANARY in request.meta and self._canaries.claims(trip):
            trip.is_canary = True
            trip.rank = CANARY_FIRST, *trip.rank[1:]
        elif sender is Sender.DIRECT:
            self.own_fetching.make_way_for(trip)
            if outer := requests.outer_of(trip, self.trips.values()):
                self._nest(trip, outer)
        trip.deferred = to_middlewares(request)
        return trip.deferred.addBoth(self._leave, trip, given)

    def _nest(self, trip: Trip, outer: Trip) -> None:
        """Let a download that a middleware makes for `outer` be counted and queued in its place."""
        trip.outer, trip.sender, outer.has_nested = outer, outer.sender, True
        trip.outcome, trip.override, trip.is_counted = outer.outcome, outer.override, True
        outer.outcome = outer.override = None
        self.room.enter(outer, self._room_for(outer))
        if trip.sender is Sender.OUR_QUEUE:
            self.queue_control.entered(trip)
            self.queue_control.moved_on(outer)

    @contextmanager
    def lookup(self, request: Request, origin: Origin) -> Iterator[Trip]:
        """Make a trip for a caller that sends no request, so that it can wait as one would."""
        tokens = self._identity.tokens(request)
        trip = self._begin(request, request.url, origin, Sender.LOOKUP)
        trip.tokens = tokens
        trip.agent = self._identity.agent(request)
        try:
            yield trip
        finally:
            self._end(trip)

    def _begin(self, request: Request, url: str, origin: Origin, sender: Sender) -> Trip:
        host = self._hosts.get(origin.host)
        host.users += 1
        trip = Trip(self._clock, request, url, origin, host)
        trip.sender, trip.rank = sender, (PAGE, -request.priority, next(self._arrivals))
        if request.meta.get(requests.DONT_OBEY):
            trip.exemption = requests.DONT_OBEY
        elif host.options.exempt:
            trip.exemption = "exempt_hosts"
        self.trips[trip if sender is Sender.LOOKUP else request] = trip
        if self.is_closing:
            self._stop_for_close(trip)
        return trip

    # 2. The verdict

    async def judge(self, trip: Trip) -> Request | None:
        """Give a request its verdict. Return it for the scheduler, or raise for its errback."""
        try:
            await self._judge(trip, again=False)
        except Exception as error:
            return self._turn_back(trip, error)
        return None

    async def _judge(self, trip: Trip, again: bool) -> None:
        """Get the origin's copy, decide, and record the verdict.

        `again` says that an earlier verdict has expired. The request is then past HTTPCACHE and
        bound for the site, so a copy that is good only for an offline replay will not do.
        """
        if trip.exemption:
            trip.state = State.JUDGED
            if trip.outcome != "exempt":
                trip.outcome = "exempt"
                self._events.exempted(trip)
            return
        robots, host, trip.sent_before_copy = self._robots, trip.host, None
        if not trip.agent:
            request, identity = trip.request, self._identity
            trip.agent = identity.agent(request) if request.headers else identity.usual_agent
        if (copy := robots.cache.current(trip.origin, trip.agent, again)) is None:
            if again and trip.origin.name not in robots.fetches:
                trip.rank = REFRESHED_PAGE, *trip.rank[1:]
            trip.sent_before_copy = 0
            copy = await self.wait_for(robots, trip, again)
        if copy.prepared_for != trip.tokens:
            await robots.prepare(trip.origin, copy, trip.tokens)
        decision = decide(host.options, copy.file, trip.tokens, trip.url)
        if decision.policy and (decision.delay or host.delay):
            host.learn_delay(f"{trip.origin.name} {trip.agent}", copy.digest, decision.delay)
        for check in self.checks:
            decision = await check(trip, decision, copy)
            newer = robots.cache.current(trip.origin, trip.agent)
            if newer and newer.digest != copy.digest:
                await self._judge(trip, again)  # the file changed while the check waited
                return
        has_waited, trip.state = trip.state is State.WAITING_FOR_COPY, State.JUDGED
        if has_waited:
            self.queue_control.got_copy(trip)
        if copy.replayed:
            trip.verdict_until, trip.sent_before_copy = -inf, None
        else:
            trip.verdict_until = copy.until if host.options.enforces else inf
        trip.robots = copy.file, copy.provenance
        self.record(trip, decision, copy)

    async def wait_for(
        self, files: Files[Any], trip: Trip, live: bool, address: Address | None = None
    ) -> Any:
        """Wait for the copy of a file that a verdict needs. Raise `GivenUp` for a dropped host."""
        trip.state = State.WAITING_FOR_COPY
        self._before_waiting(trip, 0)
        was_paused = self.is_paused
        if trip.sender is Sender.DIRECT:
            give_way_to(trip)
        copy = await files.wait_for(trip, live, address)
        if self._is_stopped_by_pause(trip, was_paused):
            trip.sent_before_copy = None  # after a wait of any length, an expired copy will not do
            await self._engine_pause.wait_out(trip)
        if trip.sent_before_copy is not None:
            trip.sent_before_copy = trip.host.sent
        return copy

    def record(self, trip: Trip, decision: Decision, copy: RobotsCopy | None) -> None:
        """Count a decision in place of any earlier one. Raise `RobotsForbidden` if it drops."""
        again, trip.decision = trip.outcome == decision.outcome, decision
        if trip.is_counted:
            trip.is_counted = False
            if again:
                return
        if trip.outcome:
            self._events.withdrawn(trip)
        trip.outcome, trip.override = decision.outcome, decision.override
        self._events.judged(trip, decision, copy, again)
        if decision.reason and not (decision.override or again):
            self._events.blocked(trip, decision, copy)
        if decision.outcome == "forbidden":
            verdict, reason = decision.verdict(), decision.reason or ""
            error = RobotsForbidden(
                reason, decision.agent, verdict.rule, verdict.line, decision.rule_of
            )
            outage = copy.outage if copy and reason == "unreachable" else None
            error.__cause__ = outage.error if outage else None
            self._signals.send_catch_log(request_forbidden, request=trip.request, error=error)
            if outage and outage.is_permanent:  # the API's own middlewares act on its error
                raise ApiError from outage.error
            raise error from error.__cause__

    def _verdict_holds(self, trip: Trip, now: float) -> bool:
        if trip.not_after and self._clock.utc() >= trip.not_after:
            return False
        return now < trip.verdict_until or trip.sent_before_copy == trip.host.sent

    # 3. The host's turn, a place among the downloads, and the slot

    async def take_early_turn(self, trip: Trip) -> Request | None:
        """Wait for a turn before the other middlewares run (own_fetching.py). End as `judge`."""
        is_offline_replay = trip.verdict_until == -inf
        if not trip.host.delay or is_offline_replay:
            return None
        try:
            await self._wait_until_clear(trip)
        except Exception as error:
            return self._turn_back(trip, error)
        self.places.leave(trip, self._engine.concurrency)
        trip.state = State.JUDGED
        self.own_fetching.took_turn(trip)
        return None

    async def enqueue(self, to_slot: Download, request: Request) -> Response | Request:
        """Wait until a request may leave, and pass it to its slot.

        The turn is taken here, after the last middleware, since a middleware that answers or
        replaces the request would leave us no chance to give the turn back.
        """
        if (trip := self.trips.get(request)) is None:
            return await to_slot(request)
        if trip.turn:
            self.own_fetching.not_fetched(trip)
        # Only now has the request its route and its login, which may open robots.txt to us.
        basis = trip.robots[1] if trip.robots else None
        if (
            basis
            and (basis.is_denial or basis.is_made_up)
            and self._robots.is_in_doubt(trip, basis)
        ):
            trip.verdict_until = -inf
            trip.sent_before_copy = None
        slots = self._engine.slots
        while True:
            try:
                self._identity.note_header(request)
                trip.tokens = trip.tokens or self._identity.tokens(request)
                await self._wait_until_clear(trip)
                slots.leave_inherited(request, trip.origin.host)
            except Exception as error:
                self._engine.uncount(request)
                return self._turn_back(trip, error)
            try:
                try:
                    response = await to_slot(request)
                finally:
                    if trip in self._failures.unsettled:
                        await self._wait_for_blame(trip)
                if trip.redirect_after:
                    await self._wait_to_redirect(trip)
                return response
            except Recalled:
                self._give_up_turn_and_place(trip)
            except (Closing, HandBack) as error:
                if trip.sent is None:
                    self._engine.uncount(request)
                return self._turn_back(trip, error)
            finally:
                if trip.host.delay:  # AutoThrottle has just set the slot's delay
                    slots.show_delay(trip.origin.host, trip.host.delay)

    async def _wait_until_clear(self, trip: Trip) -> None:
        host = trip.host
        was_paused = self._engine.state.paused
        while True:
            if not self._verdict_holds(trip, self._clock.now()):
                await self._judge(trip, again=True)
            may_have_waited = self._waits.is_away and not trip.is_canary
            if may_have_waited:  # it stays out of the room, so the scheduler keeps the backlog
                trip.state = State.WAITING_FOR_PLACE
                await self._waits.hold_while_away(trip, is_first_try=False)
            if host.must_take_turn(trip):
                may_have_waited = True
                trip.state = State.WAITING_FOR_TURN
                await host.take_turn(trip, partial(self._before_waiting, trip))
            if self.room.inside:
                self.room.leave(trip)
                self.media.discard(trip)
            # As in Scrapy, a direct download counts against the limit but does not wait for it.
            limit = 0 if trip.sender is Sender.DIRECT else self._engine.concurrency
            while not self.places.take(trip, limit):
                trip.state, may_have_waited = State.WAITING_FOR_PLACE, True
                await trip.sleep()
            if may_have_waited and self._is_stopped_by_pause(trip, was_paused):
                self._step_aside(trip)
                await self._engine_pause.wait_out(trip)
            elif self.media.by_host and self.media.holds_back(trip):
                self._step_aside(trip)
                await self.media.wait(trip)
            elif not may_have_waited or self._verdict_holds(trip, self._clock.now()):
                trip.state = State.IN_SLOT
                if trip in self.queue_control.watched:
                    self.queue_control.moved_on(trip)
                return
            else:
                self._give_up_turn_and_place(trip)

    def _is_stopped_by_pause(self, trip: Trip, was_paused: bool) -> bool:
        """Whether `engine.pause()` came while a request from the scheduler waited for us.

        If the pause came before that wait, the request goes on as in Scrapy. A middleware may have
        paused the engine until this very request is answered.
        """
        is_scheduled = trip.sender in (Sender.OUR_QUEUE, Sender.SCHEDULER)
        return is_scheduled and self.is_paused and not was_paused

    def _step_aside(self, trip: Trip) -> None:
        """Let others go first, for a time that nobody knows."""
        self._give_up_turn_and_place(trip)
        trip.state = State.WAITING_FOR_TURN
        trip.sent_before_copy = None
        self._before_waiting(trip, 0)

    def _before_waiting(self, trip: Trip, seconds: float) -> None:
        """Let the engine start another request while this one waits, or raise `HandBack`.

        This comes before each sleep for a copy or a turn, so it may come several times in one trip.
        """
        if trip.sender is Sender.OUR_QUEUE:
            is_long = _WORTH_HANDING_BACK < seconds < inf
            if is_long and self.room.is_full and not trip.was_handed_back:
                self.queue_control.rest(trip.host.name, seconds)
                raise HandBack
            self.queue_control.waits(trip)
        elif trip.sender is Sender.DIRECT:
            self.media.add(trip)
        if trip.sender is not Sender.LOOKUP and trip not in self.room.inside:
            self.room.enter(trip, self._room_for(trip))
            self._engine.wake()

    def _room_for(self, trip: Trip) -> float:
        """Return how many requests may already wait, if this one is to be replaced while it does.

        Our queue gives out only about one request for each waiting host. Another scheduler would
        go on until its whole backlog waits in memory.
        """
        if trip.sender is not Sender.SCHEDULER:
            return inf
        return room_for(self._engine.concurrency, self._scheduler.outlives_a_kill(trip.request))

    async def _wait_for_blame(self, trip: Trip) -> None:
        def before_waiting() -> None:
            if trip.state is not State.WAITING_FOR_BLAME:
                trip.state = State.WAITING_FOR_BLAME
                self.room.enter(trip, min(self._room_for(trip), WAITING_ROOM))
                self._engine.wake()

        try:
            await self._failures.settle(trip, before_waiting)
        finally:
            self.room.leave(trip)
        trip.state = State.LANDED

    async def _wait_to_redirect(self, trip: Trip) -> None:
        trip.state = State.WAITING_TO_REDIRECT
        self.room.enter(trip, min(self._room_for(trip), WAITING_ROOM))
        self._engine.wake()
        try:
            await trip.sleep_until(self._clock.now() + trip.redirect_after)
        except Closing:
            # A POST cannot go back to the scheduler, so the scheduler gets its redirect instead.
            if trip.can_go_back:
                raise

    def _give_up_turn_and_place(self, trip: Trip) -> None:
        self.places.leave(trip, self._engine.concurrency)
        if trip.turn:
            trip.host.give_back(trip.turn)
            trip.turn = None

    # 4. The network

    def wrap_downloads(self, outer: Wrapper) -> None:
        if inner := self._wrapper:
            self._wrapper = lambda trip, send, page: outer(trip, partial(inner, trip, send), page)
        else:
            self._wrapper = outer

    async def download(self, send: Download, request: Request) -> Response:
        if (trip := self.trips.get(request)) is None:
            if request in self._cancelled_in_slot:
                raise IgnoreRequest("Not sent: the download was cancelled")
            return await send(request)
        now = self._clock.now()
        if not (self._verdict_holds(trip, now) and trip.host.may_send(trip)):
            raise Recalled
        if self.before_sending:
            self.before_sending(trip)
        trip.state = State.SENT
        trip.host.sending(trip, now)
        if trip.is_canary:
            self._events.canary_sent(trip)
        try:
            if self._wrapper:
                response = await self._wrapper(trip, send, request)
            else:
                response = await send(request)
        except BaseException as error:
            self._land(trip, error)
            raise
        self._land(trip, response)
        return response

    def headers_received(self, headers: Headers, request: Request, **_: object) -> None:
        """Receive Scrapy's signal. With `**_`, its dispatcher need not sort out the arguments."""
        trip = self.trips.get(request)
        if trip and trip.state is State.SENT and (trip.turn or b"Retry-After" in headers):
            trip.host.response_began(trip, retry_after_in(headers, self._clock.utc()))

    def _land(self, trip: Trip, result: Response | BaseException) -> None:
        trip.state = State.LANDED
        now = self.last_landing = self._clock.now()
        try:
            trip.redirect_after = self._failures.landed(trip, now, result)
            trip.has_failed = not isinstance(result, Response) or result.status > 401
            if trip.host.pace.backoff and trip.host.is_paced():
                self._recall_from_slot(trip)
            self._engine.handlers.close_idle()
        except Exception as error:
            raise self._report_fault(trip, error) from error
        finally:
            self.places.leave(trip, self._engine.concurrency)
            if trip.is_cancelled:
                self._end(trip)

    def _recall_from_slot(self, landed: Trip) -> None:
        """Take a host's requests out of their slot, where each would use up a DOWNLOAD_DELAY."""
        for trip in list(self.places.holders):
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

    async def wait_with_response(
        self, files: Files[Any], trip: Trip, live: bool, address: Address
    ) -> Any:
        """Wait for the copy of a file that a response links to, and let other requests go on."""
        self.room.enter(trip, min(self._room_for(trip), WAITING_ROOM))
        self._engine.wake()
        try:
            return await files.wait_for(trip, live, address)
        finally:
            self.room.leave(trip)

    # 5. Leaving the downloader

    def _leave(self, result: Any, trip: Trip, given: Request) -> Any:
        trip.deferred = None
        if trip.state is State.SENT:  # it keeps its turn until it has landed
            trip.is_cancelled = True
            return result
        if trip.state is State.IN_SLOT:
            self._cancelled_in_slot.add(trip.request)
        if trip.stopped and trip.is_cancelled and isinstance(result, Failure):
            result = self._turn_back(trip, trip.stopped)
        if trip.sent is None:
            self.own_fetching.left(trip, result)
        if trip in self._retries.arranged:
            result = self._retries.correct(trip, result)
        self._end(trip)
        if isinstance(result, Request):
            requests.mark_if_relayed(trip, result, self._identity)
            self._events.replaced(trip, result)
        elif isinstance(result, Response):
            given = result.request or given  # which the engine makes the response's request
            self._keep_passage(trip, given)
            if result.url != trip.url:
                return self._judge_final_url(trip, result, given)
        return result

    def _keep_passage(self, trip: Trip, request: Request) -> None:
        PASSAGES[request] = Passage(
            self._run,
            self._clock.utc(),
            trip.url,
            trip.host.options,
            trip.tokens,
            trip.exemption,
            trip.decision,
            trip.robots,
            trip.said,
        )

    def _judge_final_url(self, ended: Trip, response: Response, given: Request) -> Any:
        """Judge the URL that a browser or an API was redirected to, which no middleware saw."""
        if (origin := requests.final_origin(ended, response)) is None:
            return response
        request = ended.request
        sender = Sender.SCHEDULER if ended.can_go_back else Sender.DIRECT
        trip = self._begin(request, response.url, origin, sender)
        trip.tokens = ended.tokens
        trip.sent = ended.sent
        if ended.outcome != "would_forbid":  # or report mode would count the response twice
            trip.said = tuple(one for one in ended.said if one.in_response)
        self._engine.keep_active(request)  # or the crawl would look idle while it waits

        def end(result: Any) -> Any:
            self._engine.release(request)
            self._end(trip)
            # If report mode would have dropped the first URL, that verdict stays as the evidence.
            if ended.outcome != "would_forbid":
                self._keep_passage(trip, given)
            return response if result is None else result

        # Not in a `finally`, since a coroutine that is cancelled before its first step runs none.
        return deferred_from_coro(self.judge(trip)).addBoth(end)

    def _end(self, trip: Trip) -> None:
        del self.trips[trip if trip.sender is Sender.LOOKUP else trip.request]
        trip.host.users -= 1
        if self._failures.doubts or self._failures.unsettled:
            self._failures.trip_ended(trip)
        if trip.state is not State.LANDED or trip.turn:
            self.room.leave(trip)
            self.media.discard(trip)
            self._give_up_turn_and_place(trip)
            self.queue_control.moved_on(trip)
        trip.state = State.ENDED

    def _turn_back(self, trip: Trip, error: Exception) -> Request:
        """Return a request that the scheduler is to have back, or raise what its errback gets."""
        if isinstance(error, ApiError) and error.__cause__ and trip.sender is not Sender.LOOKUP:
            raise error.__cause__.with_traceback(None) from None
        if isinstance(error, GivenUp) and not trip.is_canary:
            self.record(trip, Decision(trip.url, trip.tokens, None, "forbidden", "backoff"), None)
        if trip.outcome and not isinstance(error, (RobotsForbidden, ApiError)):
            self._events.withdrawn(trip)
            trip.outcome = None
        if isinstance(error, (Closing, HandBack)):
            if trip.outer:  # `_leave` hands the outer request back, when our error reaches it
                trip.outer.stopped, trip.outer.is_cancelled = error, True
                raise Abandoned from None
            if not trip.can_go_back:
                if not trip.is_canary:
                    self._events.abandoned(trip)
                raise Abandoned from None
            if isinstance(error, Closing):
                self._has_handed_back_at_close = True
            return requests.mark_handed_back(trip.request)
        if isinstance(error, (Interruption, IgnoreRequest, CancelledError)):
            raise error
        raise self._report_fault(trip, error) from error

    def _report_fault(self, trip: Trip, error: Exception) -> InternalError:
        self._events.crashed(trip.url, error)
        return InternalError("an error in scrapy_robots_rfc: see the log")

    # Closing the crawl

    def close(self) -> None:
        """End every wait but those of direct downloads, which no later run could send.

        A fetch stops when its last request has gone.
        """
        if self.is_closing:
            return
        self.is_closing = True
        self._failures.close()
        for trip in reversed(list(self.trips.values())):  # schedulers pop the newest first
            self._stop_for_close(trip)
        self._look_for_stuck_trips(self._clock.now())

    def spider_closed(self) -> None:
        """End the waits of direct downloads too. Every item is done, so no item needs them."""
        self.close()
        self.is_spider_closed = True
        for trip in self.trips.values():
            if trip.sender is Sender.DIRECT:
                trip.stop(Closing())

    def closed(self) -> None:
        UNDER_WAY.pop(self._run, None)
        self.queue_control.close()
        self._waits.close()
        self._cancel_stuck_timer()

    def _stop_for_close(self, trip: Trip) -> None:
        def stop() -> None:
            trip.stop(Closing())
            if trip.state is State.IN_SLOT and trip.host.delay:
                self._engine.slots.take_out(trip.request, Closing())

        if trip.sender in (Sender.OUR_QUEUE, Sender.SCHEDULER):
            stop()
        elif self.is_spider_closed:
            self._clock.call_later(_CLOSING_GRACE, stop)
        elif trip.sender is Sender.LOOKUP:
            self._clock.call_later(_LOOKUP_AT_CLOSE, stop)

    def _look_for_stuck_trips(self, last_moved: float) -> None:
        look = partial(self._free_stuck_trips, last_moved)
        self._cancel_stuck_timer = self._clock.call_later(_STUCK_AT_CLOSE, look)

    def _free_stuck_trips(self, last_moved: float) -> None:
        """Cancel the requests that other middlewares still hold, or the crawl might never close.

        A middleware may hold a page until a login returns, which a closing crawl never sends.
        """
        now = self._clock.now()
        held = [
            trip
            for trip in self.trips.values()
            if trip.state in (State.ENTERED, State.JUDGED) and trip.deferred
        ]
        last_moved = now if len(held) < len(self.trips) else max(last_moved, self.last_landing)
        self._look_for_stuck_trips(last_moved)
        for trip in held:
            if trip.sender is Sender.DIRECT and now < last_moved + _DIRECT_STUCK_AT_CLOSE:
                continue
            if trip.deferred and (trip.host.is_paced() or self._has_handed_back_at_close):
                trip.stop(Closing())
                trip.is_cancelled = True
                trip.deferred.cancel()
