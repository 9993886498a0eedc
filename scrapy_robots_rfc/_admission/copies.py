"""The copies of robots.txt that one crawler has in memory."""

import hashlib
from collections import OrderedDict
from functools import lru_cache, partial

from .._core.answers import Answer
from .._core.lifetime import lifetime
from .._core.refresh import OriginRefresh
from .._rfc.internal import has_prepared_rules, memory_size, prepare_rules, text_of
from .._rfc.origins import Origin
from .._rfc.robots import RobotsTxt
from .._runtime.clock import Clock

BYTE_LIMIT = 256 * 1024 * 1024

_ENTRY_BYTES = 1200  # the entry, its key and their places in the cache
_ERROR_BYTES = 2000
_LARGEST_SHARED = 16 * 1024
LARGEST_ON_THE_LOOP = 64 * 1024


def _parse(body: bytes | None) -> tuple[RobotsTxt, str | None]:
    return RobotsTxt.parse(body or b""), None if body is None else hashlib.sha256(body).hexdigest()


# Platforms serve the same bytes on thousands of hosts, which then share one parsed copy.
_parse_shared = lru_cache(maxsize=256)(_parse)


class Copies:
    """What is known of each origin: least recently used out first, bounded in number and bytes."""

    def __init__(self, size: int, ttl: float, clock: Clock) -> None:
        self.ttl = ttl
        self._size = size
        self._clock = clock
        self._known: OrderedDict[str, OriginRefresh] = OrderedDict()
        self._bytes = 0

    def peek(self, origin: Origin) -> OriginRefresh | None:
        """Return what is known, current or not."""
        return self._known.get(origin.name)

    def current(self, origin: Origin, live: bool = False) -> OriginRefresh | None:
        """Return what a request can be judged by at once. `live` refuses a replayed copy."""
        known = self._known.get(origin.name)
        if known is None or not known.can_judge(self._clock.now()) or (live and known.replayed):
            return None
        self._known.move_to_end(origin.name)
        return known

    async def read(self, answer: Answer, fetched: float) -> OriginRefresh:
        """Make a copy from a good answer."""
        size = len(answer.body or b"")
        if size > LARGEST_ON_THE_LOOP:
            robots, digest = await self._clock.in_thread(partial(_parse, answer.body))
        else:
            robots, digest = (_parse if size > _LARGEST_SHARED else _parse_shared)(answer.body)
        return OriginRefresh(fetched + lifetime(self.ttl, answer.max_age), robots, digest, fetched)

    def needs_preparing(self, robots: RobotsTxt | None, tokens: tuple[str, ...]) -> bool:
        """Whether reading an agent's rules from this file would stall the event loop."""
        if robots is None or len(text_of(robots)) <= LARGEST_ON_THE_LOOP:
            return False
        return not has_prepared_rules(robots, tokens)

    async def prepare(self, robots: RobotsTxt | None, tokens: tuple[str, ...]) -> None:
        if robots:
            await self._clock.in_thread(partial(prepare_rules, robots, tokens))

    def keep(self, origin: Origin, known: OriginRefresh) -> None:
        if before := self._known.pop(origin.name, None):
            self._bytes -= before.weight
        known.weight = _ENTRY_BYTES + (_ERROR_BYTES if known.outage else 0)
        known.weight += self._bytes_of(known)
        self._bytes += known.weight
        self._known[origin.name] = known
        while len(self._known) > self._size or (self._bytes > BYTE_LIMIT and len(self._known) > 1):
            self._bytes -= self._known.popitem(last=False)[1].weight

    def _bytes_of(self, known: OriginRefresh) -> int:
        return memory_size(known.robots) if known.robots else 0

    def weigh_again(self, origin: Origin, known: OriginRefresh, policy: object) -> None:
        """Count the memory that reading another agent's rules has taken."""
        known.weighed = policy
        if self._known.get(origin.name) is known:
            self.keep(origin, known)
