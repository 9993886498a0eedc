"""Noticing that a robots.txt has changed, and which requests the change costs.

A new copy is compared with the one in memory. The first copy of a run is compared with the
previous copy in the store, so that every run within a week of a change is told of it.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from cachetools import LRUCache

from .._admission.events import Listener
from .._admission.forbidden import robots_changed
from .._admission.trips import RobotsCopy, Trip
from .._core.answers import Answer
from .._core.changes import Difference, difference, same_for_everyone
from .._core.decision import Decision, decide
from .._core.options import Options
from .._fetch.records import Fetch
from .._optouts.hours import VisitingHours
from .._pacing.hosts import Hosts
from .._rfc.internal import memory_size, prepare_others, prepare_purposes, prepare_rules, text_of
from .._rfc.robots import RobotsTxt
from .._stores.protocol import KEEP_COPY, Found, Key, StoredCopy
from .stats import Stats
from .summary import CAUSES_KEPT, rows_of
from .tally import Cause, Tally
from .words import Once, Say, moment, shown

if TYPE_CHECKING:
    from scrapy.signalmanager import SignalManager

T = TypeVar("T")

_LARGEST_ON_THE_LOOP = 16 * 1024  # larger files, taken together, are compared in a thread
_BYTES_KEPT = 64 * 1024 * 1024


@dataclass(slots=True)
class Change:
    """An origin's previous file, and how the one that replaced it differs."""

    old: RobotsTxt
    difference: Difference
    hours: VisitingHours | None  # of the old file, if the host keeps to them
    old_digest: str | None = None
    seen: float = 0.0  # the Unix time at which the new file was first fetched
    has_warned: bool = False

    def allowed(self, options: Options, decision: Decision, now: float) -> bool:
        """Whether the old file would have let a request go."""
        before = decide(options, self.old, decision.tokens, decision.url)
        if not before.passes or before.opt_out(options.purpose):
            return False
        if not self.hours or options.clamp_crawl_delay:
            return True
        return not self.hours.too_slow(now, options.max_crawl_delay, options.obey_crawl_delay)


# Writes a change to the audit log, with the new copy and, if the log may lack them, the old bytes.
Recorder = Callable[[Fetch, Change, RobotsCopy, bytes | None], None]


