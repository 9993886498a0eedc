"""What every store offers: Redis, or the state file. tests/stores/test_contract.py tests both.

A worker is one crawler that uses a store. It can have two kinds of lease: a claim, which is the
right to fetch a file for an agent, and a turn, which is the right to send a host's next request.
Every time is a span in seconds, so the clocks of two machines are never compared.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeVar

from .._core.answers import Answer
from .._core.copies import DAY

LEASE = 20.0  # a claim or a turn ends this long after its holder last renewed it
KEEP_COPY = 7 * DAY  # a stale copy is kept, as it serves while its site is unreachable
KEEP_OUTAGE = 120.0  # an outage is kept this long past the time of its next attempt
LONGEST_PAUSE = 7 * DAY  # one absurd Retry-After must not close a host for good
NEARLY_DUE = 0.1  # a worker's timer for an outage's next attempt may fire this early
SHORTEST_WAIT = 0.02  # before a worker that is not first in a host's line asks again
# Version 1 of each store did not record who had fetched a copy. Its records count as this agent's,
# and serve every agent that has none of its own, until they expire.
ANY_AGENT = ""

T = TypeVar("T")
# Returns a call's result once its batch has ended. This lets a batch be one round trip.
Reply = Callable[[], T]


class StoreError(Exception):
    """The store cannot be used now. The text names the cause, and holds no credentials."""


class StoreLocked(StoreError):
    """Another process has locked the store. The batch changed nothing, and can be run again."""


class Key(NamedTuple):
    """Names one agent's records of one file. A site may give each agent another answer."""

    address: str  # the origin for robots.txt, and the URL for any other file
    agent: str


class StoredCopy(NamedTuple):
    answer: Answer  # its url, status, body, max_age and is_challenge; `source` names the store
    age: float


class StoredOutage(NamedTuple):
    """Failed attempts to which the site itself answered. No other failure is stored."""

    age: float  # since the first failure
    retry_in: float  # until the next attempt; negative if that is overdue
    attempts: int
    problem: str
    status: int  # of the last answer


class Found(NamedTuple):
    """What a store holds under one key."""

    copy: StoredCopy | None  # the site's last good answer
    outage: StoredOutage | None  # the failed attempts since then
    claimed: bool  # the caller is now the one worker that may fetch
    previous: StoredCopy | None = None  # before the last change, from which its age counts


class Pause(NamedTuple):
    host: str
    seconds: float  # still to run


class Store(Protocol):
    """One worker's connection. Its constructor raises `StoreError` if the store is unusable.

    The methods block. They are called from one thread, and those after `close` inside `batch`.
    """

    kind: str  # in stats and the audit log: "redis" or "state_file"
    name: str  # in log lines, such as "Redis at localhost:6379"

    def batch(self) -> AbstractContextManager[None]:
        """Group calls, which take effect in order. Any fault is raised as `StoreError`."""

    def probe(self) -> None:
        """Connect again and prove that writing works, or raise `StoreError`."""

    def close(self) -> None: ...

    def look_up(self, key: Key, ttl: float) -> Reply[Found]:
        """Read a key's records, and in the same step claim its fetch if one is due.

        No fetch is due while the copy is fresh under `ttl` and its own max-age, while the outage's
        next attempt is more than `NEARLY_DUE` away, or while another worker has the claim.
        """

    def save_copy(self, key: Key, copy: StoredCopy) -> None:
        """Keep a copy, which ends its key's outage."""

    def save_previous(self, key: Key, copy: StoredCopy) -> None:
        """Keep the copy that a changed file has replaced."""

    def save_outage(self, key: Key, outage: StoredOutage) -> None: ...

    def renew_claim(self, key: Key) -> Reply[bool]:
        """Extend our claim by `LEASE`, and say whether it was still ours."""

    def release_claim(self, key: Key) -> None:
        """End our claim, if we have it."""

    def take_turn(
        self, host: str, delay: float, grace: float, longest_pause: float = LONGEST_PAUSE
    ) -> Reply[float]:
        """Take the turn and return 0, or join the host's line and return when to ask again.

        The gap between turns is the larger of `delay` and the delay last given back. Workers are
        served in the order they asked, and one that asks over `grace` late loses its place.
        A pause of the host delays the turn too, unless more than `longest_pause` of it is left.
        """

    def renew_turn(self, host: str) -> Reply[bool]:
        """Extend our turn by `LEASE`, and say whether it was still ours."""

    def give_back_turn(self, host: str, delay: float, used: bool) -> None:
        """End our turn. If it was `used`, the delay runs from now, even if the lease was lost."""

    def leave_line(self, host: str) -> None: ...

    def announce_pause(self, host: str, seconds: float) -> None: ...

    def new_pauses(self) -> Reply[list[Pause]]:
        """Return the running pauses of other workers that no earlier batch has returned."""


class Inspector(Protocol):
    """A command's view of a store. Only `clear` writes, and any fault is raised as `StoreError`."""

    name: str

    def keys_with(self, text: str) -> set[Key]:
        """Return the keys that have any record, and whose address may contain a text."""

    def unreachable(self) -> set[Key]:
        """Return the keys that have an outage."""

    def changed(self) -> set[Key]:
        """Return the keys that have a previous copy."""

    def read(self, keys: Sequence[Key]) -> Iterator[Found]:
        """Yield for each key what `look_up` would return, and claim nothing."""

    def pauses(self) -> dict[str, float]:
        """Return the seconds left of each running pause, by host."""

    def delay(self, host: str) -> float | None:
        """Return the gap that workers now keep between a host's turns."""

    def clear(self, host: str, keys: set[Key]) -> None:
        """In one step, remove a host's pause, and all records under these keys."""

    def close(self) -> None: ...
