"""The robots.txt copies of one process."""

from collections.abc import Callable

from cachetools import LRUCache

from .._rfc.answers import Answer
from .._rfc.freshness import Entry

BYTE_LIMIT = 256 * 1024 * 1024

_ENTRY_BYTES = 1200  # the entry, its key and their places in the cache
_ERROR_BYTES = 2000


def _weight(entry: Entry) -> int:
    size = _ENTRY_BYTES + (entry.robots._size() if entry.robots else 0)
    return min(size + (_ERROR_BYTES if entry.outage else 0), BYTE_LIMIT)


class Copies:
    """Entries by origin, least recently used out first, bounded in number and in bytes."""

    def __init__(self, size: int, clock: Callable[[], float]) -> None:
        self._size = size
        self._clock = clock
        self._entries: LRUCache[str, Entry] = LRUCache(BYTE_LIMIT, _weight)
        self._claimed: set[str] = set()

    def peek(self, origin: str) -> Entry | None:
        """Return what this process knows, current or not."""
        return self._entries.get(origin)

    def keep(self, origin: str, entry: Entry) -> None:
        self._entries[origin] = entry
        if len(self._entries) > self._size:
            self._entries.popitem()

    async def read(self, origin: str, known: Entry | None) -> tuple[Entry | None, list[Answer]]:
        """Return the newest entry, and the answers in it that this process has not seen."""
        return self.peek(origin) or known, []

    async def claim(self, origin: str) -> bool:
        """Take the right to fetch, unless another has it or the entry has become current."""
        entry = self.peek(origin)
        if origin in self._claimed or (
            entry and not entry.replayed and entry.until > self._clock()
        ):
            return False
        self._claimed.add(origin)
        return True

    async def write(self, origin: str, entry: Entry, answer: Answer) -> None:
        self.keep(origin, entry)

    async def release(self, origin: str) -> None:
        self._claimed.discard(origin)
