"""What the throttle measures: a host's responses, its noise and its quota."""

from dataclasses import dataclass
from math import inf

CHANCE = 1e-4  # what is less likely than this is not taken for bad luck
FEW = 8  # fewer successes than this show no rate

# The share of failures that we tolerate grows with the noise, so that chance seldom slows a host.
_TOLERATED = 0.05
_TOLERATED_PER_NOISE = 0.3
_MOST_NOISE = 0.9
_FADING = 0.7  # the weight that earlier measurements keep beside a new one
_CHANGED = 0.2  # a measurement that differs from the noise by this much replaces it


@dataclass(slots=True)
class Count:
    """The successes and the failures since a moment."""

    since: float = -inf
    successes: float = 0
    failures: float = 0

    @property
    def requests(self) -> float:
        return self.successes + self.failures

    @property
    def share(self) -> float:
        return self.failures / (self.requests or 1)

    def rate(self, until: float) -> float:
        return self.successes / max(until - self.since, 1e-3)


class Noise:
    """Owns the share of requests that fail at any rate, from random errors and broken pages."""

    def __init__(self) -> None:
        self._seen = Count()

    @property
    def share(self) -> float:
        return min(self._seen.share, _MOST_NOISE)

    @property
    def tolerated(self) -> float:
        """The share of failures that is no reason to slow down."""
        return self.share + (_TOLERATED + _TOLERATED_PER_NOISE * self.share) * (1 - self.share)

    @property
    def is_slight(self) -> bool:
        return self.share <= _TOLERATED / 2

    def learn(self, seen: Count) -> None:
        """Take in requests that were too slow for a limiter to reject.

        If they do not fit the noise so far, it has changed or was a limiter's work, and is dropped.
        """
        is_too_clean = not seen.failures and (1 - self.share) ** seen.successes < _TOLERATED
        weight = 0.0 if is_too_clean or abs(seen.share - self.share) >= _CHANGED else _FADING
        self._seen.successes = self._seen.successes * weight + seen.successes
        self._seen.failures = self._seen.failures * weight + seen.failures

    def note_run(self, successes: int) -> None:
        """Lower the noise if so many successes in a row are unlikely, as after a broken section."""
        if (1 - self.share) ** successes < _TOLERATED**2:
            self._seen.failures *= _FADING


class Quota:
    """Owns what a host's outages show of a limiter that allows so many requests in each window.

    Such a limiter looks like an outage that comes after the same number of successes each time.
    """

    def __init__(self, successes: int) -> None:
        self.window = Count(successes=successes)  # since the last outage ended
        self.size = 0.0  # the successes before the last outage
        self.first_rate = 0.0  # 0 unless we take the host to have a quota
        self._alike = 0  # windows in a row that had the size of the one before
        self._alike_needed = 1

    def end_window(self, now: float, last_failure: float) -> float:
        """Note the end of an outage. Return the quota's rate, or 0 if there is no sign of one."""
        successes = self.window.successes
        rate = self.window.rate((last_failure + now) / 2)
        # A limiter serves the same rate however slowly we ask. A host that comes and goes does not.
        is_alike = abs(successes - self.size) <= 1 + self.size / FEW
        self._alike = self._alike + 1 if is_alike else 0
        if rate < self.first_rate / 2:
            self.first_rate = 0.0
            self._alike_needed *= 4  # its windows are all alike too, and each mistake wastes some
        elif self._alike >= self._alike_needed:
            self.first_rate = self.first_rate or rate
        self.window = Count(now)
        self.size = successes
        return rate if self.first_rate else 0.0
