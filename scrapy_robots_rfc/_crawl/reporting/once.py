"""Saying or counting a thing once, however many hosts a crawl meets."""

from cachetools import LRUCache

_REMEMBERED = 100_000


class Once:
    """Owns the hashes of the subjects that were met last."""

    def __init__(self) -> None:
        self._met: LRUCache[int, bool] = LRUCache(_REMEMBERED)

    def is_first(self, *subject: object) -> bool:
        key = hash(subject)
        first = key not in self._met
        self._met[key] = True
        return first
