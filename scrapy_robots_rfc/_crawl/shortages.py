"""A process that has run out of descriptors knows nothing of the site, so that is no outage."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from .._admission.errors import InternalError
from .._admission.owners import Job
from .reporting.once import Once
from .reporting.output import Output

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

_STEP = 1.0
_ADVICE = "Raise the limit (ulimit -n), or lower CONCURRENT_REQUESTS."


class Shortages:
    """Has a fetch wait for a descriptor, and says so once for the whole crawl."""

    def __init__(self, crawler: Crawler) -> None:
        self._log = Output(crawler).log
        self._first = Once().is_first

    async def wait(self, job: Job, shortage: str, waits: int) -> None:
        """Return when it is time to try again, or raise once `waits` before have been too many."""
        problem = f"This process cannot open a connection for robots.txt ({shortage})."
        patience = max(job.hold, job.options.timeout)
        if waits * _STEP >= patience:
            self._say(logging.ERROR, f"{problem} Requests that waited {patience:g} s for it fail.")
            raise InternalError(f"{problem} {_ADVICE}")
        self._say(logging.WARNING, f"{problem} Trying again for up to {patience:g} s.")
        await job.sleep(_STEP)

    def _say(self, level: int, message: str) -> None:
        if self._first(level):
            self._log(level, "%s %s", message, _ADVICE)
