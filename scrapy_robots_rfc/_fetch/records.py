"""The records of a fetch: what all the other modules here read and fill in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from scrapy import Request

from .._clock import Clock, Sleeper
from .._core.answers import Answer
from .._core.bodies import WIRE_LIMIT
from .._core.copies import Address, Copy, FileUrl
from .._core.errors import Interruption
from .._pacing.hosts import Turn, Waiter
from .._stores.protocol import Found, Key

HOP = "_robotstxt_rfc_hop"  # the meta key that marks a request as one of ours, and holds its `Hop`


class Fetch(Sleeper):
    """Getting one file for all the requests that need it, in one or more attempts."""

    result: Copy[Any] | Interruption | None = None
    turn: Turn | None = None  # kept until the file has been read, since that may bring a delay
    waits_in: Sleeper | None = None  # its download or lookup, which `stop` must end too
    hold_ends: float | None = None  # set once an attempt has failed, and requests are held
    found: Found | None = None  # what the store held at the last look
    retries = 0
    most_waiters = 0  # at any one time, for the stat of held requests
    has_new_file = False
    is_outage = False  # an attempt has failed in a way that is waited for
    is_slow = False  # its last request hung, so the next gets a socket after other fetches do
    wants_another_cause = False  # the cause's proxy failed, and another request may have another

    def __init__(
        self, clock: Clock, cause: Waiter, hold: float = 0.0, address: Address | None = None
    ) -> None:
        """Without an `address`, the file is the robots.txt of the cause's origin."""
        self._clock = clock
        self.cause = cause  # the request whose agent, proxy and download stack the fetch uses
        self.origin = cause.origin  # the site on whose word we fetch. The file may be elsewhere.
        self.address = address = address or cause.origin
        self.url = address.name if isinstance(address, FileUrl) else address.robots_url
        self.agent = cause.agent
        self.key = Key(address.name, cause.agent)  # in the store
        self.options = cause.host.options
        self.hold = hold
        self.waiters: dict[Waiter, None] = {}

    def change_cause(self, cause: Waiter) -> None:
        """The waiters for a licence may be of several origins, each with credentials of its own."""
        self.cause = cause
        self.origin = cause.origin

    def stop(self, error: Exception) -> None:
        super().stop(error)
        if self.waits_in:
            self.waits_in.stop(error)

    def give_back_turn(self) -> None:
        if self.turn:
            self.turn.host.give_back(self.turn)
            self.turn = None


@dataclass(slots=True)
class Hop:
    """One request of an attempt: the first, or one that follows a redirect."""

    fetch: Fetch
    url: str
    timeout: float
    elsewhere: bool = False  # it goes to another origin than that of the fetch's cause
    cache_only: bool = False  # only HTTPCACHE may answer it
    rendered: bool = False  # it is to go through the browser or renderer that its cause uses
    cookie: bytes | None = None

    # What became of it
    stacks: Sequence[Any] = ()  # the download stacks, such as a browser's, that have taken it
    received: int = 0
    body: bytes | None = None  # once it has been decoded and bounded
    failed_in_middleware: bool = False  # one raised an error before it could leave
    relayed: bool = False  # a middleware sent it to an API's endpoint in place of the site
    passed_renderer: bool = False  # it went as plain HTTP, though its cause is rendered
    status_is_lost: bool = False  # its renderer answers 200 for any page that it can show
    api_status: int | None = None  # with which a download API has failed it
    api_error: str = ""

    def count(self, data: bytes) -> bool:
        """Count a part of the body, and return whether the body is now past the size limit."""
        self.received += len(data)
        return self.received > WIRE_LIMIT


class FetchListener:
    """What happens to the fetches of one kind of file. A subclass overrides what it wants."""

    def answered(self, fetch: Fetch, answer: Answer, copy: Copy[Any]) -> None:
        """An attempt has ended, or a store or HTTPCACHE has told of one."""

    def holding(self, fetch: Fetch, copy: Copy[Any]) -> None:
        """An origin's requests begin to wait out an outage."""

    def settled(self, fetch: Fetch) -> None:
        """A fetch has its result."""

    def crashed(self, url: str, error: Exception) -> None:
        """Our own code has raised, and the requests that it was serving fail."""


def body_limit_for(request: Request) -> Callable[[bytes], bool] | None:
    """Return the `Hop.count` of a request of ours, or None for any other request."""
    hop: Hop | None = request.meta.get(HOP)
    return hop.count if hop else None
