"""The class that scrapy-redis's scheduler loads. It can be imported without Redis's packages."""

from __future__ import annotations

import logging
from importlib import import_module
from typing import Any

from scrapy import Request, Spider

from .._crawl.parts import built_parts

logger = logging.getLogger("scrapy_robots_rfc")


class RedisHostQueue:
    """A `SCHEDULER_QUEUE_CLASS` for scrapy-redis, which keeps each host's backlog in Redis."""

    def __init__(self, server: Any, spider: Spider, key: str, serializer: Any = None) -> None:
        from .job import Job
        from .plain import PlainQueue
        from .worker import Worker

        serializer = serializer or import_module("scrapy_redis.picklecompat")
        job = Job(server, spider, key % {"spider": spider.name}, serializer)
        crawler = getattr(spider, "crawler", None)
        parts = built_parts(crawler) if crawler else None
        if crawler and not parts:
            logger.warning(
                "scrapy_robots_rfc.Addon is not on, so RedisHostQueue keeps no delays, and a"
                " killed worker loses the requests that it has taken."
            )
        self._queue = Worker(job, spider, parts.queue_port) if parts else PlainQueue(job)

    def __len__(self) -> int:
        return len(self._queue)

    def push(self, request: Request) -> None:
        self._queue.push(request)

    def pop(self, timeout: float = 0) -> Request | None:
        """As in scrapy-redis's default queue, `timeout` is ignored."""
        return self._queue.pop()

    def clear(self) -> None:
        self._queue.clear()
