"""Each paced host has a line of requests, and lets out one at a time."""

from bisect import bisect_left, insort
from collections.abc import Callable
from functools import partial
from math import inf

from .._core.pace import AskedDelays
from .._runtime.clock import Clock
from .._stores.older_names import Leases
from .errors import GivenUp, HandBack
from .events import Listener
from .owners import Host, Sender, Trip, Turn
from .room import Engine, WaitingRoom

# How long a fetch of robots.txt keeps the turn of a host with no known delay. Its answer may
# bring one, but a port that hangs must not block the host's others.
_LONGEST_BLIND_TURN = 2.0
# Our queue sends a host's next request early only if it outranks those in line.
_LONGEST_LINE = 4
_WORTH_HANDING_BACK = 1.0


class Turns:
    """Gives out hosts' turns: first within the process, and then from the store, if there is one.

    The first request in a line does the waiting itself, so a host needs no task of its own.
    """

    def __init__(
        self,
        clock: Clock,
        engine: Engine,
        room: WaitingRoom,
        leases: Leases | None,
        listener: Listener,
        rest: Callable[[str, float], None],
    ) -> None:
        self._clock = clock
        self._engine = engine
        self._room = room
        self._leases = leases
        self._listener = listener
        self._rest = rest

    def learn(self, host: Host, origin: str, digest: str | None, delay: float) -> None:
        """Note the delay that one file asks of one agent."""
        if not (delay or host.asked) or not host.options.enforces:
            return
        host.asked = host.asked or AskedDelays()
        before, host.delay = host.delay, host.asked.learn(origin, digest, delay)
        if host.delay != before:
            if host.delay > host.pace.delay or host.pace.delay == before:
                host.pace.delay = host.delay
            host.wake()
            self._listener.delay_changed(host, before)

    def is_needed(self, trip: Trip, now: float) -> bool:
        host = trip.host
        if host.is_paced(now) or (trip.not_before and self._early_by(trip)):
            return True
        if trip.job is None or host.options.exempt or not host.options.enforces:
            return False
        # Another port, crawler or worker may know of a delay, or be about to learn of one.
        return self._leases is not None or trip.job.origin.host == trip.origin.host

    def permits(self, trip: Trip, now: float) -> bool:
        """Whether the pace still lets a request leave, some time after it was cleared."""
        turn, host = trip.turn, trip.host
        if turn is None:
            return not self.is_needed(trip, now)
        if backoff := host.backoff:
            unprobed = backoff.probing and not (turn.probe or trip.job)
            if unprobed or backoff.is_stopped(now):
                return False
        if turn.lease and self._leases is not None and not self._leases.is_good(turn.lease):
            return False
        return turn.delay >= host.delay and not self._early_by(trip)

    async def take(self, trip: Trip) -> None:
        """Wait until a request has its host's turn, or needs none."""
        host = trip.host
        while seconds := self._early_by(trip):  # outside the line, which others may use meanwhile
            self._rest(host.name, seconds)
            await self._wait(trip, seconds)
        place = (0 if trip.leads else 1 if trip.job else 2, -trip.priority, trip.arrival, trip)
        insort(host.line, place)
        own_delay = self._engine.slot_delay(host.name)
        try:
            self._hand_back_overtaken(host)
            while self.is_needed(trip, now := self._clock.now()):
                if host.is_given_up(now):
                    raise GivenUp
                seconds = self._ask(host, now, own_delay) if host.line[0] is place else inf
                if seconds:
                    await self._wait(trip, seconds)
                elif await self._confirm(trip):
                    return
        finally:
            del host.line[bisect_left(host.line, place)]
            if host.line:
                host.wake()
            else:
                self._step_aside(host)
                if self._leases is not None:
                    self._leases.leave_line(host.name)

    def use(self, trip: Trip, now: float) -> None:
        """Note that a request leaves. Its turn lasts for as long as the next must know more."""
        host, turn = trip.host, trip.turn
        host.pace.last = host.last_sent = now
        host.sent += 1
        if backoff := host.pace.backoff:
            backoff.last_sent = now
        if turn is None:
            return
        turn.used = True
        if host.delay or turn.probe:
            return
        if trip.job:
            give_back = partial(self.give_back, turn)
            turn.cancel_limit = self._clock.call_later(_LONGEST_BLIND_TURN, give_back)
        else:
            self.give_back(turn)

    def give_back(self, turn: Turn | None) -> None:
        if turn is None or turn.over:
            return
        turn.over = True
        host = turn.host
        host.pace.give_back(self._clock.now(), host.delay, turn.used)
        if next_up := host.pace.next_up:
            next_up.wake()
        if turn.cancel_limit:
            turn.cancel_limit()
        if turn.lease and self._leases is not None:
            self._leases.give_back_turn(turn.lease, host.delay, turn.used)

    def _early_by(self, trip: Trip) -> float:
        return max(trip.not_before - self._clock.utc(), 0.0)

    def _ask(self, host: Host, now: float, own_delay: float) -> float:
        """Take the process's turn and return 0, or return how long to wait."""
        due = host.not_before
        if own_delay > host.delay:  # served here, since in the slot it would hold up the others
            due = max(due, host.last_sent + own_delay)
        if backoff := host.backoff:
            due = max(due, backoff.not_before(now))
        if due > now:
            self._step_aside(host)
            return due - now
        return host.pace.take(host, now, host.delay)

    def _step_aside(self, host: Host) -> None:
        host.pace.leave_line(host)
        if next_up := host.pace.next_up:
            next_up.wake()

    async def _confirm(self, trip: Trip) -> bool:
        """Having the process's turn, get the store's. If that is refused, give ours back."""
        host = trip.host
        probe = not trip.job and (backoff := host.backoff) is not None and backoff.probing
        trip.turn = turn = Turn(host, host.delay, probe)
        if self._leases is None or not (host.delay or probe or trip.job):
            return True
        longest_pause = host.options.longest_pause
        turn.lease = lease = self._leases.take_turn(host.name, host.delay, longest_pause, trip.wake)
        while lease.pending:
            self._room.enter(trip)
            await trip.sleep()
        if lease.retry_in:
            host.not_before = self._clock.now() + lease.retry_in
            self.give_back(turn)
            trip.turn = None
        return not lease.retry_in

    async def _wait(self, trip: Trip, seconds: float) -> None:
        capacity = self._room.capacity
        may_go_back = trip.sender is Sender.OUR_QUEUE and not trip.handed_back_before
        if may_go_back and capacity.is_room_full and _WORTH_HANDING_BACK < seconds < inf:
            self._rest(trip.host.name, seconds)
            raise HandBack
        self._room.enter(trip)
        await trip.sleep(seconds)

    def _hand_back_overtaken(self, host: Host) -> None:
        """Keep the backlog in the queue when priorities keep rising."""
        if len(host.ahead) > _LONGEST_LINE:
            waiting = [t for t in host.ahead if t.asleep and not (t.awaits_copy or t.stopped)]
            if len(waiting) >= _LONGEST_LINE:
                last = max(waiting, key=lambda trip: (-trip.priority, trip.arrival))
                if last.priority < host.line[0][-1].priority:
                    last.stop(HandBack())
