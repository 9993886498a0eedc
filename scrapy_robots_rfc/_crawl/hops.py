"""One request for robots.txt: the first of an attempt, or one that follows a redirect."""

from collections.abc import Callable
from dataclasses import dataclass

from scrapy import Request

from .._admission.owners import Job
from .._core.bodies import WIRE_LIMIT

HOP = "_robotstxt_rfc_hop"  # the meta key that marks our own requests

HOP_META = {
    "allow_offsite": True,
    "autothrottle_dont_adjust_delay": True,
    "dont_merge_cookies": True,
    "dont_obey_robotstxt": True,
    "dont_redirect": True,  # hops are followed by the fetcher, whatever the spider's settings
    "dont_retry": True,
    "download_fail_on_dataloss": True,
    "download_maxsize": 0,
    "download_warnsize": 0,
}


@dataclass(slots=True)
class Hop:
    """What the fetcher asks of one request, and what became of it on the way."""

    job: Job
    url: str
    timeout: float
    elsewhere: bool = False  # on another origin than the one whose rules we want
    cache_only: bool = False
    rendered: bool = False  # it is to go through its cause's browser or renderer
    cookie: bytes | None = None

    received: int = 0
    relayed: bool = False  # a middleware sent it to an endpoint in place of the site
    passed_renderer: bool = False  # it went as plain HTTP, where its cause does not
    status_is_lost: bool = False  # its renderer answers 200 for any page that it can show

    def count(self, data: bytes) -> bool:
        """Note a part of the body, and return whether that is all that will be read."""
        self.received += len(data)
        return self.received > WIRE_LIMIT


def limit_for(request: Request) -> Callable[[bytes], bool] | None:
    """Return what counts the body of a request, if it is one of ours."""
    hop: Hop | None = request.meta.get(HOP)
    return hop.count if hop else None
