"""What RedisHostQueue does without the add-on, as in a script that fills a job."""

import logging

from scrapy import Request

from .._core.text import describe
from .job import Job, Report

logger = logging.getLogger("scrapy_robots_rfc")


class PlainQueue:
    """Takes each request out of Redis for good, and reserves no host."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.push = job.push
        self.clear = job.clear

    def __len__(self) -> int:
        return self._job.size()

    def pop(self) -> Request | None:
        while True:
            reply = self._job.exchange(Report(wanted=1, as_loan=False))
            if reply.taken:
                return self._job.load(reply.taken[0].data)
            has_moved = reply.to_take_over and self._job.take_over(_log_unloadable)
            # If a host is due now, those that Redis tried were empty, and others may not be.
            if reply.due_in and not has_moved:
                return None


def _log_unloadable(error: Exception) -> None:
    logger.error("Cannot load a request from Redis (%s). It stays there.", describe(error))
