"""Getting an origin's rules: one job serves every request that waits for them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from scrapy import Request
from scrapy.settings import BaseSettings

from .._rfc import freshness
from .._rfc.answers import Answer
from .._rfc.freshness import Entry
from .._rfc.origins import Origin
from .config import Config
from .copies import Copies
from .fetcher import Fetcher
from .lobby import Lobby, Seat
from .pacer import SIBLING_WAIT
from .waits import Closing, Tasks, Wait

# Retries are spread out, so that hundreds of dead hosts do not take the CPU all at once.
_RETRY_SPACING = 0.02
_SHORTEST_TIMEOUT = 5.0


class Listener(Protocol):
    async def on_answer(self, job: Job, answer: Answer, entry: Entry) -> None: ...
    def on_copy(self, job: Job, entry: Entry) -> float: ...
    def on_hold(self, job: Job, entry: Entry) -> None: ...
    def on_open(self, job: Job) -> None: ...
    def on_done(self, job: Job, entry: Entry | None) -> None: ...


@dataclass(slots=True, eq=False)
class Job:
    origin: Origin
    cause: Request
    replay: bool
    waiters: list[tuple[Request, Wait]]
    hold_ends: float | None = None
    retries: int = 0
    wants_another: bool = False  # a request that may come with another proxy


class Rules:
    def __init__(
        self,
        config: Config,
        settings: BaseSettings,
        copies: Copies,
        source: Fetcher,
        lobby: Lobby,
        tasks: Tasks,
        clock: Callable[[], float],
        listener: Listener,
    ) -> None:
        self._config = config
        self._copies = copies
        self._fetcher = source
        self._lobby = lobby
        self._tasks = tasks
        self._clock = clock
        self._listener = listener
        self._httpcache = settings.getbool("HTTPCACHE_ENABLED")
        self._next_retry = clock()
        self.replaying = self._httpcache and settings.getbool("HTTPCACHE_IGNORE_MISSING")
        self.dead_in_a_row = 0  # among first attempts
        self.jobs: dict[str, dict[str, Job]] = {}  # by host, then by origin

    def current(self, origin: Origin, live: bool = False) -> Entry | None:
        """Return the entry if a request can be judged by it at once."""
        entry = self._copies.peek(origin.name)
        if entry is None or entry.until <= self._clock() or (live and entry.replayed):
            return None
        return None if entry.is_holding(self._config.hold) else entry

    def is_pending(self, origin: Origin) -> bool:
        """Whether a request for the origin would only wait."""
        job = self.jobs.get(origin.host, {}).get(origin.name)
        return job is not None and not job.wants_another

    async def wait_for(self, origin: Origin, request: Request, live: bool = False) -> Entry:
        """Return an entry to judge by. `live` refuses one that is good only for a replay."""
        while True:
            wait = Wait()
            seat: Seat = "lend"
            jobs = self.jobs.setdefault(origin.host, {})
            if job := jobs.get(origin.name):
                job.waiters.append((request, wait))
                job.wants_another = False
            else:
                sibling = next(reversed(jobs.values()), None)
                replay = self.replaying and not live
                job = jobs[origin.name] = Job(origin, request, replay, [(request, wait)])
                self._tasks.start(self._run(job, sibling))
                seat = "later"
            entry: Entry = await self._lobby.stay(request, origin.host, wait, seat)
            if not (live and entry.replayed):
                return entry

    async def _run(self, job: Job, sibling: Job | None) -> None:
        result: Entry | Exception = Closing()
        try:
            if job.replay:
                result = await self._replay(job)
            else:
                await self._let_finish(sibling)
                result = await self._settle(job)
        except Exception as error:
            result = error
        finally:
            jobs = self.jobs[job.origin.host]
            del jobs[job.origin.name]
            if not jobs:
                del self.jobs[job.origin.host]
            for _, wait in job.waiters:
                wait.end(Closing() if isinstance(result, Closing) else result)
            self._listener.on_done(job, result if isinstance(result, Entry) else None)

    async def _let_finish(self, sibling: Job | None) -> None:
        deadline = self._clock() + SIBLING_WAIT
        while sibling and self.is_pending(sibling.origin) and sibling.hold_ends is None:
            if self._clock() > deadline:
                break
            await self._lobby.sleep(0.02)

    async def _replay(self, job: Job) -> Entry:
        """Nothing reaches the site in an offline replay, so a miss must not block it."""
        answer = await self._from_httpcache(job)
        answer = answer or Answer(job.origin.robots_url, source="httpcache")
        entry = freshness.after_success(answer, self._clock(), self._config.cache_ttl)
        entry.replayed = True
        self._copies.keep(job.origin.name, entry)
        await self._listener.on_answer(job, answer, entry)
        return entry

    async def _from_httpcache(self, job: Job) -> Answer | None:
        answer = await self._fetcher.fetch(job.origin.robots_url, job.cause, cache_only=True)
        return None if answer.problem else answer

    async def _settle(self, job: Job) -> Entry:
        """Try until there is a copy, or the hold is over (RFC 9309 2.3.1.4)."""
        entry = None
        while True:
            entry = await self._renew(job, entry)
            if not entry.is_holding(self._config.hold):
                return entry
            assert entry.outage
            if job.hold_ends is None:
                self._listener.on_hold(job, entry)
                self._lobby.end_grace(job.cause)
            job.hold_ends = entry.outage.hold_ends(self._config.hold)
            await self._lobby.sleep(entry.until - self._clock())

    async def _renew(self, job: Job, entry: Entry | None) -> Entry:
        """Return a current entry, from a fetch of our own or of another process."""
        origin, poll = job.origin.name, 0.02
        while True:
            # The cache may drop our entry while we wait, so it is carried along.
            entry, news = await self._copies.read(origin, entry)
            if entry and entry.replayed:
                entry = None
            if entry:
                for answer in news:
                    await self._listener.on_answer(job, answer, entry)
                if entry.robots:  # even a stale copy says how long to wait before asking
                    self._listener.on_copy(job, entry)
                if entry.until > self._clock():
                    return entry
            if await self._copies.claim(origin):
                try:
                    return await self._attempt(job, entry)
                finally:
                    await self._copies.release(origin)
            await self._lobby.sleep(poll)
            poll = min(poll * 1.5, 0.5)

    async def _attempt(self, job: Job, known: Entry | None) -> Entry:
        began, timeout = self._clock(), math.inf
        if job.hold_ends is not None:
            await self._space_out_retry()
            # The waiters take turns as the cause, so that one dead proxy cannot fail them all.
            job.retries += 1
            job.cause = job.waiters[job.retries % len(job.waiters)][0]
            timeout = max(job.hold_ends - self._clock(), _SHORTEST_TIMEOUT)
        answer = await self._fetcher.fetch(job.origin.robots_url, job.cause, timeout)
        if job.hold_ends is None:
            self.dead_in_a_row = self.dead_in_a_row + 1 if answer.absent else 0
        if answer.proxied and job.cause.meta.get("proxy"):
            job.wants_another = True
            self._listener.on_open(job)
        ttl, hold = self._config.cache_ttl, self._config.hold
        if not answer.problem:
            entry = freshness.after_success(answer, self._clock(), ttl)
        else:
            wants_copy = self._httpcache and not (known and known.robots)
            if wants_copy and (stored := await self._from_httpcache(job)):
                known = replace(freshness.after_success(stored, began, ttl), fetched=float("-inf"))
                await self._listener.on_answer(job, stored, known)
            entry = freshness.after_failure(known, answer, began, self._clock(), hold)
        if entry.robots:
            delay = self._listener.on_copy(job, entry)
            if entry.outage:  # or every turn of a delayed host would go to another attempt
                entry.until += delay
        # Recorded first: once it is written, any request can be judged by it.
        await self._listener.on_answer(job, answer, entry)
        await self._copies.write(job.origin.name, entry, answer)
        return entry

    async def _space_out_retry(self) -> None:
        now = self._clock()
        self._next_retry = due = max(self._next_retry + _RETRY_SPACING, now)
        await self._lobby.sleep(due - now)
        while self._lobby.too_many_fetches:
            await self._lobby.sleep(1)
