"""When the next request may leave for a host."""

from math import inf
from typing import Generic, TypeVar

from .._backoff.blame import Backoff

Crawler = TypeVar("Crawler")

_LOOK_AGAIN = 0.1


class Pace(Generic[Crawler]):
    """What the crawlers of a process share about one host: its turn, its delay and its back-off.

    One crawler has the turn at a time, and they get it in the order in which they asked.
    """

    # A broad crawl has very many hosts, and most of them never change most of these.
    last_sent = -inf
    delay_from = -inf  # when a request last left, or when its response began
    delay = 0.0  # that of the last crawler that knew one
    successes = 0  # responses to pages that were no failure
    last_success = -inf, -inf  # when that request left, and when it came back
    backoff: Backoff | None = None  # made at the first failure
    # Responses whose headers have a Retry-After, and until when it asks us to wait. Scrapy shows
    # the status only with the body, so until then the host is paused just in case.
    unconfirmed_pauses: dict[object, float] | None = None
    crawlers = 0
    _is_taken = False
    _line: tuple[Crawler, ...] = ()

    @property
    def next_up(self) -> Crawler | None:
        """The crawler that should ask for the turn again, now that something has changed."""
        return self._line[0] if self._line and not self._is_taken else None

    def take(self, crawler: Crawler, now: float, delay: float) -> float:
        """Take the turn and return 0, or join the line and return in how long to ask again."""
        if crawler not in self._line:
            self._line += (crawler,)
        if self.next_up is not crawler:
            return inf
        if seconds := self.delay_left(now, delay):
            return seconds
        self._line = self._line[1:]
        self._is_taken = True
        return 0.0

    def delay_left(self, now: float, delay: float) -> float:
        return max(self.delay_from + max(delay, self.delay) - now, 0.0)

    def leave_line(self, crawler: Crawler) -> None:
        if self._line:
            self._line = tuple(other for other in self._line if other is not crawler)

    def give_back(self, now: float, delay: float, used: bool) -> None:
        """End the turn. If it was `used`, the delay runs from now."""
        self._is_taken = False
        if used:
            self.delay_from = now
            self.delay = delay or self.delay

    def is_paused(self, now: float) -> bool:
        if self.unconfirmed_pauses and now < max(self.unconfirmed_pauses.values()):
            return True
        return self.backoff is not None and now < self.backoff.pauses.until

    def backoff_ends(self, now: float, is_canary: bool) -> float:
        """Return the time before which back-off lets no request leave."""
        due = self.backoff.not_before(self.last_sent, is_canary) if self.backoff else -inf
        return max(due, now + _LOOK_AGAIN) if due <= now and self.is_paused(now) else due

    def is_forgettable(self, now: float, longest_delay: float) -> bool:
        """Whether nothing that the host may have asked for can still be running."""
        if self._is_taken or now <= self.delay_from + max(longest_delay, self.delay):
            return False
        return self.backoff is None or self.backoff.pauses.is_forgettable(now)


class AskedDelays:
    """The delays that a host's origins ask of our agents. The largest counts."""

    __slots__ = ("_by_origin",)

    def __init__(self) -> None:
        self._by_origin: dict[str, tuple[object, float]] = {}

    def learn(self, origin: str, version: object, delay: float) -> float:
        """Note what one version of a file asks of one agent, and return the delay now in force.

        Only a new version can lower an origin's delay, so that one agent does not undo another's.
        """
        known = self._by_origin.get(origin)
        if known is None or known[0] != version or known[1] < delay:
            self._by_origin[origin] = version, delay
        return max(delay for _, delay in self._by_origin.values())
