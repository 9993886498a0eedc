"""The totals as `audit` prints them: as tables, or as JSON."""

from collections.abc import Iterator
from typing import Any

from ..._reporting.tally import Cause
from ..._reporting.words import about
from ..terminal import table
from .pauses import Throttled
from .totals import Totals

# The effects that get a table by host and rule, and each table's name.
_TABLES = {"disallow": "dropped", "would_disallow": "would drop", "overridden": "let through"}


def headline(totals: Totals) -> str:
    requests = _requests(totals)
    line = (
        f"robots.txt answers: {totals.answers}. Requests: {requests['disallow']} dropped,"
        f" {requests['exempt']} exempt, {requests['allow']} recorded as allowed."
    )
    if reported := requests["would_disallow"]:
        line += f" Enforcing would drop {reported} more."
    return line + (f" Pauses: {_pauses(totals)}." if totals.throttled else "")


def tables(totals: Totals) -> Iterator[str]:
    by_rule = _by_rule(totals)
    for wanted, name in _TABLES.items():
        rows = [
            (count, cause.host, cause.reason, cause.text)
            for (effect, cause), count in by_rule
            if effect == wanted
        ]
        yield from table(rows, "><<", (name.rjust(8), "host", "reason".ljust(11), "rule"))
    pauses = [_cells_of(one) for one in totals.throttled]
    yield from table(pauses, "><>>", ("paused for", "host", "pauses", "longest", "answers"))
    waits = [
        (about(seconds), host, requests, f"{delay:g} s")
        for host, (seconds, requests, delay) in totals.waits().items()
    ]
    yield from table(waits, "><>", ("would take", "host", "requests", "Crawl-delay"))
    runs = [
        (about(one.seconds) if one.seconds else "-", one.would_disallow, one.spider)
        for one in totals.previews()
    ]
    yield from table(runs, ">>", ("would take", "would drop", "spider"))


def fields(totals: Totals) -> dict[str, Any]:
    return {
        "answers": totals.answers,
        "pauses": _pauses(totals),
        "requests": _requests(totals),
        "by_rule": [_row_of(effect, cause, count) for (effect, cause), count in _by_rule(totals)],
        "by_delay": [{"host": host, **wait._asdict()} for host, wait in totals.waits().items()],
        "throttled": [one._asdict() for one in totals.throttled],
        "by_run": [one._asdict() for one in totals.previews()],
    }


def _requests(totals: Totals) -> dict[str, int]:
    counts = totals.verdicts.by(lambda key: key[1])
    return {name: counts[name] for name in ("allow", "exempt", "disallow", "would_disallow")}


def _pauses(totals: Totals) -> int:
    return sum(one.pauses for one in totals.throttled)


def _by_rule(totals: Totals) -> list[tuple[tuple[str, Cause], int]]:
    return totals.losses.by(lambda loss: (loss.effect, loss.cause)).top()


def _row_of(effect: str, cause: Cause, count: int) -> dict[str, Any]:
    row = {name: getattr(cause, name) for name in ("host", "reason", "rule", "line")}
    whose = {"rule_of": cause.rule_of} if cause.rule_of else {}
    return {"verdict": effect, **row, **whose, "count": count}


def _cells_of(one: Throttled) -> tuple[object, ...]:
    statuses = ", ".join(map(str, one.statuses)) or "to another worker"
    statuses += "; given up" if one.given_up else ""
    return about(one.seconds), one.host, one.pauses, about(one.longest), statuses
