"""How long a crawl waits for an outage, whether it is robots.txt or a page that fails.

The unit is the *hold*, ROBOTSTXT_RFC_HOLD. Three rules decide:

1. We wait in proportion to what is at stake. A host that is known to be down gets from one hold,
   for a single request, up to eight for a large backlog. Any other outage gets one.
2. Those other waits are *speculative*, since nothing shows that they will end in pages. They are
   free while the crawl has other work. Together they may *stall* it for one hold, plus half the
   time that it has worked. A wait that does end in pages gives its time back.
3. While our own network may be at fault, no hold runs for a host that gives no response. If the
   network does not come back, the time that we gave it counts as given to each such host.

When we have given up, the host's requests are dropped for a *rest*, and then we ask again.
"""

from dataclasses import dataclass
from enum import Enum, auto
from math import inf

from .._core.options import MOST_HOLDS

_LARGE_BACKLOG = 100
LONGEST_STEP = 30.0  # between two attempts
_SHORTEST_REST = 5.0
LONGEST_REST = 300.0
FORGET_AFTER = 60.0  # an outage that nobody has asked about for this long may have ended meanwhile
LEAST_FOR_AN_ERROR = 15.0  # a server that answers robots.txt with an error is there, and may mend

MANY_HOSTS = 3  # if so many fail to respond, with no response between, we doubt our own network
_TO_DOUBT_AGAIN = 5.0  # the time that they need for that, with the pauses between their attempts


def holds_for(backlog: int) -> float:
    """Return for how many holds we wait for a host that is known to be down."""
    return 1 + (MOST_HOLDS - 1) * min(max(backlog - 1, 0) / (_LARGE_BACKLOG - 1), 1)


def step(first: float, attempts: int) -> float:
    """Return the time from one attempt to the next. It doubles with each that fails."""
    return min(first * 2.0 ** min(attempts - 1, 20), LONGEST_STEP)


def rest(overdue: float) -> float:
    """Return for how long to drop a host's requests, that long after we first gave up on it."""
    return min(max(2 * overdue, _SHORTEST_REST), LONGEST_REST)


@dataclass(slots=True, eq=False)
class Wait:
    """The terms on which we wait for one outage."""

    since: float
    hold: float
    seconds: float  # for how long we wait at most
    is_speculative: bool = True
    is_silent: bool = False  # the last attempt got no response, so the fault may be on our side
    least: float = 0.0  # the seconds that it gets even when the crawl has stalled for too long
    stalled_before: float = 0.0  # for how long the crawl had stalled when this wait began


class Uplink(Enum):
    """What we know of our own network."""

    WORKING = auto()
    IN_DOUBT = auto()  # several hosts have failed to respond, and none has responded since
    AWAY = auto()  # hosts that have worked fail too, or none has ever responded
    LOST = auto()  # it has been away for longer than we wait, so failures count again


class Patience:
    """One crawl's account of its waits, and what it knows of its own network."""

    def __init__(self, now: float) -> None:
        self._began = now
        self.stalled = 0.0  # the seconds in which the crawl did nothing but wait speculatively
        self.is_stalled = False
        self.uplink = Uplink.WORKING
        self.has_had_a_response = False
        self.silent_since = inf  # when the first host failed after the last response
        self._silent_hosts: set[str] = set()
        self._doubted_since = inf
        self._back_at = -inf  # when our network last came back
        self._cleared_at = -inf  # when a doubt about it was last settled in its favour
        self._settled_by = -inf, -inf  # when the request that did so left, and when it came back

    def ends(self, wait: Wait, now: float) -> float:
        """Return when a wait is over, as things stand now."""
        since = max(wait.since, self._back_at) if wait.is_silent else wait.since
        if wait.is_silent and self.uplink is Uplink.LOST:
            since = min(since, self.silent_since)
        if wait.is_silent and wait.hold and self.may_be_our_fault:
            return now + wait.seconds
        if wait.is_speculative and self.is_spent(wait.hold, now):
            return since + min(wait.least, wait.seconds)
        return since + wait.seconds

    def is_spent(self, hold: float, now: float) -> bool:
        """Whether the crawl is stalled, and has been for as long as it may."""
        worked = now - self._began - self.stalled
        return self.is_stalled and self.stalled >= hold + worked / 2

    def passed(self, seconds: float, is_stalled: bool) -> None:
        self.is_stalled = is_stalled
        self.stalled += seconds * is_stalled

    def ended_in_pages(self, wait: Wait) -> None:
        self.stalled = min(self.stalled, wait.stalled_before)

    # Our own network

    @property
    def may_be_our_fault(self) -> bool:
        return self.uplink in (Uplink.IN_DOUBT, Uplink.AWAY)

    def may_have_failed(self, sent: float, now: float) -> bool:
        """Whether our network may be why a request that left at `sent` has got no response.

        A slow response that settles a doubt says nothing of the requests that left meanwhile.
        """
        left, came_back = self._settled_by
        is_open = left < sent <= came_back and now < came_back + _TO_DOUBT_AGAIN
        return is_open or self.may_be_our_fault

    def no_response(self, host: str, now: float, since: float) -> None:
        """Note a failure with no response, from a host that has been failing `since` that time."""
        if self.uplink is Uplink.WORKING and since > self._cleared_at:
            self.silent_since = min(self.silent_since, now)
            self._silent_hosts.add(host)
            if len(self._silent_hosts) >= MANY_HOSTS:
                self.uplink = Uplink.IN_DOUBT
                self._doubted_since = now

    def response(self, now: float, sent: float, is_canary: bool) -> None:
        """Note a response of any status to a request that left after the failures began."""
        # When packets vanish, our network may come back before any canary has timed out. Only tests
        # that got no response show that. Before the doubt, we may have asked none but dead hosts.
        have_tests_failed = now - self._doubted_since > LONGEST_STEP
        if have_tests_failed or self.uplink in (Uplink.AWAY, Uplink.LOST):
            self._back_at = now
            self.stalled = 0.0
        if self.may_be_our_fault:
            self._settled_by = sent, now
        self.has_had_a_response = True
        self.clear_doubt(now if is_canary else self._cleared_at)

    def clear_doubt(self, up_to: float) -> None:
        """Take our network to work. Hosts that began to fail `up_to` that time are just dead."""
        self.uplink = Uplink.WORKING
        self.silent_since = inf
        self._silent_hosts.clear()
        self._doubted_since = inf
        self._cleared_at = up_to

    def confirm_fault(self) -> None:
        self.uplink = Uplink.AWAY

    def waits_for_uplink(self, hold: float) -> float:
        """Return for how long we wait for our network. The whole crawl is at stake.

        How the requests fail makes no difference, since a VPN or a container's gateway may accept
        every connection and then hang up.
        """
        return hold * (MOST_HOLDS if self.has_had_a_response else 1)

    def give_up_on_uplink(self) -> None:
        self.uplink = Uplink.LOST
