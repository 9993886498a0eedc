"""Who owns what: a `Trip` for each request, a `Host` for each host, a `Job` for each origin."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from math import inf
from typing import Any

from .._core.backoff import Backoff
from .._core.decision import Outcome
from .._core.options import Options
from .._core.pace import AskedDelays, HostPace
from .._core.refresh import OriginRefresh
from .._rfc.origins import Origin
from .._runtime.clock import Cancel, Clock
from .._runtime.sleeper import Sleeper
from .._stores.client import Lease
from .errors import Interruption


class Sender(Enum):
    """Where a request comes from, which decides who can take it back."""

    OUR_QUEUE = "our priority queue, which takes it back at any time"
    SCHEDULER = "another scheduler, which takes it back at close"
    DIRECT = "engine.download_async(), as for media"
    JOB = "a job of ours: it asks for robots.txt"
    QUESTION = "no request at all: the caller only wants a copy"


class Trip(Sleeper):
    """One request's way through the downloader, and all that it holds. `Trips.end` frees it."""

    # Most trips keep most of these, so they are defaults and not set one by one.
    tokens: tuple[str, ...] = ()
    exemption: str | None = None  # why it needs no verdict
    handed_back_before = False
    job: Job | None = None  # whose request for robots.txt this is
    interrupt: Callable[[Exception], None] | None = None  # reaches it in its downloader slot

    awaits_copy = False
    outcome: Outcome | None = None  # as it was counted
    override: str | None = None
    is_counted = False  # its outcome is that of a request which a middleware rewrote into it
    verdict_until = inf
    not_before = 0.0  # in UTC, or 0: when its verdict lets it leave
    not_after = 0.0  # in UTC, or 0: when it must be judged again, whatever its copy's age
    next_after_copy: int | None = None  # `Host.sent` when the copy that it waited for came
    leads = False  # it had its turn, and gave it up to have its copy refreshed

    turn: Turn | None = None
    sent: float | None = None  # when it left, while it is on the network
    has_left = False
    response_began = False
    cut_off = False
    ended = False

    def __init__(
        self,
        clock: Clock,
        request: Any,
        url: str,
        origin: Origin,
        host: Host,
        sender: Sender,
        place: tuple[float, int],
    ) -> None:
        super().__init__(clock)
        self.request = request
        self.url = url
        self.origin = origin
        self.host = host
        self.sender = sender
        self.priority, self.arrival = place

    def stop(self, error: Exception) -> None:
        super().stop(error)
        if self.interrupt:
            self.interrupt(error)


class Host:
    """What one crawler has at a host: its delay and its line. The pace is the whole process's."""

    __slots__ = (
        "ahead",
        "asked",
        "delay",
        "last_sent",
        "line",
        "name",
        "not_before",
        "options",
        "pace",
        "sent",
        "trips",
    )

    def __init__(self, name: str, options: Options, pace: HostPace[Host]) -> None:
        self.name = name
        self.options = options
        self.pace = pace
        self.asked: AskedDelays | None = None
        self.delay = 0.0
        self.line: list[tuple[int, float, int, Trip]] = []  # sorted: the first is served next
        self.ahead: tuple[Trip, ...] = ()  # sent by our queue, and not yet cleared to leave
        self.not_before = -inf  # when the shared store said to ask again
        self.last_sent = -inf
        self.sent = 0
        self.trips = 0

    @property
    def backoff(self) -> Backoff | None:
        backoff = self.pace.backoff
        return backoff if backoff and self.options.backs_off else None

    def is_paced(self, now: float) -> bool:
        """Whether requests leave one at a time."""
        if self.delay or (backoff := self.pace.backoff) is None:
            return self.delay > 0
        return self.options.backs_off and backoff.is_slowing(now)

    def is_given_up(self, now: float) -> bool:
        return (backoff := self.backoff) is not None and now < backoff.dropping_until

    def wake(self) -> None:
        if self.line:
            self.line[0][-1].wake()


@dataclass(slots=True, eq=False)
class Turn:
    """The right to send the next request to a host."""

    host: Host
    delay: float  # that was waited for
    probe: bool  # it is the first request after a pause
    lease: Lease | None = None
    used: bool = False
    over: bool = False
    cancel_limit: Cancel | None = None


class Job(Sleeper):
    """Getting one origin's robots.txt, for every request that waits for it."""

    trip: Trip | None = None  # its request, while there is one
    turn: Turn | None = None  # kept until the file is read, as that may bring a delay
    result: OriginRefresh | Interruption | None = None
    hold_ends: float | None = None
    retries = 0
    served = 0  # the most requests that have waited for it at once
    slow = False
    wants_another = False  # a request that may come with another proxy

    def __init__(self, clock: Clock, cause: Trip, replay: bool) -> None:
        super().__init__(clock)
        self.origin = cause.origin
        self.options = cause.host.options
        self.hold = self.options.hold if self.options.enforces else 0.0
        self.cause = cause  # whose agent, proxy and download stack the fetch uses
        self.replay = replay
        self.waiters: dict[Trip, None] = {}

    def stop(self, error: Exception) -> None:
        super().stop(error)
        if self.trip:
            self.trip.stop(error)
