"""One robots.txt copy for a fleet, with the process's own cache in front."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .._crawl.copies import Copies
from .._rfc import freshness
from .._rfc.answers import Answer
from .._rfc.freshness import DAY, Entry
from . import records
from .link import KEYS, LEASE, Link

KEEP_COPY = 7 * DAY  # past its freshness it still serves as the last good copy
_KEEP_OUTAGE = 120.0  # past the time of the next attempt

# An expiry of 0 deletes the key.
_EXPIRE_IF_MINE = """
if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
"""

_Stored = tuple[records.StoredCopy | None, records.StoredOutage | None]


class SharedCopies(Copies):
    def __init__(self, link: Link, size: int, ttl: float, clock: Callable[[], float]) -> None:
        super().__init__(size, clock)
        self._link = link
        self._ttl = ttl
        self._expire_if_mine = link.client.register_script(_EXPIRE_IF_MINE)

    async def read(self, origin: str, known: Entry | None) -> tuple[Entry | None, list[Answer]]:
        stored = await self._link.call(self._get, origin)
        entry = self.peek(origin) or known
        if not stored or stored == (None, None):
            return entry, []
        if entry and entry.replayed:
            entry = None
        copy, outage = stored
        news = []
        if copy and self._is_better(copy, entry):
            entry = freshness.after_success(copy.answer, copy.fetched, self._ttl)
            news.append(copy.answer)
        # What this process has seen for itself comes with its error, so it is not replaced.
        if outage and (entry is None or outage.until > entry.until + 0.1):
            entry = replace(entry or Entry(0), until=outage.until, outage=outage.outage)
            url = f"{origin}/robots.txt"
            news.append(Answer(url, problem=outage.outage.problem, source="redis"))
        if entry:
            self.keep(origin, entry)
        return entry, news

    def _is_fresh(self, copy: records.StoredCopy) -> bool:
        return copy.fetched + freshness.lifetime(copy.answer.max_age, self._ttl) > self._clock()

    def _is_better(self, copy: records.StoredCopy, entry: Entry | None) -> bool:
        if entry is None or entry.robots is None or self._is_fresh(copy):
            return True
        return copy.fetched > entry.fetched and copy.answer.digest != entry.digest

    async def claim(self, origin: str) -> bool:
        if not await super().claim(origin):
            return False
        if await self._link.call(self._claim, origin) is False:
            await super().release(origin)
            return False
        self._link.hold(origin, partial(self._set_lease, origin, LEASE))
        return True

    async def write(self, origin: str, entry: Entry, answer: Answer) -> None:
        await super().write(origin, entry, answer)
        if not answer.proxied:  # one worker's dead proxy is no outage for the others
            await self._link.call(self._put, origin, entry, answer)

    async def release(self, origin: str) -> None:
        self._link.let_go(origin)
        await super().release(origin)
        await self._link.call(self._set_lease, origin, 0)

    # These block, and run in a thread.

    def _get(self, origin: str) -> _Stored:
        """Return the stored records, with their times on this process's clock."""
        pipe = self._link.client.pipeline(transaction=False)
        pipe.mget(f"{KEYS}copy:{origin}", f"{KEYS}outage:{origin}")
        pipe.time()
        (raw_copy, raw_outage), (seconds, micros) = pipe.execute()
        now = self._clock()
        shift = now - (seconds + micros / 1e6)
        copy, stored = records.load_copy(raw_copy), records.load_outage(raw_outage)
        if copy:
            copy = copy._replace(fetched=min(copy.fetched + shift, now))
        if stored:
            outage = replace(stored.outage, since=stored.outage.since + shift)
            stored = records.StoredOutage(outage, stored.until + shift)
        return copy, stored

    def _claim(self, origin: str) -> bool:
        key, lease = f"{KEYS}fetch:{origin}", int(LEASE * 1000)
        if not self._link.client.set(key, self._link.worker, nx=True, px=lease):
            return False
        # Another process may have finished between our read and our claim.
        copy, outage = self._get(origin)
        if (copy and self._is_fresh(copy)) or (outage and outage.until > self._clock() + 0.1):
            self._set_lease(origin, 0)
            return False
        return True

    def _set_lease(self, origin: str, seconds: float) -> None:
        self._expire_if_mine([f"{KEYS}fetch:{origin}"], [self._link.worker, int(seconds * 1000)])

    def _put(self, origin: str, entry: Entry, answer: Answer) -> None:
        seconds, micros = self._link.client.time()
        now = self._clock()
        shift = seconds + micros / 1e6 - now
        pipe = self._link.client.pipeline(transaction=False)
        if outage := entry.outage:
            record = records.dump_outage(outage, outage.since + shift, entry.until + shift)
            keep = max(entry.until - now, 0) + _KEEP_OUTAGE
            pipe.set(f"{KEYS}outage:{origin}", record, ex=int(keep))
        else:
            record = records.dump_copy(answer, entry.fetched + shift)
            pipe.set(f"{KEYS}copy:{origin}", record, ex=int(KEEP_COPY))
            pipe.delete(f"{KEYS}outage:{origin}")
        pipe.execute()
