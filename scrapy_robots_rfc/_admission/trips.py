"""The record of one request on its way through the downloader, and the events of that way."""

from collections.abc import Callable
from enum import Enum, auto
from math import inf
from typing import Any

from twisted.internet.defer import Deferred

from .._backoff.blame import Blame, Failure
from .._backoff.patience import Uplink
from .._backoff.pauses import Setback
from .._core.copies import Copy, Provenance
from .._core.decision import Decision, Outcome
from .._fetch.records import FetchListener
from .._fetch.stacks.relays import is_safe_to_repeat
from .._optouts.sources import Said
from .._pacing.hosts import Host, Waiter
from .._rfc.robots import RobotsTxt
from .._stores.protocol import Store

RobotsCopy = Copy[RobotsTxt]


class State(Enum):
    """Where a request is. admission.py makes every change, and describes the way."""

    ENTERED = auto()
    WAITING_FOR_COPY = auto()
    JUDGED = auto()
    WAITING_FOR_TURN = auto()
    WAITING_FOR_PLACE = auto()
    IN_SLOT = auto()
    SENT = auto()
    LANDED = auto()
    WAITING_FOR_BLAME = auto()
    WAITING_TO_REDIRECT = auto()
    ENDED = auto()


class Sender(Enum):
    """Where a request comes from, which decides who can take it back."""

    OUR_QUEUE = "our priority queue, which takes it back at any time"
    SCHEDULER = "another scheduler, which takes it back when the crawl closes"
    DIRECT = "engine.download_async(), as for media, which cannot take it back"
    LOOKUP = "a caller that sends no request, and only wants a copy or a verdict"


class Trip(Waiter):
    """One request's way through the downloader. A retry or a redirect makes a trip of its own."""

    state = State.ENTERED
    sender = Sender.LOOKUP
    deferred: Deferred[Any] | None = None  # the downloader's result
    exemption: str | None = None  # why it needs no verdict
    was_handed_back = False
    is_cancelled = False  # by its caller while it is on the network, or by us at close

    # scrapy-poet answers a request with a dummy response, and downloads the page in a second
    # request while the first is still in the downloader. The second's `outer` is the first.
    outer: "Trip | None" = None
    has_nested = False

    # Its verdict
    outcome: Outcome | None = None  # as the stats have counted it
    override: str | None = None  # the option that lets it through, though the site says no
    # A middleware has rewritten another request into this one, whose outcome is already counted.
    is_counted = False
    verdict_until = inf  # when its copy expires
    not_after = 0.0  # a Unix time at which the site's visiting hours change
    # How many requests its host had been sent when this one got the copy that it waited for. While
    # that is still the count, it may leave even though the copy has expired. Otherwise a site
    # whose Crawl-delay is longer than its robots.txt may be cached would never get a page.
    sent_before_copy: int | None = None

    # What it was judged by. These are copied into its `Passage`, for `evidence`.
    decision: Decision | None = None
    robots: tuple[RobotsTxt | None, Provenance | None] | None = None
    said: Said = ()  # what each source of opt-outs said, if its host has a purpose

    redirect_after = 0.0  # the seconds that a redirect asks us to wait before we follow it
    # It got no response or an error status, after which a middleware may try through an API.
    has_failed = False

    @property
    def can_go_back(self) -> bool:
        """Whether a scheduler may have the request back, and send it later."""
        is_scheduled = self.sender in (Sender.OUR_QUEUE, Sender.SCHEDULER)
        return is_scheduled and (self.sent is None or is_safe_to_repeat(self.request))


class Listener(FetchListener):
    """Every event of a crawl. A subclass overrides those that it wants.

    To add an event, give it an empty method here, and call that on `Admission._events`.
    """

    def judged(self, trip: Trip, decision: Decision, copy: RobotsCopy | None, again: bool) -> None:
        """A request has got a verdict. `again` says that it had the same outcome before."""

    def blocked(self, trip: Trip, decision: Decision, copy: RobotsCopy | None) -> None:
        """A request's verdict drops it, or in report mode would. This follows `judged`."""

    def exempted(self, trip: Trip) -> None:
        """A request needs no verdict."""

    def withdrawn(self, trip: Trip) -> None:
        """A request's outcome is taken back, since it was judged again or did not leave."""

    def replaced(self, trip: Trip, successor: Any) -> None:
        """A redirect, a retry or a middleware has put another request in this one's place."""

    def abandoned(self, trip: Trip) -> None:
        """A request was still waiting when the crawl closed, and no scheduler can have it back."""

    def delay_changed(self, host: Host) -> None:
        """A host's Crawl-delay has been learnt, changed or lifted."""

    def not_paced(self, trip: Trip) -> None:
        """A middleware has fetched a page itself, so its host's Crawl-delay was not kept."""

    def failed(self, trip: Trip, failure: Failure) -> None:
        """A page has failed, or has got another error with Retry-After."""

    def paused(self, trip: Trip, failure: Failure, setback: Setback) -> None:
        """A failure has made us pause its host, or give it up."""

    def blamed(self, trip: Trip, blame: Blame, is_retried: bool) -> None:
        """We know whose fault a page's failure was."""

    def canary_sent(self, trip: Trip) -> None:
        """A page is asked for again, to see whether its host works."""

    def challenged(self, trip: Trip) -> None:
        """A bot filter has answered a page's request with its challenge."""

    def uplink_changed(self, uplink: Uplink, seconds: float) -> None:
        """Our own network is away, is back, or is given up. We wait for it for `seconds`."""

    def store_failed(self, store: Store, error: Exception, first: bool) -> None:
        """A call to the store has failed. `first` says that the store was up until now."""

    def store_is_back(self, store: Store) -> None:
        """The store works again."""


class Events(Listener):
    """Passes each event to the listeners that want it, in the order in which they were added."""

    def __init__(self) -> None:
        self._handlers: dict[str, list[Callable[..., None]]] = {}

    def add(self, listener: Listener) -> None:
        for name in dir(Listener):
            if name[0] != "_" and getattr(type(listener), name) is not getattr(Listener, name):
                handlers = self._handlers.setdefault(name, [])
                handlers.append(getattr(listener, name))
                setattr(self, name, _to_all(handlers) if len(handlers) > 1 else handlers[0])


def _to_all(handlers: list[Callable[..., None]]) -> Callable[..., None]:
    def send(*args: object, **named: object) -> None:
        for handler in handlers:
            handler(*args, **named)

    return send
