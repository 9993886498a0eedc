"""Remembering what a crawl has already told of."""

from cachetools import LRUCache

_SUBJECTS_REMEMBERED = 100_000


class Once:
    """Lets a thing be said or counted once, in bounded memory however many hosts a crawl meets."""

    def __init__(self) -> None:
        self._met: LRUCache[int, bool] = LRUCache(_SUBJECTS_REMEMBERED)

    def is_first(self, *subject: object) -> bool:
        key = hash(subject)
        first = key not in self._met
        self._met[key] = True
        return first
