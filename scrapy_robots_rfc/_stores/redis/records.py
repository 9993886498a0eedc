"""The stored form of copies, outages and pauses in Redis. An unreadable one reads as None.

`now` is the server's time in seconds. The script puts the version and the times in front of what
the `dump` functions return.
"""

import json
import math
from typing import Any

from ..._core.answers import Answer, has_rules
from ..._core.lifetime import lifetime
from ..._core.text import printable
from ..protocol import Pause, StoredCopy, StoredOutage
from .script import CLOCK_SLACK

SOURCE = "redis"
VERSION = 1

_UNREADABLE = (KeyError, OverflowError, RecursionError, TypeError, ValueError)


def _dump(**fields: object) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode().removeprefix(b"{")


def _load(raw: bytes) -> Any:
    fields = json.loads(raw)
    if fields["v"] != VERSION:
        raise ValueError("another version")
    return fields


def _time(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError("not a time")
    return float(value)


def dump_copy(answer: Answer) -> bytes:
    head = _dump(max_age=answer.max_age, status=answer.status, url=answer.url, sha256=answer.digest)
    return head + b"\n" + (answer.body or b"")


def load_copy(raw: bytes, now: float, ttl: float) -> StoredCopy | None:
    head, _, body = raw.partition(b"\n")
    try:
        fields = _load(head)
        status, age = int(fields["status"]), now - _time(fields["fetched"])
        max_age = None if fields["max_age"] is None else _time(fields["max_age"])
        rules = body if has_rules(status) else None
        answer = Answer(str(fields["url"]), status, rules, max_age=max_age, source=SOURCE)
        if answer.digest != fields["sha256"]:
            return None
    except _UNREADABLE:
        return None
    # After a step back of the clock its age is unknown, so it serves as the last good copy only.
    return StoredCopy(answer, max(age, 0.0) if age > -CLOCK_SLACK else lifetime(ttl, max_age))


def dump_outage(outage: StoredOutage) -> bytes:
    return _dump(attempts=outage.attempts, problem=outage.problem, absent=outage.absent)


def load_outage(raw: bytes, now: float) -> StoredOutage | None:
    try:
        fields = _load(raw)
        age, retry_in = now - _time(fields["since"]), _time(fields["until"]) - now
        problem = printable(str(fields["problem"]), 300) or "unknown"
        attempts, absent = max(int(fields["attempts"]), 1), bool(fields["absent"])
    except _UNREADABLE:
        return None
    if age <= -CLOCK_SLACK:
        return None  # to wait for the clock to catch up would stall the origin
    return StoredOutage(max(age, 0.0), retry_in, attempts, problem, absent)


def load_pause(raw: bytes, now: float, reader: str) -> Pause | None:
    """Return a pause if it is still running, and is not the reader's own."""
    try:
        fields = json.loads(raw)
        left = _time(fields["finish"]) / 1000 - max(now, _time(fields["start"]) / 1000)
        return Pause(str(fields["host"]), left) if left > 0 and fields["worker"] != reader else None
    except _UNREADABLE:
        return None
