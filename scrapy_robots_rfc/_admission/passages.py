"""What code that has a request and no crawler, such as `evidence`, can learn of its trip."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from scrapy import Request

from .._core.options import Options
from .rulings import Ruling
from .trips import Trip


class Passage(NamedTuple):
    """What is left of a trip that has ended.

    Nothing here may refer to a request, or that request would never leave `PASSAGES`.
    """

    run: str
    time: float
    url: str
    options: Options
    tokens: tuple[str, ...]
    exemption: str | None
    ruling: Ruling


# A passage is not kept in meta, which spiders copy to other requests and JOBDIR stores.
PASSAGES: WeakKeyDictionary[Request, Passage] = WeakKeyDictionary()
# The trips of each running crawl, by its run. A trip leaves its passage only when it ends.
UNDER_WAY: dict[str, dict[Request | Trip, Trip]] = {}


def judged_as(request: Request) -> tuple[str, ...]:
    """Return the agent that a request was judged as, or nothing if it was not judged."""
    trips = (trips.get(request) for trips in list(UNDER_WAY.values()))
    found = next(filter(None, trips), None) or PASSAGES.get(request)
    return found.tokens if found else ()
