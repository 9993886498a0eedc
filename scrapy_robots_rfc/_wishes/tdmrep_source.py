"""Asking a site for tdmrep.json, through the crawl's own downloader."""

from dataclasses import replace

from .._admission.errors import GivenUp
from .._admission.owners import Job
from .._core.answers import Answer
from .._core.refresh import OriginRefresh
from .._crawl.wiring import Wiring
from .._rfc.origins import origin_of
from .._usage.tdmrep import PATH, SIZE_LIMIT
from .reservations import may_fetch


class TdmRepSource:
    """Fetches as for robots.txt, except that each redirect needs a verdict."""

    def __init__(self, wiring: Wiring) -> None:
        self._fetcher = wiring.fetcher
        self._questions = wiring.questions
        self._copies = wiring.parts.copies
        self._origins = wiring.parts.origins
        self._turns = wiring.parts.turns
        self.replaying = wiring.fetcher.replaying

    async def fetch(self, job: Job, timeout: float) -> Answer:
        url = job.origin.name + PATH
        return _bounded(await self._fetcher.fetch(job, timeout, url, self._may_follow))

    async def cached(self, job: Job) -> Answer | None:
        answer = await self._fetcher.cached(job, job.origin.name + PATH)
        return answer and _bounded(answer)

    async def announce(self, job: Job, known: OriginRefresh) -> None:
        """No signal stands for this file."""

    async def _may_follow(self, job: Job, url: str) -> bool:
        origin = origin_of(url)
        assert origin
        self._turns.give_back(job.turn)  # another robots.txt on the same host may need it
        with self._questions.trip(job.cause.request, origin) as trip:
            if trip.host.options.exempt:
                return True
            job.trip, trip.stopped = trip, job.stopped  # so that the job's stop ends this wait
            try:
                known = self._copies.current(origin, True)
                known = known or await self._origins.wait_for(trip, True)
            except GivenUp:
                return False
            finally:
                job.trip = None
            if self._copies.needs_preparing(known.robots, trip.tokens):
                await self._copies.prepare(known.robots, trip.tokens)
            return may_fetch(trip, known, url)


def _bounded(answer: Answer) -> Answer:
    """Keep no more than shows that a file is too large, and keep it for the whole TTL."""
    return replace(answer, body=answer.body and answer.body[: SIZE_LIMIT + 1], max_age=None)
