"""A crawl's use of its store, which never blocks the event loop and is allowed to fail.

Calls are queued, and run in batches on one thread. One batch is in flight at a time, so calls take
effect in order and a slow store gets larger batches, not a longer queue. If a batch fails or
hangs, the store counts as down until a probe succeeds. Meanwhile every call gets a reply at once as
if no other worker existed, so the crawl goes on with its own copies and pace.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, Protocol, TypeVar

from .._clock import Cancel, Clock, Sleeper, Task
from .protocol import (
    LEASE,
    Found,
    Key,
    Pause,
    Reply,
    Store,
    StoredCopy,
    StoredOutage,
    StoreError,
    StoreLocked,
)
from .thread import StoreThread

T = TypeVar("T")

POLL_EVERY = 0.025  # how often the store is polled for other workers' pauses
_POLL_AFTER_USE = 1.0  # polling outlasts a request by this, so the next need not wait for a poll
_RENEW_EVERY = LEASE / 4
_TIME_TO_ARRIVE = 2.0  # a request must reach its server before the lease of its turn ends
_GRACE = 0.5  # how late a worker may ask again and still keep its place in a host's line
_LARGEST_BATCH = 500
_PROBE_EVERY = 2.0
_LONGEST_FLUSH = 1.0
_LONGEST_CLOSE = 5  # seconds, for the crawl's close and again for the exit of the process
_LONGEST_HANG = 120  # seconds. To go on alone may break a delay, so a short stall is waited out.

_Call = Callable[[], Reply[Any] | None]
# Gets a call's result and the time at which its batch began, or None and -inf if the store is down.
_OnReply = Callable[[Any, float], None]


class StoreListener(Protocol):
    def store_failed(self, store: Store, error: Exception, first: bool) -> None:
        """A batch failed and the store is now down (`first`), or a later probe failed."""

    def store_is_back(self, store: Store) -> None: ...


class Follower(Protocol):
    """The hosts of a crawl, which keep to other workers' pauses."""

    def paused_elsewhere(self, name: str, seconds: float) -> None: ...
    def is_downloading(self) -> bool: ...
    def announce_pauses(self) -> None:
        """Tell the store, which is back, of the pauses that it has missed."""


@dataclass(slots=True, eq=False)
class Lease:
    """One request to the store for a turn or a claim, and the store's reply."""

    key: Any  # the host of a turn, or the `Key` of a claim
    renew: Callable[[Any], Reply[bool]]
    pending: bool = True  # the store has not replied yet
    until: float = -inf  # when the lease ends, on our clock
    retry_in: float = 0.0  # if we did not get the turn, the seconds until we should ask again
    found: Found | None = None  # the reply to `look_up`; None if the store is down


