"""Returning a waiting request to the scheduler."""

from scrapy import Request
from scrapy.exceptions import IgnoreRequest

# Stored in JOBDIR and in shared queues, so its name carries the version of its format.
_MARK = "_robotstxt_rfc_handed_back_v1"
_START = "is_start_request"


class Abandoned(IgnoreRequest):
    """A request that no scheduler can take back was still waiting when the crawl closed."""

    def __init__(self) -> None:
        super().__init__("Not sent: the crawl closed while this request waited under robots.txt")


def mark(request: Request) -> Request:
    """Get a request past the dupe filter, which has seen it, and to the front of the line."""
    # Start requests have a first-in queue of their own, where this one would be last.
    request.meta[_MARK] = [request.dont_filter, request.meta.pop(_START, False)]
    request.dont_filter = True
    return request


def unmark(request: Request) -> bool:
    """Undo `mark`, or redirects from this request would skip the dupe and offsite checks."""
    if _MARK not in request.meta:
        return False
    request.dont_filter, is_start = request.meta.pop(_MARK)
    if is_start:
        request.meta[_START] = is_start
    return True
