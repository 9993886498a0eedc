"""Reading the purposes and hours in a robots.txt, which a crawl otherwise skips."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from weakref import WeakKeyDictionary

from .._admission.copies import LARGEST_ON_THE_LOOP, Copies
from .._admission.owners import Trip
from .._core.refresh import OriginRefresh
from .._rfc.internal import group_of, has_prepared_purposes, prepare_purposes, text_of
from .._rfc.robots import Policy, RobotsTxt
from .._runtime.clock import Clock
from .._usage.hours import VisitingHours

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
            if group_of(policy) not in by_group:
                by_group[group_of(policy)] = VisitingHours.of(policy)

        if group_of(policy) not in by_group:
            await self._run(policy, read)
        return by_group[group_of(policy)]

    async def prepare_purposes(
        self, trip: Trip, known: OriginRefresh, policy: Policy, purposes: tuple[str, ...]
    ) -> None:
        """Do the work that the policy's first answer for these purposes would."""
        if not has_prepared_purposes(policy, purposes):
            await self._run(policy, partial(prepare_purposes, policy, purposes))
            self._copies.weigh_again(trip.origin, known, policy)

    async def _run(self, policy: Policy, read: Callable[[], None]) -> None:
        if len(text_of(policy)) > LARGEST_ON_THE_LOOP:
            await self._clock.in_thread(read, _THREAD)
        else:
            read()
