"""One request's way out, in order: which copy, what verdict, whose turn, a last look."""

from collections.abc import Awaitable, Callable
from math import inf
from typing import NoReturn

from .._core.backoff import Refusal, Setback
from .._core.decision import Decision, decide
from .._core.refresh import OriginRefresh
from .._rfc.rulings import Ruling
from .._runtime.clock import Clock
from .copies import Copies
from .errors import Forbidden, GivenUp, Recalled
from .events import Listener
from .intake import Intake
from .origins import Origins
from .owners import Sender, Trip
from .pauses import Pauses
from .room import WaitingRoom
from .turns import Turns

# Returns a request's decision, or a stricter one. It may wait, and may bound the time of leaving.
Check = Callable[[Trip, Decision, OriginRefresh], Awaitable[Decision]]


class Admission:
    """The steps of a trip. They keep no state: all that a request holds is on its `Trip`."""

    def __init__(
        self,
        clock: Clock,
        copies: Copies,
        origins: Origins,
        turns: Turns,
        pauses: Pauses,
        room: WaitingRoom,
        intake: Intake,
        listener: Listener,
    ) -> None:
        self.checks: list[Check] = []
        self._now, self._utc = clock.now, clock.utc
        self._copies = copies
        self._origins = origins
        self._turns = turns
        self._pauses = pauses
        self._room = room
        self._intake = intake
        self._listener = listener

    async def judge(self, trip: Trip, again: bool = False) -> None:
        """Step 1, in the middleware: give a request its verdict, or raise `Forbidden`."""
        if trip.exemption:
            if trip.outcome != "exempt":
                trip.outcome = "exempt"
                self._listener.exempted(trip)
            return
        trip.next_after_copy = None
        known = self._copies.current(trip.origin, again) or await self._wait_for_copy(trip, again)
        if self._copies.needs_preparing(known.robots, trip.tokens):
            await self._copies.prepare(known.robots, trip.tokens)
        options = trip.host.options
        decision = decide(options, known.robots, trip.tokens, trip.url)
        if (policy := decision.ruling.policy) is not None:
            self._turns.learn(trip.host, trip.origin.name, known.digest, decision.delay)
            if policy is not known.weighed:
                self._copies.weigh_again(trip.origin, known, policy)
        for check in self.checks:
            decision = await check(trip, decision, known)
            if (newer := self._copies.current(trip.origin)) and newer.digest != known.digest:
                await self.judge(trip, again)  # it came while the check waited
                return
        if trip.awaits_copy:
            self._intake.got_copy(trip)
        if known.replayed:  # a request that gets past the replayed cache needs the real file
            trip.verdict_until, trip.next_after_copy = -inf, None
        else:
            trip.verdict_until = known.until if options.enforces else inf
        self.record(trip, decision, known)

    async def clear(self, trip: Trip) -> None:
        """Step 2, before the downloader slot: wait for the host's turn and a place to download."""
        while True:
            if not self._verdict_holds(trip):
                await self.judge(trip, again=True)
            if not self._pauses.are_known(trip.host):
                await self._pauses.catch_up(trip)
            if self._turns.is_needed(trip, self._now()):
                try:
                    await self._turns.take(trip)
                except GivenUp:
                    self._give_up(trip)
                # After that wait our news may be old, unless the store itself gave the turn.
                if not (self._pauses.are_known(trip.host) or (trip.turn and trip.turn.lease)):
                    await self._pauses.catch_up(trip)
            while not self._room.take_place(trip):
                await trip.sleep()
            if self._verdict_holds(trip):  # the wait may have outlasted the copy
                self._intake.moved_on(trip)
                return
            self.recall(trip)

    def depart(self, trip: Trip) -> None:
        """Step 3, at the network: the request leaves now, or this raises `Recalled`."""
        now = self._now()
        if not (self._verdict_holds(trip) and self._turns.permits(trip, now)):
            raise Recalled
        trip.sent, trip.has_left, trip.response_began = now, True, False
        self._turns.use(trip, now)

    def recall(self, trip: Trip) -> None:
        """Undo step 2."""
        turn, trip.turn = trip.turn, None
        self._room.leave_place(trip)
        self._turns.give_back(turn)
        if trip.sender is Sender.OUR_QUEUE:
            self._intake.came_back(trip)

    def response_begins(self, trip: Trip, retry_after: float | None) -> None:
        """Step 4: only now is it certain that the request arrived, so the delay runs from here."""
        if retry_after and not trip.job:  # it keeps the turn until its status is known
            self._pauses.warned(trip, retry_after)
        elif trip.turn and not (trip.turn.probe or trip.job):
            trip.response_began = True
            self._turns.give_back(trip.turn)

    def land(self, trip: Trip, answered: bool, refusal: Refusal | None = None) -> Setback | None:
        """Step 5: the download is over, with a response or without."""
        sent, trip.sent = trip.sent, None
        assert sent is not None
        if not trip.response_began:
            trip.host.pace.last = self._now()
        if trip.job:
            return None
        try:
            if refusal:
                return self._pauses.note_refusal(trip, refusal)
            if trip.host.pace.backoff:
                self._pauses.landed(trip, sent, answered)
            return None
        finally:
            self._room.leave_place(trip)
            if trip.turn:
                self._turns.give_back(trip.turn)

    def _verdict_holds(self, trip: Trip) -> bool:
        if trip.not_after and self._utc() >= trip.not_after:
            return False
        # A copy may expire within one delay. It then serves the one request that comes next.
        return self._now() < trip.verdict_until or trip.next_after_copy == trip.host.sent

    async def _wait_for_copy(self, trip: Trip, live: bool) -> OriginRefresh:
        trip.awaits_copy = True
        self._room.enter(trip)
        try:
            known = await self._origins.wait_for(trip, live)
        except GivenUp:
            self._give_up(trip)
        trip.next_after_copy = trip.host.sent
        return known

    def _give_up(self, trip: Trip) -> NoReturn:
        if not trip.job:
            ruling = Ruling(trip.url, trip.tokens, None, "backoff")
            self.record(trip, Decision(ruling, "forbidden"), None)
        raise GivenUp

    def record(self, trip: Trip, decision: Decision, known: OriginRefresh | None) -> None:
        """Give a request its outcome, in place of any earlier one. Raise `Forbidden` for that."""
        again = trip.outcome == decision.outcome
        if trip.is_counted:
            trip.is_counted = False
            if again:
                return
        if trip.outcome:
            self._listener.withdrawn(trip)
        trip.outcome, trip.override = decision.outcome, decision.override
        self._listener.judged(trip, decision, known, again)
        if decision.outcome == "forbidden":
            unreachable = decision.ruling.reason == "unreachable" and known and known.outage
            raise Forbidden(decision, unreachable.error if unreachable else None)
