"""The records of a fetch: what all the other modules here read and fill in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from scrapy import Request

from .._backoff.patience import Wait
from .._clock import Clock, Sleeper
from .._core.answers import Answer, has_any_field, shows_rules
from .._core.bodies import WIRE_LIMIT
from .._core.changes import Change
from .._core.copies import Address, Copy, FileUrl
from .._core.errors import Interruption
from .._pacing.hosts import Turn, Waiter
from .._rfc.origins import Origin, origin_of
from .._scrapy.middlewares import Step
from .._stacks.base import ApiFailure, Stack
from .._stores.protocol import Found, Key

HOP = "_robotstxt_rfc_hop"  # the meta key that marks a request as one of ours, and holds its `Hop`
ASK = "_robotstxt_rfc_ask"  # the meta key that holds its `Ask`


class Likeness(NamedTuple):
    """The tests that tell one kind of file from what a middleware may have made up."""

    shows_rules: Callable[[bytes], bool]
    has_any_field: Callable[[bytes], bool]  # it has something of such a file, if not a rule


LIKE_ROBOTS_TXT = Likeness(shows_rules, has_any_field)


class Fetch(Sleeper):
    """Getting one file for all the requests that need it, in one or more attempts."""

    result: Copy[Any] | Interruption | None = None
    turn: Turn | None = None  # kept until the file has been read, since that may bring a delay
    waits_in: Sleeper | None = None  # its download or lookup, which `stop` must end too
    hold_ends: float | None = None  # set once an attempt has failed, and requests are held
    wait: Wait | None = None  # the terms on which it waits, once an attempt has failed
    stand_in: Copy[Any] | None = None  # the old copy, while that serves during a slow refresh
    found: Found | None = None  # what the store held at the last look
    routed_page: Request | None = None  # one that has passed every middleware, if we need its route
    retries = 0
    most_waiters = 0  # at any one time, for the stat of held requests
    has_new_file = False
    is_outage = False  # an attempt has failed in a way that is waited for
    is_slow = False  # its last request hung, so the next gets a socket after other fetches do
    wants_another_cause = False  # the cause's proxy failed, and another request may have another

    def __init__(
        self,
        clock: Clock,
        cause: Waiter,
        hold: float = 0.0,
        address: Address | None = None,
        named_by: Origin | None = None,
        likeness: Likeness = LIKE_ROBOTS_TXT,
    ) -> None:
        """Without an `address`, the file is the robots.txt of the cause's origin."""
        self._clock = clock
        self.cause = cause  # the request whose agent, proxy and download stack the fetch uses
        self.origin = cause.origin  # a licence may be elsewhere
        self.named_by = named_by or cause.origin  # the site on whose word we fetch
        self.address = address = address or cause.origin
        self.url = address.name if isinstance(address, FileUrl) else address.robots_url
        self.agent = cause.agent
        self.key = Key(address.name, cause.agent)  # in the store
        self.options = cause.host.options
        self.hold = hold
        self.likeness = likeness
        self.waiters: dict[Waiter, Origin] = {}  # each with the site that has named the file to it

    def change_cause(self, cause: Waiter) -> None:
        """The waiters for a licence may be of several origins, each with credentials of its own."""
        self.cause = cause
        self.origin = cause.origin
        self.named_by = self.waiters[cause]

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
    cache_only: bool = False  # only HTTPCACHE may answer it
    rendered: bool = False  # it is to go through the browser or renderer that its cause uses
    cookie: bytes | None = None
    without_login: bool = False  # it is to leave out the login that its cause has of its own
    redirected_by: Origin | None = None  # a way back to the fetch's own host counts as that host's

    # What became of it
    has_proxy: bool = False  # the latest request that was made for it had one
    elsewhere: bool = False  # it goes to an origin that the spider did not send its cause to
    logins: frozenset[str] = frozenset()  # the names of the headers with a login that it left with
    is_indirect: bool = False  # it went through a proxy, a relay or an API of the user's
    stacks: Sequence[Stack] = ()  # the download stacks, such as a browser's, that have taken it
    addresses: Sequence[str] = ()  # the public ones of its name, if it may go to no others
    received: int = 0
    body: bytes | None = None  # once it has been decoded and bounded
    failed_in_middleware: bool = False  # one has swallowed it, however we asked
    responder: Step | None = None  # a middleware that gave a response of its own
    is_made_up: bool = False  # that response has nothing of the file
    relayed: bool = False  # a middleware sent it to an API's endpoint in place of the site
    passed_renderer: bool = False  # it went as plain HTTP, though its cause is rendered
    status_is_lost: bool = False  # its renderer answers 200 for any page that it can show
    api_failure: ApiFailure | None = None

    @property
    def origin(self) -> Origin | None:
        """That of its URL. Nearly always it is the fetch's, which saves parsing the URL."""
        own = self.fetch.origin
        return own if self.url == own.robots_url else origin_of(self.url)

    @property
    def named_by(self) -> Origin:
        """The site on whose word it is sent."""
        return self.redirected_by or self.fetch.named_by

    def count(self, data: bytes) -> bool:
        """Count a part of the body, and return whether the body is now past the size limit."""
        self.received += len(data)
        return self.received > WIRE_LIMIT


@dataclass(slots=True)
class Ask:
    """One try at getting a hop past the middlewares. asking.py says when there is another."""

    patience: float  # the seconds for which a middleware may keep it
    with_meta: bool = False  # it has all the meta of its cause
    skipped: tuple[Step, ...] = ()
    model: Request | None = None  # a page as the skipped steps have left it, to be our cause
    passes: int = 0  # how often it has entered the downloader, since middlewares may return it
    is_over: bool = False

    def again(self, patience: float) -> Ask:
        return Ask(patience, self.with_meta, self.skipped, self.model)


class FetchListener:
    """What happens to the fetches of one kind of file. A subclass overrides what it wants."""

    def answered(self, fetch: Fetch, answer: Answer, copy: Copy[Any]) -> None:
        """An attempt has ended, or a store or HTTPCACHE has told of one."""

    def changed(self, fetch: Fetch, change: Change, new: Copy[Any], old: bytes | None) -> None:
        """A robots.txt has changed. `old` is the body before, if this run never fetched that."""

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
