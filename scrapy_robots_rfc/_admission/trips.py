"""The record of one request on its way through the downloader."""

from enum import Enum, auto
from typing import Any

from twisted.internet.defer import Deferred

from .._core.copies import Copy
from .._pacing.hosts import Waiter
from .._rfc.robots import RobotsTxt
from .rulings import UNJUDGED

RobotsCopy = Copy[RobotsTxt]


class State(Enum):
    """Where a request is. admission.py describes the way, and alone moves a trip along it."""

    ENTERED = auto()
    WAITING_FOR_VERDICT = auto()
    JUDGED = auto()
    WAITING_FOR_TURN = auto()
    WAITING_FOR_PLACE = auto()
    IN_SLOT = auto()
    SENT = auto()
    LANDED = auto()
    FAILED = auto()
    WAITING_FOR_BLAME = auto()
    BLAMED = auto()
    WAITING_TO_REDIRECT = auto()
    ORPHANED = auto()
    CALLED_OFF = auto()
    ENDED = auto()


# The states in which a request has not left, and is not called off.
BEFORE_SENDING = (
    State.ENTERED,
    State.WAITING_FOR_VERDICT,
    State.JUDGED,
    State.WAITING_FOR_TURN,
    State.WAITING_FOR_PLACE,
    State.IN_SLOT,
)


class Sender(Enum):
    """Where a request comes from, which decides who can take it back."""

    OUR_QUEUE = "our priority queue, which takes it back at any time"
    SCHEDULER = "another scheduler, which takes it back when the crawl closes"
    DIRECT = "engine.download_async(), as for media, which cannot take it back"
    LOOKUP = "a caller that sends no request, and only wants a copy or a verdict"


SCHEDULED = Sender.OUR_QUEUE, Sender.SCHEDULER


class Trip(Waiter):
    """One request's way through the downloader. A retry or a redirect makes a trip of its own.

    As a `Waiter` it also has its place in its host's line, which is `Host`'s to change.
    """

    # Set when it enters
    sender = Sender.LOOKUP
    exemption: str | None = None  # why it needs no verdict
    was_handed_back = False
    deferred: Deferred[Any] | None = None  # the downloader's result
    # A middleware may respond to a request with a dummy response, and download the page in a second
    # request while the first is still in the downloader. The second's `outer` is the first.
    outer: "Trip | None" = None

    state = State.ENTERED  # `Admission`'s to change
    ruling = UNJUDGED  # `Verdicts`' to change

    @property
    def is_from_a_scheduler(self) -> bool:
        return self.sender in SCHEDULED

    @property
    def has_reached_our_middleware(self) -> bool:
        return self.sender is not Sender.LOOKUP and self.state is not State.ENTERED

    @property
    def was_judged(self) -> bool:
        return self.ruling.decision is not None
