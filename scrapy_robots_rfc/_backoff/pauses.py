"""When a host lets no request leave: the pauses that it orders, and those that we choose."""

from math import inf
from typing import NamedTuple

_REMEMBERED_FOR = 600.0  # after its last pause, a host's back-off is kept for this long
_QUIET = 60.0  # after this long without a pause, the next one is logged as a new episode


class Setback(NamedTuple):
    """What a failure has led to."""

    pause: float = 0.0  # the seconds of a new pause
    is_new_episode: bool = False
    dropping: float = 0.0  # for how long the host is given up, if this failure decided that


class Pauses:
    """Whether a host is paused, is being probed, or is given up. `Backoff` decides when."""

    def __init__(self) -> None:
        self.ordered_until = -inf  # by the site, with Retry-After
        self.dropping_until = -inf  # while the host is given up
        self.began = -inf  # the latest pause
        self.is_probing = False  # the first request after a pause goes alone
        self._chosen_until = -inf

    @property
    def until(self) -> float:
        return max(self.ordered_until, self._chosen_until)

    @property
    def stopped_until(self) -> float:
        return max(self.ordered_until, self._chosen_until, self.dropping_until)

    def is_forgettable(self, now: float) -> bool:
        return now > self.stopped_until + _REMEMBERED_FOR

    def state(self) -> tuple[float, float]:
        return self.until, self.dropping_until

    def setback_since(self, before: tuple[float, float], now: float) -> Setback:
        """Compare with an earlier `state`. Each request in flight may repeat the same order."""
        until, dropping_until = before
        is_new = self.until > (now if until <= now else until + 1)
        pause = self.until - now if is_new else 0.0
        dropping = self.dropping_until - now if dropping_until <= now < self.dropping_until else 0.0
        return Setback(pause, is_new and now > max(before) + _QUIET, dropping)

    def obey(self, now: float, seconds: float, longest: float, clamps: bool) -> None:
        """Keep a pause that the site asked for. Past `longest` we clamp it, or drop requests."""
        if seconds > longest and clamps:
            seconds = longest
        elif seconds > longest:
            self.drop(now, seconds)
        self.ordered_until = max(self.ordered_until, now + seconds)
        self.began = now
        self.is_probing = True

    def wait(self, now: float, seconds: float) -> None:
        self._chosen_until = now + seconds
        self.began = now
        self.is_probing = True

    def cut_short(self, now: float) -> None:
        self._chosen_until = min(self._chosen_until, now)

    def stop_waiting(self, now: float) -> None:
        self.cut_short(now)
        self.is_probing = self.is_probing and now < self.ordered_until

    def drop(self, now: float, seconds: float) -> None:
        self.dropping_until = max(self.dropping_until, now + seconds)

    def drops_by_order(self, now: float) -> bool:
        """Whether the site has ordered too long a pause, so that not even a sample may leave."""
        return now < self.dropping_until <= self.ordered_until

    def stop_dropping(self, now: float) -> None:
        if not self.drops_by_order(now):
            self.dropping_until = min(self.dropping_until, now)

    def ended(self, sent: float) -> None:
        """Note that a request has ended in any way. If it was the probe, others may go again."""
        if sent > self.began:
            self.is_probing = False


class Proxies:
    """The several proxies through which a crawl reaches one host, and those that it has blocked.

    A Retry-After may be meant for one address only, and the others should not wait for it.
    """

    _MOST = 1000

    def __init__(self, first: int) -> None:
        self._is_blocked = {first: False}  # by a hash, since a proxy's URL may hold a password

    def used(self, proxy: object) -> None:
        if len(self._is_blocked) < self._MOST:
            self._is_blocked.setdefault(hash(proxy), False)

    def is_blocked(self, proxy: object) -> bool:
        return self._is_blocked.get(hash(proxy), False)

    def note(self, proxy: object, is_blocked: bool) -> None:
        if hash(proxy) in self._is_blocked:
            self._is_blocked[hash(proxy)] = is_blocked

    @property
    def are_all_blocked(self) -> bool:
        return all(self._is_blocked.values())