class StoreClient:
    """Owns one crawl's store, the calls on their way to it, and its leases there."""

    def __init__(self, store: Store, clock: Clock, listener: StoreListener) -> None:
        self.store = store
        self.is_up = True
        self._clock = clock
        self._listener = listener
        # Scrapy's own pool may be full of DNS look-ups or uploads, and a lease cannot wait.
        self._thread = StoreThread()
        self._thread_is_busy = False
        self._calls: deque[tuple[_Call, _OnReply | None]] = deque()
        self._timers: dict[Callable[[], object], Cancel] = {}
        self._closing: Sleeper | None = None

        self._leases: dict[Lease, None] = {}  # an ordered set of those to renew
        # For each host in whose line we stand: when to ask again, and the grace that we asked for.
        self._places_in_line: dict[str, tuple[float, float]] = {}

        self._follower: Follower | None = None
        self._pauses_needed_at = -inf
        self._polling = self._pauses_known = False
        self._waiting_for_pauses: list[Sleeper] = []

    # Copies and outages

    def look_up(self, key: Key, ttl: float, wake: Callable[[], None]) -> Lease:
        """Ask for a key's records, and for the claim if a fetch is due.

        `wake` is called once the lease is no longer pending. Always end with `release_claim`.
        """
        lease = self._keep_renewed(Lease(key, self.store.renew_claim))

        def on_reply(found: Found | None, began: float) -> None:
            lease.pending = False
            lease.found = found
            if found and found.claimed:
                lease.until = began + LEASE
            wake()

        self._send(partial(self.store.look_up, key, ttl), on_reply)
        return lease

    def release_claim(self, lease: Lease) -> None:
        self._leases.pop(lease, None)
        if lease.pending or (lease.found and lease.found.claimed):
            self._send(partial(self.store.release_claim, lease.key))

    def save_copy(self, key: Key, copy: StoredCopy) -> None:
        waited = self._stopwatch()
        self._send(lambda: self.store.save_copy(key, copy._replace(age=copy.age + waited())))

    def save_previous(self, key: Key, copy: StoredCopy) -> None:
        self._send(partial(self.store.save_previous, key, copy))

    def save_outage(self, key: Key, outage: StoredOutage) -> None:
        waited = self._stopwatch()

        def save() -> None:
            age = outage.age + waited()
            retry_in = outage.retry_in - waited()
            self.store.save_outage(key, outage._replace(age=age, retry_in=retry_in))

        self._send(save)

    # Turns

    def take_turn(
        self, host: str, delay: float, longest_pause: float, wake: Callable[[], None]
    ) -> Lease:
        """Ask for a host's turn. It is ours if the reply's `retry_in` is 0.

        `wake` is called once the lease is no longer pending. Always end with `give_back_turn`.
        If we do not get it, we stay in the host's line until we do or call `leave_line`.
        """
        lease = self._keep_renewed(Lease(host, self.store.renew_turn))
        # The store drops a worker from a host's line if it asks more than `grace` late. A busy
        # process that is always late would never get the turn, so it asks for more grace.
        due, grace = self._places_in_line.get(host, (inf, _GRACE))
        grace = min(max(grace, self._clock.now() - due + _GRACE), LEASE / 2)

        def on_reply(retry_in: float | None, began: float) -> None:
            lease.pending = False
            lease.retry_in = retry_in or 0.0
            if not retry_in:
                lease.until = began + LEASE
                self._places_in_line.pop(host, None)
            elif lease in self._leases:
                del self._leases[lease]
                self._places_in_line[host] = began + retry_in, grace
            wake()

        self._send(partial(self.store.take_turn, host, delay, grace, longest_pause), on_reply)
        return lease

    def may_send(self, lease: Lease) -> bool:
        """Whether a request may still leave on this turn. After a stall, its lease may be over."""
        return not self.is_up or self._clock.now() < lease.until - _TIME_TO_ARRIVE

    def give_back_turn(self, lease: Lease, delay: float, used: bool) -> None:
        """End a turn, or withdraw the request for it. If it was `used`, `delay` runs from now."""
        self._leases.pop(lease, None)
        if not lease.retry_in:
            self._send(partial(self.store.give_back_turn, lease.key, delay, used))
        if lease.pending:  # the store may yet reply by putting us in the host's line
            self._send(partial(self.store.leave_line, lease.key))

    def leave_line(self, host: str) -> None:
        if self._places_in_line.pop(host, None):
            self._send(partial(self.store.leave_line, host))

    def _keep_renewed(self, lease: Lease) -> Lease:
        self._leases[lease] = None
        self._call_later(_RENEW_EVERY, self._renew_leases)
        return lease

    def _renew_leases(self) -> None:
        def on_reply(lease: Lease, still_ours: bool | None, began: float) -> None:
            lease.until = began + LEASE if still_ours else -inf

        if self._leases:
            self._call_later(_RENEW_EVERY, self._renew_leases)
        recently_granted = self._clock.now() + LEASE - _RENEW_EVERY
        for lease in [lease for lease in self._leases if -inf < lease.until < recently_granted]:
            self._send(partial(lease.renew, lease.key), partial(on_reply, lease), urgent=True)

    # Pauses. The store is polled while requests are leaving, so that no request needs a call.

    def follow(self, follower: Follower) -> None:
        self._follower = follower

    def announce_pause(self, host: str, seconds: float) -> None:
        waited = self._stopwatch()
        self._send(lambda: self.store.announce_pause(host, seconds - waited()), urgent=True)

    def knows_pauses(self) -> bool:
        """Whether polling is running and has had a reply. This starts it, or keeps it going."""
        self._pauses_needed_at = self._clock.now()
        if not self._polling:
            self._polling = True
            self._poll_pauses()
        return self._pauses_known

    async def wait_for_pauses(self, sleeper: Sleeper) -> None:
        while not self.knows_pauses():
            self._waiting_for_pauses.append(sleeper)
            await sleeper.sleep()

    def _poll_pauses(self) -> None:
        is_downloading = self._follower and self._follower.is_downloading()
        if is_downloading or self._clock.now() - self._pauses_needed_at < _POLL_AFTER_USE:
            self._send(self.store.new_pauses, self._got_pauses, urgent=True)
        else:
            self._polling = self._pauses_known = False

    def _got_pauses(self, pauses: list[Pause] | None, began: float) -> None:
        self._pauses_known = True
        self._call_later(POLL_EVERY, self._poll_pauses)
        if self._follower:
            for pause in pauses or ():
                self._follower.paused_elsewhere(pause.host, pause.seconds)
        while self._waiting_for_pauses:
            self._waiting_for_pauses.pop(0).wake()

    # The connection

    async def close(self) -> None:
        """Send what is queued, unless that takes long: leases end by themselves."""
        self._closing = Sleeper(self._clock)
        for cancel in self._timers.values():
            cancel()
        if self._thread_is_busy:
            await self._closing.sleep(_LONGEST_FLUSH)
        self.is_up = False
        self._calls.clear()
        if self._thread_is_busy:
            self._thread.submit(self.store.close)
        else:
            with suppress(StoreError):
                await self._in_thread(self.store.close, _LONGEST_CLOSE)
        self._thread.end(_LONGEST_CLOSE)

    def _send(self, call: _Call, on_reply: _OnReply | None = None, urgent: bool = False) -> None:
        """Queue a call. An `urgent` one goes first, so it must not depend on earlier calls."""
        if not self.is_up:
            if on_reply:
                on_reply(None, -inf)
            return
        (self._calls.appendleft if urgent else self._calls.append)((call, on_reply))
        if not self._thread_is_busy:
            self._start_working()

    def _start_working(self) -> None:
        self._thread_is_busy = True
        self._clock.start(self._work())

    async def _work(self) -> None:
        try:
            if not self.is_up and not self._closing:
                await self._probe()
            while self._calls:
                await self._send_batch()
        finally:
            self._thread_is_busy = False
            if self._closing:
                self._closing.wake()

    async def _send_batch(self) -> None:
        batch = [self._calls.popleft() for _ in range(min(len(self._calls), _LARGEST_BATCH))]
        try:
            results, began = await self._run([call for call, _ in batch])
        except Exception as error:
            if self.is_up:
                self.is_up = False
                self._call_later(_PROBE_EVERY, self._start_working)
                self._listener.store_failed(self.store, error, first=True)
            batch += self._calls
            self._calls.clear()
            results = [None] * len(batch)
            began = -inf
        for (_, on_reply), result in zip(batch, results, strict=True):
            if on_reply:
                on_reply(result, began)

    async def _run(self, calls: list[_Call]) -> tuple[list[Any], float]:
        """Run one batch. Return its results, and the time from which its leases count.

        While another process has the store locked, the batch is tried again for as long as a lease
        lasts, since to go on alone would break the delay. Each try is short, so a stop is prompt.
        """

        def run() -> list[Any]:
            with self.store.batch():
                replies = [call() for call in calls]
            return [reply and reply() for reply in replies]

        give_up_at = inf
        while True:
            began = self._clock.now()
            try:
                return await self._in_thread(run, _LONGEST_HANG), began
            except StoreLocked:
                give_up_at = min(give_up_at, self._clock.now() + LEASE)
                await Sleeper(self._clock).sleep(0.01)  # SQLite may fail a try without waiting
                if not self.is_up or self._clock.now() >= give_up_at:
                    raise

    async def _in_thread(self, run: Callable[[], T], seconds: int) -> T:
        """Wait for the thread, but not for ever, since a stalled disk raises no error.

        We count the seconds one by one, so that a stall of our own process counts as only one.
        """
        clock = self._clock
        task = Task(clock, Sleeper(clock), partial(clock.in_thread, run, self._thread))
        for _ in range(seconds):
            if await task.ends_within(1):
                return task.result()
        raise StoreError(f"no reply within {seconds} s")

    async def _probe(self) -> None:
        try:
            await self._clock.in_thread(self.store.probe, self._thread)
        except Exception as error:
            self._call_later(_PROBE_EVERY, self._start_working)
            self._listener.store_failed(self.store, error, first=False)
        else:
            self.is_up = not self._closing
            if self._follower:
                self._follower.announce_pauses()
            self._listener.store_is_back(self.store)

    def _call_later(self, seconds: float, method: Callable[[], object]) -> None:
        """Set a timer for a method, unless it has one or the client is closing."""

        def fire() -> None:
            del self._timers[method]
            method()

        if not self._closing and method not in self._timers:
            self._timers[method] = self._clock.call_later(seconds, fire)

    def _stopwatch(self) -> Callable[[], float]:
        """Time a call's wait in the queue, which must not lengthen a pause or a copy's life."""
        queued = self._clock.now()
        return lambda: self._clock.now() - queued
