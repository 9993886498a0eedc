"""The stored form of a copy and of an outage. docs/redis.md describes it.

Times here are seconds on Redis's clock.
"""

import json
import math
from typing import Any, NamedTuple

from .._rfc.answers import Answer, has_rules
from .._rfc.display import printable
from .._rfc.freshness import Outage

VERSION = 1

_UNREADABLE = (KeyError, OverflowError, RecursionError, TypeError, ValueError)


class StoredCopy(NamedTuple):
    answer: Answer
    fetched: float


class StoredOutage(NamedTuple):
    outage: Outage
    until: float


def _dump(**fields: object) -> bytes:
    return json.dumps({"v": VERSION, **fields}, separators=(",", ":")).encode()


def _load(raw: bytes) -> Any:
    fields = json.loads(raw)
    if fields["v"] != VERSION:
        raise ValueError("another version")
    return fields


def _time(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError("not a time")
    return float(value)


def dump_copy(answer: Answer, fetched: float) -> bytes:
    head = _dump(
        fetched=round(fetched, 3),
        max_age=answer.max_age,
        status=answer.status,
        url=answer.url,
        sha256=answer.digest,
    )
    return head + b"\n" + (answer.body or b"")


def load_copy(raw: bytes | None) -> StoredCopy | None:
    head, _, body = (raw or b"").partition(b"\n")
    try:
        fields = _load(head)
        status, max_age = int(fields["status"]), fields["max_age"]
        answer = Answer(
            str(fields["url"]),
            status,
            body if has_rules(status) else None,
            max_age=None if max_age is None else _time(max_age),
            source="redis",
        )
        whole = answer.digest == fields["sha256"]
        return StoredCopy(answer, _time(fields["fetched"])) if whole else None
    except _UNREADABLE:
        return None


def dump_outage(outage: Outage, since: float, until: float) -> bytes:
    return _dump(
        since=round(since, 3),
        until=round(until, 3),
        attempts=outage.attempts,
        problem=outage.problem,
        absent=outage.absent,
    )


def load_outage(raw: bytes | None) -> StoredOutage | None:
    try:
        fields = _load(raw or b"")
        problem = printable(str(fields["problem"]), 300) or "unknown"
        attempts = max(int(fields["attempts"]), 1)
        outage = Outage(_time(fields["since"]), attempts, problem, bool(fields["absent"]))
        return StoredOutage(outage, _time(fields["until"]))
    except _UNREADABLE:
        return None
