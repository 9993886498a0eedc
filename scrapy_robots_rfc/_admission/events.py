"""The events of a crawl, which stats, logs and summaries listen to."""

from collections.abc import Callable

from .._backoff.blame import Blame, Failure
from .._backoff.patience import Uplink
from .._backoff.pauses import Setback
from .._core.decision import Decision
from .._fetch.records import FetchListener
from .._optouts.hours import TooSlow
from .._pacing.hosts import Host
from .._stacks.base import LoadTerms
from .._stores.protocol import Store
from .forbidden import RobotsForbidden
from .rulings import Ruling
from .trips import RobotsCopy, Trip


class Listener(FetchListener):
    """Every event of a crawl. A subclass overrides those that it wants.

    A listener only reports: the crawl must go the same way without it. To add an event, give it
    an empty method here, and call that method where the thing happens.
    """

    def judged(self, trip: Trip, ruling: Ruling, copy: RobotsCopy | None) -> None:
        """A request has got a verdict, by a `copy` of robots.txt or by something later."""

    def withdrawn(self, trip: Trip, ruling: Ruling) -> None:
        """A verdict is taken back, since the request was judged again or did not leave."""

    def counted(self, trip: Trip, ruling: Ruling) -> None:
        """A request's verdict is final. This comes once for each, and is never taken back."""

    def blocked(self, trip: Trip, decision: Decision) -> None:
        """That verdict drops the request, or in report mode would. This follows `counted`."""

    def kept(self, trip: Trip) -> None:
        """A request that was dropped for an outage is kept in JOBDIR for the next run."""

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
        """A bot filter has sent its challenge in place of a page."""

    def uplink_changed(self, uplink: Uplink, seconds: float) -> None:
        """Our own network is away, is back, or is given up. We wait for it for `seconds`."""

    def outside_hours(self, trip: Trip) -> None:
        """A request waits until its host's visiting hours begin."""

    def hours_too_slow(self, trip: Trip, asked: TooSlow) -> None:
        """A host's visiting hours or rate would make a request wait longer than we do."""

    def came_without_headers(self, trip: Trip) -> None:
        """A renderer or an API has passed on a page without the site's headers."""

    def load_passed(self, trip: Trip) -> None:
        """A page in a browser may load a script, an image or a frame."""

    def load_aborted(
        self, trip: Trip, page_url: str, error: RobotsForbidden, is_document: bool, terms: LoadTerms
    ) -> None:
        """A page in a browser may not load something, or may not go on to another document."""

    def stack_warned(self, message: str) -> None:
        """A download stack has found a fault in its set-up."""

    def noindex(self, trip: Trip) -> None:
        """A page asks not to be indexed."""

    def heard_of_pause(self, host: Host, seconds: float) -> None:
        """The store has told of a pause that another worker or an earlier run got."""

    def store_failed(self, store: Store, error: Exception, first: bool) -> None:
        """A call to the store has failed. `first` says that the store was up until now."""

    def store_is_back(self, store: Store) -> None:
        """The store works again."""


class Events(Listener):
    """Passes each event to the listeners that want it, in the order in which they were added."""

    def __init__(self) -> None:
        self._handlers: dict[str, list[Callable[..., None]]] = {}

    def has_listener(self, event: str) -> bool:
        return event in self._handlers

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
