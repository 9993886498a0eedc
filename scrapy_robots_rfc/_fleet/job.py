"""One worker's calls to a job in Redis. Every call blocks for a round trip."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from redis.exceptions import NoScriptError, ResponseError
from scrapy import Request, Spider
from scrapy.settings import BaseSettings
from scrapy.utils.request import request_from_dict

from .._admission.requests import site_of
from .._stacks.known import build_stacks
from .._stacks.relays import Repeats
from .._stores.redis.store import eviction_policy
from .aside import SetAside, as_text, read_record
from .script import ASIDE, SCRIPT

_TAKEN_OVER_AT_ONCE = 500

_Entry = tuple[str, str, str, int]


class Release(NamedTuple):
    """A worker's word that a host may give out requests again."""

    due: float  # from when, on the worker's clock
    is_unpaced: bool
    reserved_origins: list[str]  # those that wait for robots.txt, and so stay reserved


@dataclass
class Report:
    """What a worker tells Redis in one exchange, and what it asks for."""

    # What became of the requests that were lent to the worker, by their ids
    done: list[str] = field(default_factory=list)
    returned: list[str] = field(default_factory=list)
    unloadable: list[str] = field(default_factory=list)
    maybe_sent: list[str] = field(default_factory=list)  # by a worker of version 1
    waiting: list[str] = field(default_factory=list)  # so not to blame if this worker dies
    in_progress: int = 0  # how many it still has

    hosts: dict[str, Release | None] = field(default_factory=dict)  # None means "reserve this host"
    now: float = 0.0  # on the worker's clock, so that Redis can convert each `Release.due`

    wanted: int = 0  # how many new requests it asks for
    downloads: dict[str, int] = field(default_factory=dict)  # how many its busiest hosts have now
    # Origins whose requests it now drops, each with its host. It gets these even if reserved.
    given_up: dict[str, str] = field(default_factory=dict)
    as_loan: bool = True  # if False, Redis forgets what it gives out, and reserves no host
    is_leaving: bool = False  # it gives back all its requests and hosts
    logs: bool = False  # it wants to be told of the requests that were set aside


class Taken(NamedTuple):
    """A request that Redis has given out."""

    id: str
    host: str
    data: bytes | str
    is_reserved: bool  # its host gives out no other request until this worker releases it
    backlog: int  # how many requests its origin has left
    deaths: int  # see the key of that name in script.py


class Reply(NamedTuple):
    """What Redis replies to a `Report`."""

    size: int  # of the whole job, with the requests that are lent
    to_take_over: int  # how many of those are still in scrapy-redis's default queue
    due_in: float  # seconds until the next host is due, or inf if all are reserved
    # Empty, unless Redis has lent this worker more than `Report.in_progress`. Then a reply was
    # lost, and these are the ids of all its requests.
    all_lent: list[str]
    taken: list[Taken]
    set_aside: list[SetAside]  # those that no worker has been told of before


class Job:
    """Owns one worker's identity in a job, and the form in which requests are stored."""

    def __init__(self, server: Any, spider: Spider, key: str, serializer: Any) -> None:
        self._key = key
        # Redis can restart between two calls and lose the job, with no sign but that it has
        # forgotten our script. If this is set, the call that finds that out raises an error.
        self.raises_after_restart = False
        self.server = server
        self._sha = server.script_load(SCRIPT)
        self._spider = spider
        # A job also works without the add-on, and a script that fills one may have no crawler.
        settings = getattr(spider, "settings", None) or BaseSettings()
        self.repeats = Repeats(build_stacks(settings, ()))
        self._serializer = serializer
        self._worker = f"{secrets.token_hex(8)}:2"
        self._last_id = 0
        # The request whose push has had no reply, and the entry under which Redis may have it.
        self._unconfirmed: tuple[Request, _Entry] | None = None

    def load(self, data: bytes | str) -> Request:
        return request_from_dict(self._serializer.loads(data), spider=self._spider)

    def push(self, request: Request) -> float:
        """Store a request, and return in how many seconds its host is due."""
        data = self._serializer.dumps(request.to_dict(spider=self._spider))
        if not (self._unconfirmed and self.is_unconfirmed(request)):
            self._unconfirmed = request, self._new_entry(request)
        wait = self._run(
            "push", *self._unconfirmed[1], data, int(not self.repeats.is_safe(request))
        )
        self._unconfirmed = None
        return _seconds(wait)

    def is_unconfirmed(self, request: Request) -> bool:
        """Whether the last push was of this request, and failed."""
        return self._unconfirmed is not None and self._unconfirmed[0] is request

    def mark(self, ids: list[str], mark: str) -> bool:
        """Mark lent requests, or with no mark end their wait. Return whether all are still ours."""
        return bool(self._run("mark", mark, json.dumps(ids)))

    def set_aside(self, request: Request, reason: str) -> None:
        data = self._serializer.dumps(request.to_dict(spider=self._spider))
        self._run("set_aside", *self._new_entry(request), data, reason)

    def count_set_aside(self) -> int:
        return int(self.server.hlen(self._key + ASIDE))

    def eviction_policy(self) -> str | None:
        """Return the server's policy if it can evict the job, whose keys do not expire."""
        try:
            policy = eviction_policy(self.server.info("memory"))
        except ResponseError:  # an ACL may forbid the question
            return None
        return policy if policy and policy.startswith("allkeys") else None

    def exchange(self, report: Report) -> Reply:
        size, to_take_over, wait, lent, taken, untold = self._run(
            "exchange", json.dumps(vars(report))
        )
        requests = [Taken(as_text(id_), as_text(host), *rest) for id_, host, *rest in taken]
        aside = [read_record(id_, record, self._serializer) for id_, record in untold]
        return Reply(size, to_take_over, _seconds(wait), list(map(as_text, lent)), requests, aside)

    def size(self) -> int:
        return self.exchange(Report()).size

    def take_over(self, on_unloadable: Callable[[Exception], None]) -> bool:
        """Move a batch from scrapy-redis's default queue to ours.

        Return False if that queue is empty, or another worker is moving it.
        """
        stored = self._run("next_to_take_over", _TAKEN_OVER_AT_ONCE)
        if not stored:
            return False
        moves: list[object] = []
        for data, score in zip(stored[::2], stored[1::2], strict=True):
            try:
                moves += *self._new_entry(self.load(data)), data
            except Exception as error:
                moves += "", "", "", score, data
                on_unloadable(error)
        self._run("take_over", *moves)
        return True

    def retry_unloadable(self) -> None:
        """Put what some worker could not load in the default queue, for `take_over` to try."""
        self._run("retry_unloadable")

    def clear(self) -> None:
        while self._run("clear"):
            pass

    def _new_entry(self, request: Request) -> _Entry:
        """Return a new id, and the host, origin and score under which a request is stored.

        Redis orders equal scores by id, so ids rise to keep the requests first in, first out.
        """
        self._last_id = max(time.time_ns(), self._last_id + 1)
        site = (origin.host, origin.name) if (origin := site_of(request)) else ("", "")
        return f"{self._last_id:016x}{self._worker[:8]}", *site, -request.priority

    def _run(self, step: str, *args: object) -> Any:
        call = self._sha, 1, self._key, step, self._worker, *args
        try:
            return self.server.evalsha(*call)
        except NoScriptError:
            self.server.script_load(SCRIPT)
            if self.raises_after_restart:
                raise NoScriptError("the server has restarted") from None
        return self.server.evalsha(*call)


def _seconds(wait: int) -> float:
    """Convert the script's milliseconds, in which -1 means that no host is due at any time."""
    return inf if wait < 0 else wait / 1000
