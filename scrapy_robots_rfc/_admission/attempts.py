"""One attempt at an origin's robots.txt, and what it changes."""

from dataclasses import replace
from math import inf
from typing import Protocol

from cachetools import LRUCache

from .._core.answers import Answer
from .._core.refresh import MANY_REFUSING, OriginRefresh, hold_for
from .._core.sockets import PATIENCE
from .._runtime.clock import Clock
from .copies import Copies
from .errors import GivenUp
from .events import Listener
from .hosts import Hosts
from .owners import Job
from .room import WaitingRoom
from .turns import Turns

# While pages download, retries are spread out, so that dead hosts do not take the CPU at once.
_RETRY_SPACING = 0.02
_SHORTEST_TIMEOUT = 5.0


class Source(Protocol):
    """Where answers come from: the crawl's own downloader, and its HTTP cache."""

    replaying: bool  # the crawl is an offline replay

    async def fetch(self, job: Job, timeout: float) -> Answer: ...

    async def cached(self, job: Job) -> Answer | None: ...

    async def announce(self, job: Job, known: OriginRefresh) -> None:
        """Tell the user's code of a new copy."""


class Attempts:
    """Asks a site for robots.txt, and turns the answer into what we know of the origin."""

    def __init__(
        self,
        clock: Clock,
        source: Source,
        copies: Copies,
        hosts: Hosts,
        turns: Turns,
        room: WaitingRoom,
        listener: Listener,
    ) -> None:
        self._clock = clock
        self._source = source
        self._copies = copies
        self._hosts = hosts
        self._turns = turns
        self._room = room
        self._listener = listener
        self._next_retry = -inf
        self._refusing: LRUCache[str, bool] = LRUCache(50 * MANY_REFUSING)

    async def make(self, job: Job, known: OriginRefresh) -> tuple[OriginRefresh, Answer]:
        began, timeout = self._clock.now(), job.options.timeout
        if job.hold_ends is not None:
            await self._prepare_retry(job)
            timeout = min(timeout, max(job.hold_ends - self._clock.now(), _SHORTEST_TIMEOUT))
        try:
            answer = await self._fetch(job, timeout)
            if answer.problem:
                known = await self._after_failure(job, known, answer, began)
            else:
                known = await self._copies.read(answer, self._clock.now())
            delay = await self.learn_delay(job, known)
        finally:
            self._turns.give_back(job.turn)
        if known.robots and known.outage:  # or every turn of a delayed host would go to an attempt
            known.until += delay
        await self.tell(job, answer, known)
        return known, answer

    async def replay(self, job: Job) -> OriginRefresh:
        """Nothing reaches the site in an offline replay, so a miss must not block it."""
        answer = await self._source.cached(job)
        answer = answer or Answer(job.origin.robots_url, source="httpcache")
        known = await self._copies.read(answer, self._clock.now())
        known.replayed = True
        await self.tell(job, answer, known)
        return known

    async def learn_delay(self, job: Job, known: OriginRefresh) -> float:
        """Learn a copy's delay before anything else can leave for its host, and return it."""
        host = self._hosts.get(job.origin.host)
        if robots := known.robots:
            if self._copies.needs_preparing(robots, job.cause.tokens):
                await self._copies.prepare(robots, job.cause.tokens)
            delay = job.options.delay_for(robots.policy(job.cause.tokens).crawl_delay)
            self._turns.learn(host, job.origin.name, known.digest, delay)
        return host.delay

    async def tell(self, job: Job, answer: Answer, known: OriginRefresh) -> None:
        self._listener.answered(job, answer, known)
        if not answer.problem:
            await self._source.announce(job, known)

    async def _prepare_retry(self, job: Job) -> None:
        if not self._room.is_quiet(1):
            self._next_retry = max(self._next_retry + _RETRY_SPACING, self._clock.now())
            await job.sleep_until(self._next_retry)
        # The waiters take turns as the cause, so that one dead proxy cannot fail them all.
        job.retries += 1
        if waiters := list(job.waiters):
            job.cause = waiters[job.retries % len(waiters)]

    async def _fetch(self, job: Job, timeout: float) -> Answer:
        began = self._clock.now()
        try:
            answer = await self._source.fetch(job, timeout)
        except GivenUp:
            if self._hosts.get(job.origin.host).is_given_up(self._clock.now()):
                raise
            answer = Answer(job.origin.robots_url, problem="it redirects to a host that refuses us")
        job.slow = answer.status is None and self._clock.now() - began > PATIENCE
        job.wants_another = answer.proxied
        if answer.refused:
            self._refusing[job.origin.name] = True
        elif self._refusing:
            self._refusing.pop(job.origin.name, None)
        return answer

    async def _after_failure(
        self, job: Job, known: OriginRefresh, answer: Answer, began: float
    ) -> OriginRefresh:
        if not known.robots and (cached := await self._source.cached(job)):
            known = replace(await self._copies.read(cached, began), fetched=-inf)
            await self.tell(job, cached, known)
        hold = hold_for(answer, job.hold, len(self._refusing))
        return known.failed(answer, began, self._clock.now(), hold)
