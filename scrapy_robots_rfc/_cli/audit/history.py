"""What happened when, by spider and host, in the audit logs that the overview page is made from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from sys import intern
from typing import NamedTuple

from ..._core.changes import Difference, difference, same_for_everyone
from ..._rfc.names import ANYONE, tokens_of
from ..audit_records import Record, also_obey_in, effect_in, host_in, rule_of_in, unix_time
from .bodies import Bodies
from .totals import add_to

HOUR = 3600

_AGENTS_COMPARED = 8  # a crawl may use a new User-Agent for every request
_NO_SPIDER = "(unnamed)"  # as in the later parts of a rotated log, which have no `run` record


class Loss(NamedTuple):
    """The key by which the requests that robots.txt forbids are counted."""

    effect: str  # "disallow", "would_disallow" or "overridden"
    hour: int  # as a Unix time
    spider: str
    host: str
    reason: str
    rule: str | None
    rule_of: str | None = None


class RecordedAnswer(NamedTuple):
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


class History:
    """The events of one log, or of many."""

    def __init__(self, bodies: Bodies) -> None:
        self.bodies = bodies  # which `Replay` fills
        self.hours: set[int] = set()  # in which there is any record
        self.spiders: dict[str, str] = {}  # by run
        self.losses: Counter[Loss] = Counter()
        self.answers: defaultdict[str, list[RecordedAnswer]] = defaultdict(list)  # by origin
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
            self.count_request(record)
        # HTTPCACHE and a local file say nothing of what the site served at the time.
        elif kind == "robots" and record["source"] not in ("httpcache", "file"):
            digest, error = _text_or_none(record["sha256"]), _text_or_none(record["error"])
            answer = RecordedAnswer(time, run, record["source"] == "site", digest, error)
            self.answers[_origin_in(record)].append(answer)
        elif kind == "change":
            self._note_agent(run, ",".join(record["agents"]))
            edit = Edit(_origin_in(record), *map(_text_or_none, (record["old"], record["new"])))
            self._noticed.append((unix_time(record["seen"]), run, edit))
        if names := also_obey_in(record):
            self._also_obey.setdefault(run, set()).add(names)

    def count_request(self, record: Record, by: int = 1) -> None:
        if effect := effect_in(record):
            hour = int(unix_time(record["time"]) // HOUR * HOUR)
            spider = self.spiders.get(record["run"], _NO_SPIDER)
            why = intern(record["reason"]), _text_or_none(record["rule"]), rule_of_in(record)
            add_to(
                self.losses, Loss(effect, hour, spider, intern(host_in(record["url"])), *why), by
            )

    def add(self, other: History) -> None:
        self.hours |= other.hours
        self.spiders |= other.spiders
        self._also_obey |= other._also_obey
        self.losses.update(other.losses)
        self._noticed += other._noticed
        for origin, answers in other.answers.items():
            self.answers[origin] += answers
        for run, agents in other._agents.items():
            self._agents[run] |= agents

    def changes(self) -> list[FileChange]:
        """Return each change that a crawl recorded, and each that shows between two answers."""
        usual = Counter(agent for agents in self._agents.values() for agent in agents)
        # A run that dropped nothing does not name its agent, so we assume those of the other runs.
        assumed = [agent for agent, _ in usual.most_common(_AGENTS_COMPARED)] or [ANYONE]
        parsed = lru_cache(maxsize=16)(self.bodies.parse)
        found: dict[Edit, FileChange] = {}
        for time, run, edit in sorted([*self._noticed, *self._edits()], key=lambda one: one[0]):
            if edit.old not in self.bodies or edit.new not in self.bodies:
                continue
            if (known := found.get(edit)) and known.difference:
                continue
            old, new = parsed(edit.old), parsed(edit.new)
            if not same_for_everyone(old, new):
                agents = sorted(self._agents.get(run) or assumed)
                names = tuple(sorted(set().union(*self._also_obey.get(run, ()))))
                each = (difference(old, new, tokens_of(agent), names) for agent in agents)
                time = known.time if known else time
                found[edit] = FileChange(edit, time, next(filter(None, each), None))
        return list(found.values())

    def _edits(self) -> Iterator[tuple[float, str, Edit]]:
        for origin, answers in self.answers.items():
            seen, copies = set(), []
            for one in sorted(answers, key=lambda one: one.time):
                # A store's copy may be older than one in another log, which is no change back.
                if one.error is None and (one.is_from_site or one.digest not in seen):
                    seen.add(one.digest)
                    copies.append(one)
            for before, after in pairwise(copies):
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
