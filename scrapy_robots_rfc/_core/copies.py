"""What we know of a robots.txt or of a file with opt-outs, and when to ask for it again.

The rules are those of RFC 9309 2.3.1.4 (an unreachable file) and 2.4 (caching).
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Generic, NamedTuple, TypeVar

from .._rfc.origins import Origin
from .answers import Answer

File = TypeVar("File")

DAY = 86400.0
SHORTEST_MAX_AGE = 60.0
# A copy lasts for at least this many of its host's delays, since each refresh takes a turn.
LEAST_TURNS = 20
# After a site has turned away our request for the file, it is asked again at intervals that double
# from the first of these. The last good copy stays in use for the second.
FIRST_DENIAL_LASTS = 600.0
GOOD_COPY_OUTLASTS_DENIAL = 7 * DAY
CACHE_BYTES = 256 * 1024 * 1024

_ENTRY_BYTES = 1500  # a copy, its key and their places in the cache
_OUTAGE_BYTES = 2000
_MOST_AGENTS = 32  # with a copy of one file, since a spider may make up any number of names


def lifetime(ttl: float, max_age: float | None) -> float:
    """Return for how long a copy is fresh. A site's `max-age` can only shorten `ttl`."""
    return ttl if max_age is None else min(ttl, max(max_age, SHORTEST_MAX_AGE))


class Outage(NamedTuple):
    """A run of failed attempts."""

    since: float
    attempts: int
    problem: str
    error: BaseException | None = None
    timeouts: int = 0  # how many of the last attempts timed out in a row
    is_port_closed: bool = False  # nothing listens at that address
    is_permanent: bool = False  # so the requests fail with `error`, which is a download API's
    is_unknown_name: bool = False  # the site's name does not resolve
    is_swallowed: bool = False  # a downloader middleware would not pass our request on
    is_made_up: bool = False  # perhaps: the last error was a downloader middleware's own response
    asked_until: float = -inf  # the site has asked for no attempt before this time
    hold_ends: float = -inf  # as things stood at the last attempt
    is_given_up: bool = False  # requests no longer wait for the next attempt

    @classmethod
    def after(cls, before: "Outage | None", answer: Answer, now: float) -> "Outage":
        """Begin an outage with a failed attempt, or add that attempt to the one `before`."""
        assert answer.problem
        return cls(
            before.since if before else now,
            before.attempts + 1 if before else 1,
            answer.problem,
            answer.error,
            (before.timeouts + 1 if before else 1) * answer.is_timeout,
            answer.is_port_closed,
            answer.is_permanent,
            answer.is_unknown_name and not answer.may_be_our_side,
            answer.is_swallowed,
            answer.is_made_up,
        )


class FileUrl(NamedTuple):
    """The URL of a file other than robots.txt. Several origins may share that file."""

    name: str


# What a copy is kept under. An origin stands for its robots.txt.
Address = Origin | FileUrl


class Provenance(NamedTuple):
    """Where and when a copy's file came from, as `evidence` and the audit log state it."""

    digest: str | None
    fetched: float | None  # the Unix time at which the site sent it, if that is known
    status: int | None
    source: str
    is_denial: bool
    is_made_up: bool = False  # perhaps: a downloader middleware gave it, and it had no rules

    @property
    def is_guess(self) -> bool:
        """Whether an offline replay has found nothing in HTTPCACHE, and so goes without a file."""
        return self.source == "httpcache" and self.status is None


