"""The one record of a request's verdict."""

from math import inf
from typing import NamedTuple

from .._core.copies import Outage, Provenance
from .._core.decision import Decision, Outcome
from .._optouts.sources import Said
from .._rfc.robots import RobotsTxt


class Ruling(NamedTuple):
    """A request's verdict, with what it rests on and how long it lasts. A later one replaces it.

    Nothing here may refer to a request, since passages.py keeps a ruling for as long as its
    request lives.
    """

    outcome: Outcome | None = None  # None if there is nothing to count
    override: str | None = None  # the option that lets the request through, though the site says no
    # None if the request is exempt, or has taken its outcome over from the one that it stands for.
    decision: Decision | None = None

    robots: RobotsTxt | None = None
    provenance: Provenance | None = None  # of `robots`
    outage: Outage | None = None  # why there is no `robots`
    said: Said = ()  # what each source of opt-outs said, if the host has a purpose

    until: float = inf  # when the copy expires
    not_after: float = 0.0  # a Unix time at which the site's visiting hours change
    # How many requests the host had been sent when this one got the copy that it waited for. While
    # that is still the count, it may leave even though the copy has expired. Otherwise a site
    # whose Crawl-delay is longer than its robots.txt may be cached would never get a page.
    grace: int | None = None
    # It rests on a file that may be another once the request has its route and its login.
    is_tentative: bool = False

    is_handed_on: bool = False  # another request fetches the page, and is counted in its place


UNJUDGED = Ruling()
EXEMPT = Ruling("exempt")
