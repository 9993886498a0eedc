"""Reading the purposes and hours in a robots.txt, which a crawl otherwise skips."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from weakref import WeakKeyDictionary

from .._admission.copies import LARGEST_ON_THE_LOOP, Copies
from .._admission.owners import Trip
from .._core.refresh import OriginRefresh
from .._rfc.robots import Policy, RobotsTxt
from .._runtime.clock import Clock
from .._signals.hours import VisitingHours

# One thread, so that the requests which meet a new file together do not each read it.
_THREAD = ThreadPoolExecutor(1, "robotstxt-wishes")


class Readings:
    """Owns the visiting hours of the copies in memory, and reads large files in a thread."""

    def __init__(self, clock: Clock, copies: Copies) -> None:
        self._clock = clock
        self._copies = copies
        self._hours: WeakKeyDictionary[RobotsTxt, dict[str | None, VisitingHours]] = (
            WeakKeyDictionary()
        )

    async def hours(self, robots: RobotsTxt, policy: Policy) -> VisitingHours:
        by_group = self._hours.setdefault(robots, {})

        def read() -> None:
            if policy._group not in by_group:
                by_group[policy._group] = VisitingHours.of(policy)

        if policy._group not in by_group:
            await self._run(policy, read)
        return by_group[policy._group]

    async def prepare_purposes(
        self, trip: Trip, known: OriginRefresh, policy: Policy, purposes: tuple[str, ...]
    ) -> None:
        """Do the work that the policy's first answer for these purposes would."""
        if not policy._has_answered(purposes):
            await self._run(policy, partial(policy._prepare_answers, purposes))
            self._copies.weigh_again(trip.origin, known, policy)

    async def _run(self, policy: Policy, read: Callable[[], None]) -> None:
        if len(policy._text) > LARGEST_ON_THE_LOOP:
            await self._clock.in_thread(read, _THREAD)
        else:
            read()
