"""What we know of an origin, and when to ask again (RFC 9309 2.3.1.4, 2.4)."""

from dataclasses import dataclass, replace

from .answers import Answer
from .robots import Policy, RobotsTxt

DAY = 86400.0
SHORTEST_MAX_AGE = 60.0
ABSENT_HOLD = 10.0
REST_AFTER_GIVING_UP = 300.0
LONGEST_BACKOFF = 30.0

_ROUNDING = 0.25  # times shared with other processes come back slightly moved
_FORGET_OUTAGE_AFTER = 60.0


@dataclass(frozen=True, slots=True)
class Outage:
    since: float
    attempts: int
    problem: str
    absent: bool
    error: BaseException | None = None

    def hold_ends(self, hold: float) -> float:
        return self.since + (min(hold, ABSENT_HOLD) if self.absent else hold)


@dataclass(slots=True, eq=False)
class Entry:
    """The last good copy, if any, and the outage since, if any."""

    until: float  # nobody asks the site again before this time
    robots: RobotsTxt | None = None
    digest: str | None = None
    fetched: float = float("-inf")
    outage: Outage | None = None
    replayed: bool = False  # good for an offline replay only
    weighed: Policy | None = None  # the newest policy that the cache's byte count includes

    def is_holding(self, hold: float) -> bool:
        """Whether requests should wait: no copy, and the next attempt falls within the hold."""
        if self.robots or not self.outage:
            return False
        return self.until <= self.outage.hold_ends(hold) + _ROUNDING


def lifetime(max_age: float | None, ttl: float) -> float:
    return ttl if max_age is None else min(ttl, max(max_age, SHORTEST_MAX_AGE))


def after_success(answer: Answer, now: float, ttl: float) -> Entry:
    robots = RobotsTxt.parse(answer.body or b"")
    return Entry(now + lifetime(answer.max_age, ttl), robots, answer.digest, now)


def after_failure(
    known: Entry | None, answer: Answer, began: float, now: float, hold: float
) -> Entry:
    """Keep the last good copy, and choose the time of the next attempt."""
    assert answer.problem
    known = known or Entry(now)
    since, attempts = now, 1
    recent = began - known.until < _FORGET_OUTAGE_AFTER
    if known.outage and recent and (known.robots or known.is_holding(hold)):
        since, attempts = known.outage.since, known.outage.attempts + 1
    outage = Outage(since, attempts, answer.problem, answer.absent, answer.error)

    until = now + min(2.0 ** min(attempts - 1, 10), LONGEST_BACKOFF)
    if not known.robots:
        # The last attempt comes at the very end of the hold, so that all of it counts.
        end = outage.hold_ends(hold)
        until = min(until, end) if now < end else now + REST_AFTER_GIVING_UP
    until = max(until, now + min(answer.retry_after or 0, DAY))
    return replace(known, until=until, outage=outage)
