"""What every store offers. tests/stores/test_contract.py holds each of them to it.

Stores keep plain facts. Every time is a span in seconds, so no two clocks are ever compared.
Methods block, and are called from one thread, inside `Store.batch`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeVar

from .._core.answers import Answer
from .limits import LONGEST_PAUSE

T = TypeVar("T")

# A result that may be read once its batch has ended. This lets a batch be one round trip.
Reply = Callable[[], T]

# A claim or a turn outlives its holder by at most this long.
LEASE = 20.0
# The longest that a batch may wait for its server, or for a lock.
TIMEOUT = 2.0


class StoreError(Exception):
    """The store cannot be used now. The text names the cause, and holds no credentials."""


class StoredCopy(NamedTuple):
    answer: Answer  # url, status, body and max_age; `source` names the store
    age: float


class StoredOutage(NamedTuple):
    age: float  # since the first failure
    retry_in: float  # until the next attempt; negative if that is overdue
    attempts: int
    problem: str
    absent: bool


class Found(NamedTuple):
    copy: StoredCopy | None
    outage: StoredOutage | None
    claimed: bool  # the caller is now the one worker that may fetch


class Pause(NamedTuple):
    host: str
    seconds: float  # still to run


class CopyStore(Protocol):
    """The last good copy of each origin, the outage since, and who is fetching."""

    def look_up(self, origin: str, ttl: float) -> Reply[Found]:
        """Read an origin's records, and in the same step claim its fetch if one is due.

        None is due while the copy is fresh under `ttl` and its own max-age, while the outage's
        next attempt is more than 0.1 s away, or while another worker has the claim.
        """

    def save_copy(self, origin: str, copy: StoredCopy) -> None:
        """Keep a copy, which ends the origin's outage."""

    def save_outage(self, origin: str, outage: StoredOutage) -> None: ...

    def renew_claim(self, origin: str) -> Reply[bool]:
        """Extend our claim by `LEASE`, and say whether it was still ours."""

    def release_claim(self, origin: str) -> None:
        """End our claim, if we have it."""


class TurnStore(Protocol):
    """Whose turn it is at each host, when its last response began, and its pause."""

    def take_turn(
        self, host: str, delay: float, grace: float, longest_pause: float = LONGEST_PAUSE
    ) -> Reply[float]:
        """Take the turn and return 0, or join the line and return when to ask again.

        The gap is the larger of `delay` and the delay last given back. Workers are served in
        the order they asked, and one that comes more than `grace` late loses its place.
        The host's pause holds too, unless more than `longest_pause` of it is left.
        """

    def renew_turn(self, host: str) -> Reply[bool]:
        """Extend our turn by `LEASE`, and say whether it was still ours."""

    def give_back_turn(self, host: str, delay: float, used: bool) -> None:
        """End our turn. If it was `used`, the delay runs from now, even if the lease was lost."""

    def leave_line(self, host: str) -> None: ...

    def announce_pause(self, host: str, seconds: float) -> None: ...

    def new_pauses(self) -> Reply[list[Pause]]:
        """Return the running pauses of other workers that no earlier batch has returned."""


class Store(CopyStore, TurnStore, Protocol):
    """One worker's connection. Its constructor raises `StoreError` if the store is unusable."""

    kind: str  # in stats and the audit log: "redis" or "state_file"
    name: str  # in log lines, such as "Redis at localhost:6379"

    def batch(self) -> AbstractContextManager[None]:
        """Group calls, which take effect in order. Any fault leaves as `StoreError`."""

    def probe(self) -> None:
        """Connect anew and prove that writing works, or raise `StoreError`."""

    def close(self) -> None: ...
