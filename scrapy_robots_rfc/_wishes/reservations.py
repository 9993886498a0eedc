"""Getting an origin's tdmrep.json in the way of its robots.txt: one job, a copy, the stores."""

from dataclasses import dataclass
from functools import partial

from .._admission.assembly import Assembly
from .._admission.attempts import Attempts, Source
from .._admission.copies import LARGEST_ON_THE_LOOP, Copies
from .._admission.events import Listener
from .._admission.origins import Origins
from .._admission.owners import Job, Trip
from .._admission.sharing import SharedCopies
from .._core.answers import Answer
from .._core.decision import decide
from .._core.refresh import OriginRefresh
from .._rfc.robots import RobotsTxt
from .._runtime.clock import Clock
from .._usage.tdmrep import PATH, TdmRep, can_refuse

# Three attempts. Most sites have no such file, and some answer every unknown path with an error.
LONGEST_HOLD = 3.0

_SILENT = TdmRep([])
_A_COPY = RobotsTxt.parse(b"")  # `OriginRefresh` tells a copy from none by its `robots`


@dataclass(slots=True, eq=False)
class Reserved(OriginRefresh):
    """A copy of tdmrep.json."""

    file: TdmRep = _SILENT


class _Files(Copies):
    """The copies of tdmrep.json that one crawler has in memory."""

    async def read(self, answer: Answer, fetched: float) -> Reserved:
        file = _SILENT
        if (body := answer.body) and len(body) > LARGEST_ON_THE_LOOP:
            file = await self._clock.in_thread(partial(TdmRep.parse, body))
        elif body:
            file = TdmRep.parse(body)
        return Reserved(fetched + self.ttl, _A_COPY, answer.digest, fetched, file=file)

    def _bytes_of(self, known: OriginRefresh) -> int:
        return known.file.size() if isinstance(known, Reserved) else 0


class _Attempts(Attempts):
    """Attempts at a file that holds no delay, and is not waited for long."""

    async def learn_delay(self, job: Job, known: OriginRefresh) -> float:
        return job.cause.host.delay

    async def make(self, job: Job, known: OriginRefresh) -> tuple[OriginRefresh, Answer]:
        job.hold = min(job.hold, LONGEST_HOLD)
        return await super().make(job, known)


class Reservations:
    """Owns the copies of tdmrep.json, and the jobs that fetch them."""

    def __init__(
        self, clock: Clock, parts: Assembly, source: Source, listener: Listener, size: int
    ) -> None:
        self._room = parts.room
        self._files = files = _Files(size, parts.copies.ttl, clock)
        shared = None
        if parts.link and parts.leases is not None:
            shared = SharedCopies(parts.link, parts.leases, files, clock, PATH)
        attempts = _Attempts(clock, source, files, parts.hosts, parts.turns, parts.room, listener)
        self._origins = Origins(clock, files, attempts, shared, listener, source.replaying, {})
        parts.other_files.append(self._origins)

    async def file_for(
        self, trip: Trip, robots: OriginRefresh, purposes: tuple[str, ...]
    ) -> TdmRep | None:
        """Return the origin's file, unless it is missing, of no use, or not ours to fetch."""
        if not can_refuse(purposes):
            return None
        known = self._files.current(trip.origin, not robots.replayed)
        if known is None and may_fetch(trip, robots, trip.origin.name + PATH):
            known = await self._wait_for(trip, not robots.replayed)
        return known.file if isinstance(known, Reserved) else None

    async def _wait_for(self, trip: Trip, live: bool) -> OriginRefresh:
        trip.awaits_copy = True  # which keeps the origin's backlog in the scheduler
        self._room.enter(trip)
        known = await self._origins.wait_for(trip, live)
        if trip.next_after_copy is not None:  # or a short-lived robots.txt would serve no page
            trip.next_after_copy = trip.host.sent
        return known


def may_fetch(trip: Trip, known: OriginRefresh, url: str) -> bool:
    decision = decide(trip.host.options, known.robots, trip.tokens, url)
    return decision.outcome in ("allowed", "overridden")
