"""The requests of each lane, in Scrapy's own queues and its JOBDIR layout.

A lane is the backlog of one origin in one downloader slot. Here it is only a name and its queues.
"""

from __future__ import annotations

import hashlib
import re
import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.utils.misc import build_from_crawler

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

# The negated priority, and whether it holds start requests. The least is served first.
Rank = tuple[int, bool]
Queues = dict[Rank, Any]  # those of one lane, of which none is empty

_LONGEST_NAME = 255  # in bytes


class Unloadable(Exception):
    """A stored request cannot be made into a request. `data` is what was stored, if known."""

    def __init__(self, rank: Rank, data: bytes | None) -> None:
        self.rank = rank
        self.data = data


class Damaged(Exception):
    """A stored queue cannot be read. Its files stay, under a new name."""


class StoredQueues:
    """Makes, fills and empties the queues of each lane: one for each rank."""

    def __init__(
        self,
        crawler: Crawler,
        folder: str,
        classes: tuple[Any, Any],
        most_open: int,
        on_damage: Callable[[Damaged], None],
    ) -> None:
        self._on_damage = on_damage
        self._crawler = crawler
        self._folder = folder  # empty for queues in memory
        self._classes = classes  # for other requests, and for start requests
        self._files = _OpenFiles(crawler, most_open)

    def resume(self, lane: str, queues: Queues, priorities: Iterable[int]) -> None:
        """Fill `queues` with what an earlier run has left of a lane."""
        for rank in [(priority, start) for priority in priorities for start in (False, True)]:
            queue_class = self._classes[rank[1]]
            is_stock = queue_class and queue_class.__module__ == "scrapy.squeues"
            if not queue_class or (is_stock and not Path(self._path(lane, rank)).exists()):
                continue
            queue = self._new_queue(lane, rank)
            if len(queue):
                queues[rank] = queue
            else:
                queue.close()

    def push(self, lane: str, queues: Queues, request: Request) -> None:
        is_start = bool(self._classes[1] and request.meta.get("is_start_request"))
        rank = -request.priority, is_start
        if rank in queues:
            queues[rank].push(request)
            return
        queue = self._new_queue(lane, rank)
        try:
            queue.push(request)
        except Exception:  # it cannot be serialized, and the scheduler tries its memory queue next
            queue.close()
            raise
        queues[rank] = queue

    def push_unloadable(self, lane: str, queues: Queues, fault: Unloadable) -> None:
        """Store again, byte for byte, what could not be loaded."""
        if fault.rank not in queues:
            queues[fault.rank] = self._new_queue(lane, fault.rank)
        queues[fault.rank].push_data(fault.data)

    def pop(self, queues: Queues) -> Request | None:
        """Take a lane's next request. A queue on disk may raise `Unloadable`."""
        rank = min(queues)
        try:
            request: Request | None = queues[rank].pop()
            return request
        except Damaged as damage:
            self._on_damage(damage)
            return None
        finally:
            if not len(queues[rank]):
                queues.pop(rank).close()

    def _new_queue(self, lane: str, rank: Rank) -> Any:
        queue_class = self._classes[rank[1]]
        path = self._path(lane, rank)
        if not self._folder:
            return build_from_crawler(queue_class, self._crawler, path)
        try:
            return _DiskQueue(self._files, queue_class, path, rank)
        except OSError:  # such as too many open files: going on would lose the lane
            raise
        except Exception as error:  # a killed run may have left files here, and no note of them
            self._on_damage(_set_aside(path, error))
            return _DiskQueue(self._files, queue_class, path, rank)

    def _path(self, lane: str, rank: Rank) -> str:
        name = _folder_for(lane) if self._folder else lane
        return f"{self._folder}/{name}/{rank[0]}{'s' if rank[1] else ''}"


class _OpenFiles:
    """Scrapy's queues on disk that are open. The least recently used is closed for a new one."""

    def __init__(self, crawler: Crawler, most: int) -> None:
        self._crawler = crawler
        self._most = most
        self._by_path: OrderedDict[str, Any] = OrderedDict()

    def open(self, queue_class: Any, path: str) -> Any:
        if path not in self._by_path:
            while len(self._by_path) >= self._most:
                self._by_path.popitem(last=False)[1].close()
            self._by_path[path] = build_from_crawler(queue_class, self._crawler, path)
        self._by_path.move_to_end(path)
        return self._by_path[path]

    def close(self, path: str) -> None:
        if path in self._by_path:
            self._by_path.pop(path).close()


class _DiskQueue:
    """One of Scrapy's queues on disk, which keeps its length while its files are closed."""

    __slots__ = ("_class", "_files", "_path", "_rank", "_size")

    def __init__(self, files: _OpenFiles, queue_class: Any, path: str, rank: Rank) -> None:
        self._files = files
        self._class = queue_class
        self._path = path
        self._rank = rank
        self._size = len(self._open())

    def __len__(self) -> int:
        return self._size

    def push(self, request: Request) -> None:
        (queue := self._open()).push(request)
        self._size = len(queue)

    def push_data(self, data: bytes) -> None:
        _bytes_layer(queue := self._open()).push(queue, data)
        self._size = len(queue)

    def peek(self) -> Any:
        return self._open().peek()

    def pop(self) -> Request:
        queue = self._open()
        size = len(queue)
        data = None
        request = None
        error = None
        try:
            if layer := _bytes_layer(queue):
                data = layer.peek(queue)
            request = queue.pop()
        except Exception as caught:
            error = caught
        self._size = len(queue)
        if self._size >= size:  # nothing came out, and nothing ever will
            self._size = 0
            self._files.close(self._path)
            raise _set_aside(self._path, error or f"{size} request(s) are missing")
        if not isinstance(request, Request):
            raise Unloadable(self._rank, data) from error
        return request

    def close(self) -> None:
        self._files.close(self._path)
        with suppress(OSError):  # the lane's folder goes with its last queue
            Path(self._path).parent.rmdir()

    def _open(self) -> Any:
        return self._files.open(self._class, self._path)


def _set_aside(path: str, cause: object) -> Damaged:
    """Rename a damaged queue, or the lane's new requests would be written to it and lost too."""
    with suppress(OSError):
        path = str(Path(path).rename(f"{path}-damaged-{secrets.token_hex(4)}"))
    return Damaged(path, cause)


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
