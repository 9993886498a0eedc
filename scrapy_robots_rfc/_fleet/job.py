"""One job's requests in Redis, as one worker calls on them. Every call blocks for a round trip."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from redis.exceptions import NoScriptError
from scrapy import Request, Spider
from scrapy.utils.request import request_from_dict

from .._admission.requests import site_of
from .script import SCRIPT

_TAKEN_OVER_AT_ONCE = 500


class Release(NamedTuple):
    due: float  # in a report, in how many ms the host is due
    is_unpaced: bool
    held_origins: list[str]


@dataclass
class Report:
    """What a worker tells Redis in one exchange, and what it asks for."""

    # The ids of requests that were lent to it
    done: list[str] = field(default_factory=list)
    returned: list[str] = field(default_factory=list)
    unloadable: list[str] = field(default_factory=list)
    has: int = 0  # how many others it knows of
    hosts: dict[str, Release | None] = field(default_factory=dict)  # None holds a host

    wanted: int = 0
    downloads: dict[str, int] = field(default_factory=dict)  # for its busiest hosts
    lend: bool = True  # if False, Redis forgets what it gives out, and holds no host
    leaves: bool = False  # it gives back all its requests and hosts


class Taken(NamedTuple):
    id: str
    host: str
    data: bytes | str
    is_held: bool  # its host gives out no other request until this worker releases it
    backlog: int  # how many requests its origin has left


class Reply(NamedTuple):
    size: int  # of the whole job, with the requests that are lent
    to_take_over: int  # how many of those are still in scrapy-redis's own queue
    due_in: float  # seconds until a host is due
    lent: list[str]  # if this worker had more requests than it knew of, the ids of all
    taken: list[Taken]


class Job:
    """Owns one worker's identity in a job, and the form in which requests are stored."""

    def __init__(self, server: Any, spider: Spider, key: str, serializer: Any) -> None:
        self.key = key
        # A restart can be too quick for any call to fail, and shows only by the missing script.
        self.fails_at_restart = False
        self._server = server
        self._sha = server.script_load(SCRIPT)
        self._spider = spider
        self._serializer = serializer
        self._worker = secrets.token_hex(8)
        self._last_id = 0

    def load(self, data: bytes | str) -> Request:
        return request_from_dict(self._serializer.loads(data), spider=self._spider)

    def push(self, request: Request) -> float:
        """Store a request, and return in how many seconds its host is due."""
        data = self._serializer.dumps(request.to_dict(spider=self._spider))
        return _seconds(self._run("push", *self._place_of(request), data))

    def exchange(self, report: Report) -> Reply:
        size, old, wait, lent, taken = self._run("exchange", json.dumps(vars(report)))
        requests = [Taken(_text(id_), _text(host), *rest) for id_, host, *rest in taken]
        return Reply(size, old, _seconds(wait), list(map(_text, lent)), requests)

    def take_over(self, on_unloadable: Callable[[Exception], None]) -> bool:
        """Move some of scrapy-redis's own queue to ours. Return False if that is another's work."""
        stored = self._run("to_take_over", _TAKEN_OVER_AT_ONCE)
        if not stored:
            return False
        moves: list[object] = []
        for data, score in zip(stored[::2], stored[1::2], strict=True):
            try:
                moves += *self._place_of(self.load(data)), data
            except Exception as error:
                moves += "", "", "", score, data
                on_unloadable(error)
        self._run("take_over", *moves)
        return True

    def retry_unloadable(self) -> None:
        """Have the requests that some worker could not load taken over once more."""
        self._run("retry_unloadable")

    def clear(self) -> None:
        while self._run("clear"):
            pass

    def _place_of(self, request: Request) -> tuple[str, str, str, int]:
        """Return a new id, a host, an origin and a score. Ids rise, so equals keep their order."""
        self._last_id = max(time.time_ns(), self._last_id + 1)
        site = (origin.host.rstrip("."), origin.name) if (origin := site_of(request)) else ("", "")
        return f"{self._last_id:016x}{self._worker[:8]}", *site, -request.priority

    def _run(self, step: str, *args: object) -> Any:
        call = self._sha, 1, self.key, step, self._worker, *args
        try:
            return self._server.evalsha(*call)
        except NoScriptError:
            self._server.script_load(SCRIPT)
            if self.fails_at_restart:
                raise NoScriptError("the server has restarted") from None
        return self._server.evalsha(*call)


def _seconds(wait: int) -> float:
    return inf if wait < 0 else wait / 1000


def _text(reply: bytes | str) -> str:
    """With REDIS_DECODE_RESPONSES, the client has decoded it already."""
    return reply.decode() if isinstance(reply, bytes) else reply
