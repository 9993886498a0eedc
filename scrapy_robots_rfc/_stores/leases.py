"""The turns and claims that this worker holds in a store."""

from collections.abc import Callable
from functools import partial
from math import inf

from .._runtime.clock import Cancel, Clock
from .link import Call, Link
from .protocols import LEASE, Found

_RENEW_EVERY = LEASE / 4
_MARGIN = 2.0  # for a request to reach its server after the last look at the lease
_GRACE = 0.5  # how late a worker may be and keep its place in a host's line


class Lease:
    """One request to a store for a turn or a claim, and what came of it."""

    __slots__ = ("found", "key", "pending", "renew", "retry_in", "until")

    def __init__(self, key: str, renew: Call) -> None:
        self.key = key
        self.renew = renew
        self.pending = True
        self.until = -inf
        self.retry_in = 0.0  # for a turn that was refused
        self.found: Found | None = None  # for a claim


class Leases:
    """Asks for leases, and keeps them alive until they are given back."""

    def __init__(self, link: Link, clock: Clock) -> None:
        self._link = link
        self._store = link.store
        self._clock = clock
        self._held: dict[Lease, None] = {}
        self._in_line: dict[str, tuple[float, float]] = {}  # host: when we are due, our grace
        self._cancel_renewal: Cancel | None = None

    def __len__(self) -> int:
        return len(self._held) + len(self._in_line)

    def is_good(self, lease: Lease) -> bool:
        """Whether a request may leave on it. A process that stalled may have lost its turn."""
        return not self._link.is_up or self._clock.now() < lease.until - _MARGIN

    def take_turn(
        self, host: str, delay: float, longest_pause: float, wake: Callable[[], None]
    ) -> Lease:
        lease = self._hold(Lease(host, partial(self._store.renew_turn, host)))
        # A busy process that keeps coming late would never be served, so it asks for more grace.
        due, grace = self._in_line.get(host, (inf, _GRACE))
        grace = min(max(grace, self._clock.now() - due + _GRACE), LEASE / 2)

        def on_reply(retry_in: float | None, began: float) -> None:
            lease.pending, lease.retry_in = False, retry_in or 0.0
            if not retry_in:
                lease.until = began + LEASE
                self._in_line.pop(host, None)
            elif lease in self._held:
                del self._held[lease]
                self._in_line[host] = began + retry_in, grace
            wake()

        self._link.send(partial(self._store.take_turn, host, delay, grace, longest_pause), on_reply)
        return lease

    def give_back_turn(self, lease: Lease, delay: float, used: bool) -> None:
        self._let_go(lease)
        if not lease.retry_in:
            self._link.send(partial(self._store.give_back_turn, lease.key, delay, used))
        if lease.pending:  # the answer may yet be a place in the line
            self._link.send(partial(self._store.leave_line, lease.key))

    def leave_line(self, host: str) -> None:
        if self._in_line.pop(host, None):
            self._link.send(partial(self._store.leave_line, host))

    def look_up(self, origin: str, ttl: float, wake: Callable[[], None]) -> Lease:
        lease = self._hold(Lease(origin, partial(self._store.renew_claim, origin)))

        def on_reply(found: Found | None, began: float) -> None:
            lease.pending, lease.found = False, found
            if found and found.claimed:
                lease.until = began + LEASE
            wake()

        self._link.send(partial(self._store.look_up, origin, ttl), on_reply)
        return lease

    def release_claim(self, lease: Lease) -> None:
        self._let_go(lease)
        if lease.pending or (lease.found and lease.found.claimed):
            self._link.send(partial(self._store.release_claim, lease.key))

    def close(self) -> None:
        if self._cancel_renewal:
            self._cancel_renewal()

    def _hold(self, lease: Lease) -> Lease:
        self._held[lease] = None
        if not self._cancel_renewal:
            self._cancel_renewal = self._clock.call_later(_RENEW_EVERY, self._renew)
        return lease

    def _let_go(self, lease: Lease) -> None:
        self._held.pop(lease, None)

    def _renew(self) -> None:
        self._cancel_renewal = None
        if self._held:
            self._cancel_renewal = self._clock.call_later(_RENEW_EVERY, self._renew)
        aging = self._clock.now() + LEASE - _RENEW_EVERY
        for lease in [lease for lease in self._held if -inf < lease.until < aging]:
            self._link.send(lease.renew, partial(_renewed, lease), first=True)


def _renewed(lease: Lease, still_ours: bool | None, began: float) -> None:
    lease.until = began + LEASE if still_ours else -inf
