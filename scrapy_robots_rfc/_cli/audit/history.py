"""What happened when, by spider and host, in the audit logs that the overview page is made from."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from sys import intern
from typing import IO, NamedTuple

from ..._core.changes import Difference, difference, same_for_everyone
from ..._rfc.names import ANYONE, tokens_of
from ..._rfc.robots import RobotsTxt
from .pauses import unix_time
from .records import Record, Spool, add_to, also_obey_in, host_in, rule_of_in, table_for

HOUR = 3600

_AGENTS_COMPARED = 8  # a crawl may use a new User-Agent for every request
_NO_SPIDER = "(unnamed)"  # as in the later parts of a rotated log, which have no `run` record


class Loss(NamedTuple):
    """What a number of dropped requests have in common."""

    table: str  # "disallow", "would_disallow" or "overridden"
    hour: int  # as a Unix time
    spider: str
    host: str
    reason: str
    rule: str | None
    rule_of: str | None = None


class Sighting(NamedTuple):
    """One answer for robots.txt."""

    time: float
    run: str
    is_from_site: bool
    digest: str | None
    error: str | None


class Edit(NamedTuple):
    """One origin's robots.txt before and after, by digests."""

    origin: str
    old: str | None
    new: str | None


class FileChange(NamedTuple):
    edit: Edit
    time: float
    difference: Difference | None  # None if it is the same file for our agents


class Bodies:
    """The robots.txt files of all logs, which for a broad crawl do not fit in memory."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = Spool(spool)
        self.parsed = lru_cache(maxsize=16)(
            lambda digest: RobotsTxt.parse(self.read(digest) or b"")
        )

    def __contains__(self, digest: str | None) -> bool:
        return digest is None or digest in self._spool

    def add(self, digest: str | None, encoded: str) -> None:
        if digest and digest not in self:
            body = base64.b64decode(encoded)
            if hashlib.sha256(body).hexdigest() == digest:
                self._spool.keep(digest, body)

    def read(self, digest: str | None) -> bytes | None:
        return None if digest is None else self._spool.read(digest)


class History:
    """The events of one log, or of many."""

    def __init__(self, bodies: Bodies) -> None:
        self.bodies = bodies
        self.hours: set[int] = set()  # in which there is any record
        self.spiders: dict[str, str] = {}  # by run
        self.losses: Counter[Loss] = Counter()
        self.sightings: defaultdict[str, list[Sighting]] = defaultdict(list)  # by origin
        self._agents: defaultdict[str, set[str]] = defaultdict(set)  # by run
        self._also_obey: dict[str, set[tuple[str, ...]]] = {}  # the lists in use, by run
        self._noticed: list[tuple[float, str, Edit]] = []  # by a crawl: when, and in which run

    def count(self, record: Record) -> None:
        kind, run, time = record["type"], intern(record["run"]), unix_time(record["time"])
        self.hours.add(int(time // HOUR * HOUR))
        if kind == "run":
            self.spiders[run] = str(record.get("spider") or _NO_SPIDER)
        elif kind == "request":
            self._note_agent(run, record["agent"])
            self._count_loss(record, 1)
        # HTTPCACHE and a local file say nothing of what the site served at the time.
        elif kind == "robots" and record["source"] not in ("httpcache", "file"):
            digest, error = _text_or_none(record["sha256"]), _text_or_none(record["error"])
            sighting = Sighting(time, run, record["source"] == "site", digest, error)
            self.sightings[_origin_in(record)].append(sighting)
        elif kind == "change":
            self._note_agent(run, ",".join(record["agents"]))
            edit = Edit(_origin_in(record), *map(_text_or_none, (record["old"], record["new"])))
            self._noticed.append((unix_time(record["seen"]), run, edit))
        if names := also_obey_in(record):
            self._also_obey.setdefault(run, set()).add(names)
        if "body" in record and kind != "tdmrep":
            self.bodies.add(record["old" if kind == "change" else "sha256"], record["body"])

    def withdraw(self, record: Record) -> None:
        self._count_loss(record, -1)

    def _count_loss(self, record: Record, by: int) -> None:
        if table := table_for(record):
            hour = int(unix_time(record["time"]) // HOUR * HOUR)
            spider = self.spiders.get(record["run"], _NO_SPIDER)
            why = intern(record["reason"]), _text_or_none(record["rule"]), rule_of_in(record)
            add_to(self.losses, Loss(table, hour, spider, intern(host_in(record["url"])), *why), by)

    def add(self, other: History) -> None:
        self.hours |= other.hours
        self.spiders |= other.spiders
        self._also_obey |= other._also_obey
        self.losses.update(other.losses)
        self._noticed += other._noticed
        for origin, sightings in other.sightings.items():
            self.sightings[origin] += sightings
        for run, agents in other._agents.items():
            self._agents[run] |= agents

    def changes(self) -> list[FileChange]:
        """Return each change that a crawl recorded, and each that shows between two answers."""
        usual = Counter(agent for agents in self._agents.values() for agent in agents)
        # A run that dropped nothing does not name its agent.
        assumed = [agent for agent, _ in usual.most_common(_AGENTS_COMPARED)] or [ANYONE]
        found: dict[Edit, FileChange] = {}
        for time, run, edit in sorted([*self._noticed, *self._edits()], key=lambda one: one[0]):
            if edit.old not in self.bodies or edit.new not in self.bodies:
                continue
            if (known := found.get(edit)) and known.difference:
                continue
            old, new = self.bodies.parsed(edit.old), self.bodies.parsed(edit.new)
            if not same_for_everyone(old, new):
                agents = sorted(self._agents.get(run) or assumed)
                names = tuple(sorted(set().union(*self._also_obey.get(run, ()))))
                each = (difference(old, new, tokens_of(agent), names) for agent in agents)
                time = known.time if known else time
                found[edit] = FileChange(edit, time, next(filter(None, each), None))
        return list(found.values())

    def _edits(self) -> Iterator[tuple[float, str, Edit]]:
        for origin, sightings in self.sightings.items():
            seen, answers = set(), []
            for one in sorted(sightings, key=lambda one: one.time):
                # A store may hand out a copy after another log has shown a newer one.
                if one.error is None and (one.is_from_site or one.digest not in seen):
                    seen.add(one.digest)
                    answers.append(one)
            for before, after in pairwise(answers):
                if before.digest != after.digest:
                    yield after.time, after.run, Edit(origin, before.digest, after.digest)

    def _note_agent(self, run: str, agent: str) -> None:
        if len(agents := self._agents[run]) < _AGENTS_COMPARED:
            agents.add(intern(agent))


def _text_or_none(value: str | None) -> str | None:
    """Keep one copy of a text that many records repeat. Anything else raises `TypeError`."""
    return None if value is None else intern(value)


def _origin_in(record: Record) -> str:
    host_in(origin := intern(record["origin"]))  # which raises if it is no URL
    return origin
