"""The requests of each lane, in Scrapy's own queues and its JOBDIR layout.

A lane is the backlog of one origin in one downloader slot. Here it is only a name.
"""

from __future__ import annotations

import hashlib
import re
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.utils.misc import build_from_crawler

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

# The negated priority, and whether it holds start requests. The least is served first.
Rank = tuple[int, bool]

_LONGEST_NAME = 255  # in bytes


class Unloadable(Exception):
    """A stored request cannot be made into a request. `data` is what was stored, if known."""

    def __init__(self, rank: Rank, data: bytes | None) -> None:
        self.rank = rank
        self.data = data


class Damaged(Exception):
    """A stored queue cannot be read. It is forgotten, and its files stay."""


class StoredQueues:
    """One queue for each lane and rank. Only the most recently used are open on disk."""

    def __init__(
        self, crawler: Crawler, folder: str, classes: tuple[Any, Any], most_open: int
    ) -> None:
        self._crawler = crawler
        self._folder = folder  # empty for queues in memory
        self._classes = classes  # for other requests, and for start requests
        self._most_open = most_open
        self._open: OrderedDict[tuple[str, Rank], Any] = OrderedDict()
        self._sizes: dict[str, dict[Rank, int]] = {}

    def resume(self, lane: str, priorities: Iterable[int]) -> list[Damaged]:
        """Count what a lane holds. Return what cannot be read."""
        damage = []
        for rank in [(priority, start) for priority in priorities for start in (False, True)]:
            queue_class = self._classes[rank[1]]
            is_stock = queue_class and queue_class.__module__ == "scrapy.squeues"
            if not queue_class or (is_stock and not Path(self._path(lane, rank)).exists()):
                continue
            try:
                self._note_size(lane, rank, len(self._queue(lane, rank)))
            except OSError:  # such as too many open files: going on would lose the lane
                raise
            except Exception as error:
                damage.append(Damaged(self._path(lane, rank), error))
        return damage

    def top(self, lane: str) -> tuple[int, int]:
        """Return a lane's size, and the priority of its next request."""
        sizes = self._sizes.get(lane)
        return (sum(sizes.values()), -min(sizes)[0]) if sizes else (0, 0)

    def push(self, lane: str, request: Request) -> None:
        is_start = bool(self._classes[1] and request.meta.get("is_start_request"))
        rank = -request.priority, is_start
        queue = self._queue(lane, rank)
        try:
            queue.push(request)
        finally:  # if it cannot be serialized, the scheduler tries its memory queue next
            self._note_size(lane, rank, len(queue))

    def push_data(self, lane: str, rank: Rank, data: bytes) -> None:
        """Store again, byte for byte, what could not be loaded."""
        queue = self._queue(lane, rank)
        _bytes_layer(queue).push(queue, data)
        self._note_size(lane, rank, len(queue))

    def peek(self, lane: str) -> Request | None:
        request: Request | None = self._queue(lane, min(self._sizes[lane])).peek()
        return request

    def pop(self, lane: str) -> Request:
        rank = min(self._sizes[lane])
        queue = self._queue(lane, rank)
        size, data, request, error = len(queue), None, None, None
        try:
            if self._folder and (layer := _bytes_layer(queue)):
                data = layer.peek(queue)
            request = queue.pop()
        except Exception as caught:
            error = caught
        if len(queue) >= size:  # nothing came out, and nothing ever will
            self._note_size(lane, rank, 0)
            raise Damaged(self._path(lane, rank), error or f"{size} request(s) are missing")
        self._note_size(lane, rank, len(queue))
        if not isinstance(request, Request):
            raise Unloadable(rank, data) from error
        return request

    def close(self) -> dict[str, list[int]]:
        while self._open:
            self._open.popitem()[1].close()
        return {lane: sorted({rank[0] for rank in sizes}) for lane, sizes in self._sizes.items()}

    def _path(self, lane: str, rank: Rank) -> str:
        name = _folder_for(lane) if self._folder else lane
        return f"{self._folder}/{name}/{rank[0]}{'s' if rank[1] else ''}"

    def _queue(self, lane: str, rank: Rank) -> Any:
        queue = self._open.get((lane, rank))
        if queue is None:
            while self._folder and len(self._open) >= self._most_open:
                self._open.popitem(last=False)[1].close()
            queue = build_from_crawler(
                self._classes[rank[1]], self._crawler, self._path(lane, rank)
            )
            self._open[lane, rank] = queue
        elif self._folder:
            self._open.move_to_end((lane, rank))
        return queue

    def _note_size(self, lane: str, rank: Rank, size: int) -> None:
        sizes = self._sizes.setdefault(lane, {})
        if size:
            sizes[rank] = size
            return
        sizes.pop(rank, None)
        self._open.pop((lane, rank)).close()
        if not sizes:
            del self._sizes[lane]
            if self._folder:
                with suppress(OSError):
                    Path(self._path(lane, rank)).parent.rmdir()


def _folder_for(lane: str) -> str:
    """Name a lane's folder as Scrapy names a slot's, but short enough for any file system."""
    start = re.sub(r"[^\w.-]", "_", lane).encode()
    digest = hashlib.md5(lane.encode(), usedforsecurity=False).hexdigest()
    if len(start) + len(f"-{digest}") > _LONGEST_NAME:
        start = start[:100]
    return f"{start.decode(errors='ignore')}-{digest}"


def _bytes_layer(queue: Any) -> Any:
    """Return the class that stores a queue's requests once they are bytes, if it is queuelib's."""
    return next((base for base in type(queue).__mro__ if base.__module__ == "queuelib.queue"), None)