class Changes(Listener):
    """The latest change of each origin, and the requests that were dropped because of it."""

    def __init__(
        self, signals: SignalManager, hosts: Hosts, say: Say, stats: Stats, record: Recorder | None
    ) -> None:
        self._signals = signals
        self._clock = hosts.clock
        self._store = hosts.store
        self._say = say
        self._stats = stats
        self._record = record
        self._first = Once().is_first
        self._by_key: LRUCache[Key, Change] = LRUCache(_BYTES_KEPT, _size_of)
        self._lost: Tally[Cause] = Tally(CAUSES_KEPT)

    async def compare(self, fetch: Fetch, old: RobotsCopy, new: RobotsCopy, by_us: bool) -> None:
        """Look at a copy that replaces another. It was fetched `by_us`, or came from the store."""
        if new.file is None:
            return
        found = fetch.found
        tokens = fetch.cause.tokens
        if by_us and self._store and found and found.copy:
            was = found.copy.answer
            if was.digest != new.digest:
                size = len(text_of(new.file)) + _bytes_in(found.copy) + _bytes_in(found.previous)
                differ = partial(difference, tokens=tokens, also_obey=fetch.options.also_obey)
                if await self._run(size, partial(_is_worth_keeping, found, new.file, differ)):
                    self._store.save_previous(fetch.key, StoredCopy(was, 0.0))
        if old.file is not None:
            if old.digest != new.digest:
                await self._notice(fetch, old.file, old.digest, new, new.fetched)
            return
        previous = found.previous if found and not by_us else None
        # An origin that fell out of the cache comes here again, but its change is told only once.
        if previous and self._first(fetch.origin.name, digest := previous.answer.digest):
            file = await self._run(_bytes_in(previous), partial(_parsed, previous.answer))
            seen = self._clock.now() - previous.age
            await self._notice(fetch, file, digest, new, seen, previous.answer.body)

    async def _notice(
        self,
        fetch: Fetch,
        old: RobotsTxt,
        old_digest: str | None,
        new: RobotsCopy,
        seen: float,
        old_body: bytes | None = None,
    ) -> None:
        assert new.file
        work = partial(_change_from, old, new.file, fetch.cause.tokens, fetch.options)
        if not (change := await self._run(len(text_of(old)) + len(text_of(new.file)), work)):
            return
        change.old_digest = old_digest
        change.seen = self._clock.utc() - self._clock.now() + seen
        origin = fetch.origin
        self._first(origin.name, old_digest)  # so that `compare` does not tell of it again
        self._by_key[fetch.key] = change
        self._stats.count("changed")
        message = "%s has changed, as first seen at %s. It %s."
        self._say(logging.INFO, message, origin.robots_url, moment(change.seen), change.difference)
        if self._record:
            self._record(fetch, change, new, old_body)
        self._signals.send_catch_log(robots_changed, origin=origin.name, old=old, new=new.file)

    async def _run(self, size: int, work: Callable[[], T]) -> T:
        """Do work on `size` bytes of files, in a thread if it could stall the event loop."""
        return await self._clock.in_thread(work) if size > _LARGEST_ON_THE_LOOP else work()

    def blocked(self, trip: Trip, decision: Decision) -> None:
        change = self._by_key.get(Key(trip.origin.name, trip.agent)) if self._by_key else None
        if change is None or decision.outcome != "forbidden" or not _is_by_robots_txt(decision):
            return
        now = self._clock.utc()
        if now - change.seen > KEEP_COPY or not change.allowed(trip.host.options, decision, now):
            return
        self._stats.count("newly_forbidden")
        self._lost.add(cause := Cause.of(trip, decision), sample=trip.url)
        if not change.has_warned:
            change.has_warned = True
            self._say(
                logging.WARNING,
                "%s now forbids what it allowed before: %s. Dropping requests such as <%s>. The"
                " change was first seen at %s.",
                *(trip.origin.robots_url, cause.text, shown(trip.url), moment(change.seen)),
            )

    def closed(self) -> None:
        if self._lost.total:
            message = "%d of the forbidden requests were allowed before robots.txt changed:%s"
            self._say(logging.INFO, message, self._lost.total, rows_of(self._lost))


def _is_by_robots_txt(decision: Decision) -> bool:
    if decision.grounds:
        return decision.grounds.line is not None
    return decision.reason in ("rule", "too_complex", "crawl_delay")


def _change_from(
    old: RobotsTxt, new: RobotsTxt, tokens: tuple[str, ...], options: Options
) -> Change | None:
    """Compare two files, and do the slow work of judging by the old one."""
    if not (found := difference(old, new, tokens, options.also_obey)):
        return None
    prepare_others(old, options.also_obey, options.purpose)
    prepare_rules(old, tokens)
    prepare_purposes(policy := old.policy(tokens), options.purpose)
    return Change(old, found, VisitingHours.of(policy) if options.obey_visit_time else None)


def _is_worth_keeping(
    found: Found, new: RobotsTxt, differ: Callable[[RobotsTxt, RobotsTxt], object]
) -> bool:
    """Whether the stored copy, which `new` replaces, is to become the store's previous copy.

    A store keeps one previous copy. An edit that concerns only other agents is worth keeping, since
    requests may go by those names, in their meta. But it must not push out a previous copy that
    shows a change for our own agent, of which our later runs have yet to hear.
    """
    assert found.copy
    old = _parsed(found.copy.answer)
    if same_for_everyone(old, new):
        return False
    if not found.previous or differ(old, new):
        return True
    return not differ(_parsed(found.previous.answer), old)


def _parsed(answer: Answer) -> RobotsTxt:
    return RobotsTxt.parse(answer.body or b"")


def _bytes_in(copy: StoredCopy | None) -> int:
    return len(copy.answer.body or b"") if copy else 0


def _size_of(change: Change) -> int:
    lines = (*change.difference.added, *change.difference.removed)
    return min(1000 + memory_size(change.old) + sum(60 + len(one) for one in lines), _BYTES_KEPT)
