"""Getting an origin's rules: one job serves every request that waits for them."""

from .._core.refresh import OriginRefresh
from .._runtime.clock import Clock
from .._runtime.sleeper import Sleeper
from .attempts import Attempts
from .copies import Copies
from .errors import Closing, InternalError, Interruption
from .events import Listener
from .owners import Job, Trip
from .sharing import SharedCopies

# How often the store is asked whether another worker has finished its fetch.
_FIRST_ASK, _SLOWEST_ASK = 0.02, 0.5


class Origins:
    """The running jobs. Each belongs to no request, and stops once none waits for it."""

    def __init__(
        self,
        clock: Clock,
        copies: Copies,
        attempts: Attempts,
        shared: SharedCopies | None,
        listener: Listener,
        replaying: bool,
        jobs: dict[str, Job],
    ) -> None:
        self._clock = clock
        self._copies = copies
        self._attempts = attempts
        self._shared = shared
        self._listener = listener
        self._replaying = replaying
        self._jobs = jobs  # by origin
        self._running = 0
        self._closer = Sleeper(clock)

    async def wait_for(self, trip: Trip, live: bool = False) -> OriginRefresh:
        """Return something to judge by. `live` refuses a copy that is good only for a replay."""
        while True:
            if trip.stopped:
                raise trip.stopped
            job = self._jobs.get(trip.origin.name)
            if job is None or job.stopped:
                job = Job(self._clock, trip, self._replaying and not live)
                self._jobs[trip.origin.name] = job
                self._running += 1
                self._clock.start(self._run(job))
                trip.leads = live
            job.waiters[trip] = None
            job.served = max(job.served, len(job.waiters))
            try:
                while job.result is None:
                    await trip.sleep()
            finally:
                del job.waiters[trip]
                if not job.waiters and job.result is None:
                    job.stop(Closing())
            if isinstance(job.result, Interruption):
                raise type(job.result)(*job.result.args)  # one each, or tracebacks would pile up
            if not (live and job.result.replayed):
                return job.result

    async def join(self) -> None:
        while self._running:
            await self._closer.sleep()

    async def _run(self, job: Job) -> None:
        try:
            if job.replay:
                known = await self._attempts.replay(job)
                self._copies.keep(job.origin, known)
            else:
                known = await self._settle(job)
            job.result = known
        except Interruption as interruption:
            job.result = interruption
        except Exception as error:
            job.result = InternalError(f"could not get {job.origin.robots_url}: see the log")
            self._listener.crashed(job.origin.robots_url, error)
        finally:
            job.result = job.result or Closing()
            if self._jobs.get(job.origin.name) is job:
                del self._jobs[job.origin.name]
            self._running -= 1
            for sleeper in (*job.waiters, self._closer):
                sleeper.wake()
        self._listener.settled(job)

    async def _settle(self, job: Job) -> OriginRefresh:
        """Try until there is a copy, or the hold is over (RFC 9309 2.3.1.4)."""
        known = self._copies.peek(job.origin)
        if known is None or known.replayed:
            known = OriginRefresh()
        # The cache may drop the origin while we wait, so what we know is carried along.
        while (known := await self._renew(job, known)).is_held:
            assert known.outage
            if job.hold_ends is None:
                self._listener.holding(job, known)
            job.hold_ends = known.outage.hold_ends
            await job.sleep_until(known.until)
        return known

    async def _renew(self, job: Job, known: OriginRefresh) -> OriginRefresh:
        """Return current knowledge, from an attempt of our own or of another worker."""
        shared, ask_in = self._shared, _FIRST_ASK
        while True:
            claim = shared and shared.look_up(job)
            try:
                while claim and claim.pending:
                    await job.sleep()
                found = claim.found if claim else None
                if shared and found:
                    known, news = await shared.merge(job, known, found)
                    for answer in news:
                        await self._attempts.tell(job, answer, known)
                if known.robots:  # even a stale copy says how long to wait before asking
                    await self._attempts.learn_delay(job, known)
                if known.until <= self._clock.now():
                    # One that only reports waits for one attempt at most, so for its own.
                    if found and not found.claimed and job.options.enforces:
                        await job.sleep(ask_in)
                        ask_in = min(ask_in * 1.5, _SLOWEST_ASK)
                        continue
                    known, answer = await self._attempts.make(job, known)
                    if shared:
                        shared.save(job, known, answer)
                self._copies.keep(job.origin, known)
                return known
            finally:
                if shared and claim:
                    shared.release(claim)
