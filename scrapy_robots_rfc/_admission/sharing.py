"""Copies and outages that pass through a store."""

from dataclasses import replace
from functools import partial

from .._core.answers import Answer
from .._core.refresh import DEAD_LIST_HOLD, OriginRefresh, Outage
from .._runtime.clock import Clock
from .._stores.client import Lease
from .._stores.older_names import Leases, Link
from .._stores.protocol import Found, StoredCopy, StoredOutage
from .copies import Copies
from .owners import Job

_SAME_TIME = 0.1


class SharedCopies:
    """Lets one worker fetch a robots.txt, and the others read what it found."""

    def __init__(
        self, link: Link, leases: Leases, copies: Copies, clock: Clock, path: str = ""
    ) -> None:
        """Another file than robots.txt gives its `path`, and so has keys of its own."""
        self._path = path
        self._link = link
        self._leases = leases
        self._copies = copies
        self._clock = clock

    def look_up(self, job: Job) -> Lease:
        """Ask for an origin's records, and for the right to fetch if that is due."""
        return self._leases.look_up(job.origin.name + self._path, self._copies.ttl, job.wake)

    def release(self, claim: Lease) -> None:
        self._leases.release_claim(claim)

    async def merge(
        self, job: Job, known: OriginRefresh, found: Found
    ) -> tuple[OriginRefresh, list[Answer]]:
        """Return the newest knowledge, and the answers in it that this crawler has not seen."""
        now, news = self._clock.now(), []
        if copy := found.copy:
            stored = await self._copies.read(copy.answer, now - copy.age)
            changed = stored.fetched > known.fetched and stored.digest != known.digest
            if known.robots is None or stored.until > now or changed:
                known = stored
                news.append(copy.answer)
        # What this crawler has seen for itself comes with its error, so it is not replaced.
        if (outage := found.outage) and now + outage.retry_in > known.until + _SAME_TIME:
            since, hold = now - outage.age, job.hold
            ends = since + (min(hold, DEAD_LIST_HOLD) if outage.absent else hold)
            seen = Outage(since, ends, outage.attempts, outage.problem)
            known = replace(known, until=now + outage.retry_in, outage=seen)
            source = self._link.store.kind
            news.append(Answer(job.origin.robots_url, problem=outage.problem, source=source))
        return known, news

    def save(self, job: Job, known: OriginRefresh, answer: Answer) -> None:
        store, origin, now = self._link.store, job.origin.name + self._path, self._clock.now()
        if not (outage := known.outage):
            copy = StoredCopy(answer, now - known.fetched)
            self._link.send(partial(store.save_copy, origin, copy))
        # One worker's dead proxy is no outage for the others, and one that only reports
        # holds nothing, so its giving up must not end their hold.
        elif not answer.proxied and job.options.enforces:
            short = outage.hold_ends < outage.since + job.hold
            record = StoredOutage(
                now - outage.since, known.until - now, outage.attempts, outage.problem, short
            )
            self._link.send(partial(store.save_outage, origin, record))
