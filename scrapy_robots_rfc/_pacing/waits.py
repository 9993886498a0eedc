"""The outages that one crawler is waiting for, and the test of its own network.

_backoff/patience.py has the rules. This module keeps its account up to date as time passes: it sees
whether the crawl has other work, ends the waits that have stalled it for too long, and asks for
canaries when no host responds. While our network is away, it lets only a few requests leave.
"""

from collections import OrderedDict
from collections.abc import Callable, Sized
from math import inf
from typing import NamedTuple, Protocol

from .._backoff.patience import Patience, Uplink, Wait, step
from .._clock import Cancel, Clock, Sleeper

_TICK = 0.5
_FIRST_TEST_AFTER = 1.0  # seconds without a response
_SURE_AFTER = 5.0  # a healthy host may take this long to respond
_LONGEST_BETWEEN_TESTS = 10.0
_REQUESTS_IN_A_TEST = 2


class Witnesses(Protocol):
    """The hosts that have worked."""

    def __len__(self) -> int: ...

    def ask_next(self) -> None:
        """Ask one of them for a canary."""


class UplinkListener(Protocol):
    def uplink_changed(self, uplink: Uplink, seconds: float) -> None: ...


class Waiting(NamedTuple):
    """Who waits for an outage."""

    requests: Callable[[], int]  # returns how many do
    cut_short: Callable[[], None]  # makes the next attempt come now


class Waits:
    """Owns a crawler's `Patience`."""

    def __init__(
        self,
        clock: Clock,
        hold: float,
        requests: Sized,
        witnesses: Witnesses,
        listener: UplinkListener,
    ) -> None:
        """`hold` is the project's, and `requests` are all those in the downloader."""
        self._clock = clock
        self._hold = hold
        self._requests = requests
        self._witnesses = witnesses
        self._listener = listener
        self.patience = Patience(clock.now())
        self.is_away = False
        self.wants_responses = True  # whether `response` has anything to learn
        self._running: dict[Wait, Waiting] = {}
        # Waits that were cut short. They stall the crawl until their last attempt has ended, or
        # one that outlasts a tick would find the crawl at work, and be given more time.
        self._overdue: set[Wait] = set()
        self._cancel_tick: Cancel | None = None
        self._tests = self._failed_canaries = 0
        self._next_test = -inf
        self._held: OrderedDict[Sleeper, bool] = OrderedDict()  # and whether each is a first try

    def begin(self, wait: Wait, waiting: Waiting) -> None:
        self._running[wait] = waiting
        self._overdue.discard(wait)
        self._tick_soon()

    def end(self, wait: Wait) -> None:
        self._running.pop(wait, None)
        self._overdue.discard(wait)

    def close(self) -> None:
        self._hold = 0.0
        self._running.clear()
        if self._cancel_tick:
            self._cancel_tick()

    # Our own network

    def canary_failed(self) -> None:
        """Note that a request that has got no response was a canary."""
        self._failed_canaries += 1

    def no_response(self, host: str, since: float) -> None:
        if self._hold:
            self.wants_responses = True
            self.patience.no_response(host, self._clock.now(), since)
            self._tick_soon()

    def response(self, sent: float, is_canary: bool = False) -> None:
        if sent < self.patience.silent_since < inf:
            return  # it was on its way before the failures
        was_away = self.patience.uplink in (Uplink.AWAY, Uplink.LOST)
        self.patience.response(self._clock.now(), sent, is_canary)
        self.wants_responses = False
        self._end_tests()
        if was_away:
            self._listener.uplink_changed(Uplink.WORKING, 0.0)
            for wait, waiting in list(self._running.items()):
                if wait.is_silent:
                    waiting.cut_short()

    @property
    def has_untried_request(self) -> bool:
        """Whether the next test of our network has a host to try that has not failed yet."""
        return next(iter(self._held.values()), False)

    async def hold_while_away(self, sleeper: Sleeper, is_first_try: bool) -> None:
        """Wait until our network is back, or until this request is to test it."""
        self._held[sleeper] = is_first_try
        self._held.move_to_end(sleeper, last=not is_first_try)
        try:
            while sleeper in self._held:
                await sleeper.sleep()
        finally:
            self._held.pop(sleeper, None)

    def _let_go(self, count: int) -> None:
        for _ in range(min(count, len(self._held))):
            self._held.popitem(last=False)[0].wake()

    def _end_tests(self) -> None:
        self.is_away = False
        self._tests = self._failed_canaries = 0
        self._next_test = -inf
        self._let_go(len(self._held))

    def _test_uplink(self, now: float) -> None:
        patience = self.patience
        silence = now - patience.silent_since
        seconds = patience.waits_for_uplink(self._hold)
        if silence >= seconds:
            patience.give_up_on_uplink()
            self._end_tests()
            self._listener.uplink_changed(Uplink.LOST, seconds)
            return
        if patience.uplink is Uplink.IN_DOUBT:
            # Sites that block bots often serve robots.txt and then hang up on every page. With no
            # canary to ask, nothing shows that a network which has worked is now at fault.
            if patience.has_had_a_response and not self._witnesses:
                patience.clear_doubt(now)
                return
            if silence >= _SURE_AFTER and self._failed_canaries >= min(len(self._witnesses), 2):
                patience.confirm_fault()
                self.is_away = True
                self._listener.uplink_changed(Uplink.AWAY, seconds)
        if silence >= _FIRST_TEST_AFTER and now >= self._next_test:
            self._tests += 1
            self._next_test = now + min(
                step(2 * _FIRST_TEST_AFTER, self._tests), _LONGEST_BETWEEN_TESTS
            )
            self._witnesses.ask_next()
            self._let_go(_REQUESTS_IN_A_TEST)

    # The passing of time

    def _tick_soon(self) -> None:
        if not self._cancel_tick and (self._running or self.patience.may_be_our_fault):
            self._cancel_tick = self._clock.call_later(_TICK, self._tick)

    def _tick(self) -> None:
        self._cancel_tick = None
        now = self._clock.now()
        patience = self.patience
        if patience.may_be_our_fault and self._requests:
            self._test_uplink(now)
        elif patience.may_be_our_fault:  # nothing is at stake, and a later request starts afresh
            patience.clear_doubt(-inf)
            self._end_tests()
        counts = {wait: waiting.requests() for wait, waiting in self._running.items()}
        speculative = sum(count for wait, count in counts.items() if wait.is_speculative)
        patience.passed(_TICK, self.is_away or 0 < len(self._requests) <= speculative)
        for wait, count in counts.items():
            if not count:
                self.end(wait)
            elif wait not in self._overdue and patience.ends(wait, now) <= now:
                self._overdue.add(wait)
                self._running[wait].cut_short()
        if counts:  # even if they have all ended, or the crawl would count as stalled for good
            self._cancel_tick = self._clock.call_later(_TICK, self._tick)
        self._tick_soon()
