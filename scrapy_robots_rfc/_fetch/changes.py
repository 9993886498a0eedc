"""Noticing that a robots.txt has changed.

A new copy is compared with the one in memory. The first copy of a run is compared with the
previous copy in the store, so that every run within a week of a change is told of it.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from .._clock import Clock
from .._core.answers import Answer
from .._core.changes import Change, difference, same_for_everyone
from .._core.copies import Copy
from .._core.once import Once
from .._core.options import Options
from .._optouts.hours import VisitingHours
from .._rfc.internal import prepare_others, prepare_purposes, prepare_rules, text_of
from .._rfc.robots import RobotsTxt
from .._stores.client import StoreClient
from .._stores.protocol import Found, StoredCopy
from .records import Fetch, FetchListener

T = TypeVar("T")

_LARGEST_ON_THE_LOOP = 16 * 1024  # larger files, taken together, are compared in a thread


class ChangeWatch:
    """Compares each new copy with the one before it, and keeps the store's previous copy."""

    def __init__(self, clock: Clock, store: StoreClient | None, listener: FetchListener) -> None:
        self._clock = clock
        self._store = store
        self._listener = listener
        self._is_news = Once().is_first

    async def compare(
        self, fetch: Fetch, old: Copy[RobotsTxt], new: Copy[RobotsTxt], by_us: bool
    ) -> None:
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
        if previous and self._is_news(fetch.origin.name, digest := previous.answer.digest):
            file = await self._run(_bytes_in(previous), partial(_parsed, previous.answer))
            seen = self._clock.now() - previous.age
            await self._notice(fetch, file, digest, new, seen, previous.answer.body)

    async def _notice(
        self,
        fetch: Fetch,
        old: RobotsTxt,
        old_digest: str | None,
        new: Copy[RobotsTxt],
        seen: float,
        old_body: bytes | None = None,
    ) -> None:
        assert new.file
        work = partial(_change_from, old, new.file, fetch.cause.tokens, fetch.options)
        if not (change := await self._run(len(text_of(old)) + len(text_of(new.file)), work)):
            return
        change.old_digest = old_digest
        change.seen = self._clock.utc() - self._clock.now() + seen
        self._is_news(fetch.origin.name, old_digest)  # so that `compare` does not tell of it again
        self._listener.changed(fetch, change, new, old_body)

    async def _run(self, size: int, work: Callable[[], T]) -> T:
        """Do work on `size` bytes of files, in a thread if it could stall the event loop."""
        return await self._clock.in_thread(work) if size > _LARGEST_ON_THE_LOOP else work()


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