@dataclass(slots=True, eq=False)
class Copy(Generic[File]):
    """An origin's last good file, if there is one, and the outage since then, if there is one."""

    until: float = -inf  # when the file expires, or else when the next attempt is due
    file: File | None = None
    digest: str | None = None
    fetched: float = -inf
    outage: Outage | None = None
    replayed: bool = False  # it comes from HTTPCACHE, and is good for an offline replay only
    provenance: Provenance | None = None  # of the file
    logins: frozenset[str] = frozenset()  # the headers with a login that a denial was the answer to
    has_new_login: bool = False  # so the site is to be asked again, whatever a store holds
    routed_page: object = None  # a page that passed the middleware which makes up this file
    agent: str = ""  # that the cache keeps it for
    size: int = 0  # in bytes, as the cache last counted them
    prepared_for: tuple[str, ...] = ()  # the agent whose rules were last read and counted

    @property
    def is_denial(self) -> bool:
        """Whether the file is empty only because the site turned us away."""
        return self.provenance is not None and self.provenance.is_denial

    @property
    def is_made_up(self) -> bool:
        """Whether the file, or else the lack of one, may be only a middleware's word."""
        basis = self.provenance or self.outage
        return basis is not None and basis.is_made_up

    @property
    def is_held(self) -> bool:
        """Whether requests wait: there is no file, and we have not given up on it."""
        return self.file is None and self.outage is not None and not self.outage.is_given_up

    def make_due(self, now: float) -> None:
        """Have the next attempt come now, or as soon as the site allows."""
        self.until = min(self.until, max(now, self.outage.asked_until if self.outage else now))

    def outlast(self, answer: Answer, problem: str, now: float) -> Answer | None:
        """Return an answer as an outage, if a good copy is still to be used in spite of it."""
        left = self.fetched + GOOD_COPY_OUTLASTS_DENIAL - now
        if not self.digest or self.is_denial or left <= 0:
            return None
        doublings = min(self.outage.attempts, 10) if self.outage else 0
        again = min(FIRST_DENIAL_LASTS * 2**doublings, left)
        return answer._replace(body=None, problem=problem, retry_after=again)

    def after_denial(self, answer: Answer, now: float) -> Answer:
        """Return what a denial amounts to: no rules for a while, or an outage that we outlast."""
        problem = f"HTTP {answer.status}" + ", a bot challenge" * answer.is_challenge
        if outage := self.outlast(answer, problem, now):
            return outage
        last = self.until - self.fetched if self.is_denial else 0
        return answer._replace(max_age=max(2 * last, FIRST_DENIAL_LASTS))


class Cache(Generic[File]):
    """One crawler's copies of one kind of file. The least recently used address goes first.

    A site may give each agent another answer, so a copy serves only the agent that fetched it.
    """

    def __init__(self, most: int, size_of: Callable[[File], int], now: Callable[[], float]) -> None:
        self._most = most
        self._size_of = size_of
        self._now = now
        # An address has one copy for each agent, the latest first. Nearly always that is one.
        self._copies: OrderedDict[str, tuple[Copy[File], ...]] = OrderedDict()
        self._bytes = 0

    def peek(self, address: Address, agent: str) -> Copy[File] | None:
        """Return a copy, whether or not it is current."""
        for copy in self._copies.get(address.name, ()):
            if copy.agent == agent:
                return copy
        return None

    def current(self, address: Address, agent: str | None, live: bool = False) -> Copy[File] | None:
        """Return a copy that a request can be judged by at once. `live` rules out a replay's.

        A queue does not know the agent of its next request. With None, it gets the latest copy.
        """
        for copy in self._copies.get(address.name, ()):
            if agent is None or copy.agent == agent:
                break
        else:
            return None
        if self._now() >= copy.until or (live and copy.replayed):
            return None
        if copy.file is None and copy.is_held:
            return None
        self._copies.move_to_end(address.name)
        return copy

    def keep(self, address: Address, agent: str, copy: Copy[File]) -> None:
        kept = self._copies
        copies = [copy]
        for other in kept.pop(address.name, ()):
            if other.agent == agent or len(copies) == _MOST_AGENTS:
                self._bytes -= other.size
            else:
                copies.append(other)
        kept[address.name] = tuple(copies)
        copy.agent = agent
        copy.size = _ENTRY_BYTES + (_OUTAGE_BYTES if copy.outage else 0)
        copy.size += 0 if copy.file is None else self._size_of(copy.file)
        self._bytes += copy.size
        while len(kept) > self._most or (self._bytes > CACHE_BYTES and len(kept) > 1):
            self._bytes -= sum(one.size for one in kept.popitem(last=False)[1])

    def recount(self, address: Address, copy: Copy[File]) -> None:
        """Count a copy's bytes again, after more of its file was read."""
        if copy in self._copies.get(address.name, ()):
            self.keep(address, copy.agent, copy)
