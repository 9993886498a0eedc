"""What happens, for those who count, log, audit or schedule by it."""

from collections.abc import Callable

from .._core.answers import Answer
from .._core.backoff import Refusal, Setback
from .._core.decision import Decision
from .._core.refresh import OriginRefresh
from .._stores.protocol import Store
from .owners import Host, Job, Trip


class Listener:
    """Every event. A subclass overrides those that it wants."""

    def answered(self, job: Job, answer: Answer, known: OriginRefresh) -> None:
        """An attempt ended, or a store or HTTPCACHE told of one."""

    def holding(self, job: Job, known: OriginRefresh) -> None:
        """An origin's requests begin to wait out an outage."""

    def settled(self, job: Job) -> None:
        """A job has its result."""

    def judged(
        self, trip: Trip, decision: Decision, known: OriginRefresh | None, again: bool
    ) -> None:
        """A request got a verdict. `again`: it had the same outcome before."""

    def exempted(self, trip: Trip) -> None:
        """A request needs no verdict."""

    def withdrawn(self, trip: Trip) -> None:
        """The outcome that a request had no longer counts: it did not leave on it."""

    def abandoned(self, trip: Trip) -> None:
        """A direct download still waited when the crawl closed."""

    def delay_changed(self, host: Host, before: float) -> None: ...

    def refused(self, trip: Trip, refusal: Refusal, setback: Setback) -> None:
        """A page's response asked us to slow down."""

    def retried_free(self, trip: Trip) -> None:
        """A refused request is retried without using up a retry."""

    def store_failed(self, store: Store, error: Exception, first: bool) -> None: ...

    def store_is_back(self, store: Store) -> None: ...

    def crashed(self, url: str, error: Exception) -> None:
        """Our own code raised, and the requests that it was serving fail."""


class Events(Listener):
    """Passes each event to the listeners that want it, in the order that they were added."""

    def __init__(self) -> None:
        self._handlers: dict[str, list[Callable[..., None]]] = {}

    def add(self, listener: Listener) -> None:
        for name, unheard in vars(Listener).items():
            if callable(unheard) and getattr(type(listener), name) is not unheard:
                handlers = self._handlers.setdefault(name, [])
                handlers.append(getattr(listener, name))
                setattr(self, name, _to_all(handlers))


def _to_all(handlers: list[Callable[..., None]]) -> Callable[..., None]:
    def send(*args: object, **named: object) -> None:
        for handler in handlers:
            handler(*args, **named)

    return send
