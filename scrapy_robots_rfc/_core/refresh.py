"""What we know of an origin, and when to ask again (RFC 9309 2.3.1.4, 2.4)."""

from dataclasses import dataclass, replace
from math import inf

from .._rfc.robots import RobotsTxt
from .answers import Answer
from .lifetime import DAY

REST_AFTER_GIVING_UP = 300.0
UNKNOWN_NAME_HOLD = 10.0
# A refused connection may be a restart. Where many hosts refuse, it is a list of dead ones.
MANY_REFUSING = 20
DEAD_LIST_HOLD = 15.0

_LONGEST_STEP = 30.0
_ROUNDING = 0.25  # times shared with other processes come back slightly moved
_FORGET_OUTAGE_AFTER = 60.0


def hold_for(answer: Answer, hold: float, refusing: int) -> float:
    """Return how long requests wait out this failure, with `refusing` origins refusing."""
    if not answer.absent:
        return hold
    if not answer.refused:
        return min(hold, UNKNOWN_NAME_HOLD)
    return min(hold, DEAD_LIST_HOLD) if refusing > MANY_REFUSING and not answer.proxied else hold


@dataclass(frozen=True, slots=True)
class Outage:
    """A run of failed attempts."""

    since: float
    hold_ends: float
    attempts: int
    problem: str
    error: BaseException | None = None
    refused: bool = False  # nothing listens at that address


@dataclass(slots=True, eq=False)
class OriginRefresh:
    """The last good copy, if any, and the outage since, if any.

    Before `until` the origin is fresh, held or given up. From then on it is due.
    """

    until: float = -inf
    robots: RobotsTxt | None = None
    digest: str | None = None
    fetched: float = -inf
    outage: Outage | None = None
    replayed: bool = False  # good for an offline replay only
    weight: int = 0  # its bytes, as the cache last counted them
    weighed: object = None  # the newest policy in that count

    @property
    def is_held(self) -> bool:
        """Whether requests wait: there is no copy, and the next attempt falls within the hold."""
        if self.robots or not self.outage:
            return False
        return self.until <= self.outage.hold_ends + _ROUNDING

    def can_judge(self, now: float) -> bool:
        return now < self.until and (self.robots is not None or not self.is_held)

    def failed(self, answer: Answer, began: float, now: float, hold: float) -> "OriginRefresh":
        """Keep the last good copy, and choose the time of the next attempt."""
        assert answer.problem
        since, attempts = now, 1
        watched = began - self.until < _FORGET_OUTAGE_AFTER
        if self.outage and watched and (self.robots or self.is_held):
            since, attempts = self.outage.since, self.outage.attempts + 1
        outage = Outage(since, since + hold, attempts, answer.problem, answer.error, answer.refused)

        until = now + min(2.0 ** min(attempts - 1, 10), _LONGEST_STEP)
        if not self.robots:
            # The last attempt comes at the very end of the hold, so that all of it counts.
            end = outage.hold_ends
            until = min(until, end) if now < end else now + REST_AFTER_GIVING_UP
        until = max(until, now + min(answer.retry_after or 0, DAY))
        return replace(self, until=until, outage=outage)
