"""An audit log's records as typed events. Every figure is worked out from these.

A record with a field that is missing or has the wrong type raises one of `DAMAGE` here, so the code
that counts need not check anything.
"""

from functools import lru_cache
from typing import NamedTuple, TypeVar

from ..._reporting.tally import Cause
from ..._rfc.names import tokens_of
from ..._rfc.origins import Origin
from ..audit_records import (
    Record,
    also_obey_in,
    effect_in,
    origin_in,
    rule_of_in,
    seconds_in,
    unix_time,
)

T = TypeVar("T")

UNDATED = 0.0  # the time of a record that has none


class Started(NamedTuple):
    """A `run` record."""

    run: str
    time: float
    spider: str | None


class Answered(NamedTuple):
    """One answer for robots.txt."""

    run: str
    time: float
    origin: Origin
    fetched_as: str | None  # the agent whose copy it is; before version 4 all agents shared one
    tokens: tuple[str, ...] | None  # of the request that it was fetched for, since version 4
    source: str
    status: int | None
    digest: str | None
    error: str | None
    also_obey: tuple[str, ...]
    mode: str | None  # the host's; logs before version 4 do not say
    backs_off: bool


class Noticed(NamedTuple):
    """A crawl has found that a robots.txt differs from the copy before it."""

    run: str
    time: float
    origin: Origin
    fetched_as: str | None
    tokens: tuple[str, ...]
    old: str | None
    new: str | None
    seen: float  # when any crawl first fetched the new file


class GroundsForDrop(NamedTuple):
    """What it takes to judge a dropped request by an older robots.txt."""

    tokens: tuple[str, ...]
    obey_rules: bool
    delay_limit: float | None
    hours_limit: float | None  # the longest wait for visiting hours, if those can drop a request
    purpose: tuple[str, ...]
    fetched_as: str | None


class Judged(NamedTuple):
    """A request's verdict. With a `weight` of -1, an earlier one is withdrawn."""

    run: str
    time: float
    url: str
    origin: Origin
    agent: str | None
    verdict: str  # "allow", "exempt", "disallow" or "would_disallow"
    is_reported: bool  # whether its host was in report mode
    effect: str | None  # what became of it, if the site forbids it; see `effect_in`
    cause: Cause | None
    terms: GroundsForDrop | None  # if robots.txt itself has dropped it
    weight: int


class Paused(NamedTuple):
    run: str
    time: float
    host: str
    seconds: float
    status: int | None  # None if another crawler or worker met the failure
    is_given_up: bool


class Delayed(NamedTuple):
    """In report mode, how many of a run's requests so far would have waited at a host."""

    run: str
    time: float
    host: str
    requests: int
    delay: float


Event = Started | Answered | Noticed | Judged | Paused | Delayed

# Most requests repeat these parts. An object that they share is built and stored only once.
_cause = lru_cache(maxsize=1024)(Cause)
_terms = lru_cache(maxsize=1024)(GroundsForDrop)


def event_in(record: Record) -> Event | None:
    """Return None for a record that no figure rests on."""
    kind = record["type"]
    if kind == "request":
        return judged_in(record, 1)
    run, time = _head_of(record)
    if kind == "run":
        spider = None if record.get("spider") is None else str(record["spider"])
        return Started(run, time, spider)
    if kind == "robots":
        return Answered(
            run,
            time,
            _origin_of(record["origin"]),
            fetched_as=_maybe(str, record.get("fetched_as")),
            tokens=tokens_of(record["agents"]) if "agents" in record else None,
            source=_as(str, record.get("source", "site")),
            status=_maybe(int, record["status"]),
            digest=_maybe(str, record["sha256"]),
            error=_maybe(str, record["error"]),
            also_obey=also_obey_in(record),
            mode=_maybe(str, record.get("mode")),
            backs_off=record.get("backoff") is not False,
        )
    if kind == "change":
        origin = _origin_of(record["origin"])
        old, new = (_maybe(str, record[side]) for side in ("old", "new"))
        seen = unix_time(record["seen"])
        fetched_as = _maybe(str, record.get("fetched_as"))
        return Noticed(run, time, origin, fetched_as, tokens_of(record["agents"]), old, new, seen)
    if kind == "backoff":
        dropping = 0.0 if record["dropping"] is None else seconds_in(record, "dropping")
        seconds = max(seconds_in(record, "pause"), dropping)
        status = _maybe(int, record["status"])
        return Paused(run, time, _as(str, record["host"]), seconds, status, dropping > 0)
    if kind == "delay":
        if not 0 < (requests := _as(int, record["requests"])) < 2**63:
            raise ValueError("the requests are no count")
        return Delayed(run, time, _as(str, record["host"]), requests, seconds_in(record, "delay"))
    return None


def judged_in(record: Record, weight: int) -> Judged:
    origin = _origin_of(record["url"])
    effect = effect_in(record)
    cause = None
    if effect:
        rule = _maybe(str, record["rule"])
        line = _maybe(int, record["line"])
        cause = _cause(origin.host, str(record["reason"]), rule, line, rule_of_in(record))
    return Judged(
        *_head_of(record),
        record["url"],
        origin,
        agent=_maybe(str, record.get("agent")),
        verdict=effect if effect == "would_disallow" else _as(str, record["verdict"]),
        is_reported=record.get("mode") == "report",
        effect=effect,
        cause=cause,
        terms=_terms_in(record) if effect == "disallow" and _is_by_robots_txt(record) else None,
        weight=weight,
    )


def _is_by_robots_txt(record: Record) -> bool:
    if "refusal" in record:
        return record["line"] is not None
    return record["reason"] in ("rule", "too_complex", "crawl_delay")


def _terms_in(record: Record) -> GroundsForDrop:
    hours_limit = None
    if "hours_limit" in record:
        hours_limit = seconds_in(record, "hours_limit")
    elif "limit" in record.get("refusal", ()):  # before version 4, only such a drop shows it
        hours_limit = seconds_in(record["refusal"], "limit")
    has_limit = record["max_crawl_delay"] is not None
    return _terms(
        tokens_of(record.get("agents") or record["agent"]),
        record.get("obey_rules") is not False,
        seconds_in(record, "max_crawl_delay") if has_limit else None,
        hours_limit,
        tuple([_as(str, one) for one in record.get("purpose", ())]),
        _maybe(str, record.get("fetched_as")),
    )


def _head_of(record: Record) -> tuple[str, float]:
    time = unix_time(record["time"]) if "time" in record else UNDATED
    return _as(str, record.get("run", "")), time


def _origin_of(url: str) -> Origin:
    origin = origin_in(_as(str, url))
    if origin.hostname == origin.host:
        return origin
    return origin_in(origin.name.replace(origin.hostname, origin.host, 1))  # shown as one site


def _as(kind: type[T], value: object) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value


def _maybe(kind: type[T], value: object) -> T | None:
    return None if value is None else _as(kind, value)
