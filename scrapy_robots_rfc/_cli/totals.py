"""Summing up audit logs by host and rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .crawl import cause_of
from .records import Record

# The verdicts that get a table by host and rule, and each table's name.
_TABLES = {"disallow": "dropped"}


class _Row(NamedTuple):
    verdict: str
    host: str
    reason: str
    rule: str | None
    line: int | None


class Totals:
    """The counts for one log, or for many."""

    def __init__(self) -> None:
        self._types: Counter[str] = Counter()
        self._verdicts: Counter[str] = Counter()
        self._rows: Counter[_Row] = Counter()

    def count(self, record: Record) -> None:
        self._types[record["type"]] += 1
        if record["type"] != "request":
            return
        verdict = record["verdict"]
        self._verdicts[verdict] += 1
        if verdict in _TABLES:
            host, rule = urlsplit(record["url"]).hostname or "", record["rule"]
            if not isinstance(host, str) or not isinstance(rule, str | None):
                raise TypeError("the URL and the rule have to be text")
            self._rows[_Row(verdict, host, str(record["reason"]), rule, record["line"])] += 1

    def add(self, other: Totals) -> None:
        self._types.update(other._types)
        self._verdicts.update(other._verdicts)
        self._rows.update(other._rows)

    def lines(self) -> Iterator[str]:
        verdicts = self._verdicts
        yield (
            f"robots.txt answers: {self._types['robots']}."
            f" Requests: {verdicts['disallow']} dropped, {verdicts['exempt']} exempt,"
            f" {verdicts['allow']} recorded as allowed."
        )
        for verdict, name in _TABLES.items():
            if rows := self._table(verdict):
                left = max(8, len(name))
                width = max(4, *(len(row.host) for row, _ in rows))
                yield f"{name:>{left}}  {'host':{width}}  {'reason':11}  rule"
                for row, count in rows:
                    cause = cause_of(row.reason, row.rule, row.line)
                    yield f"{count:{left}}  {row.host:{width}}  {row.reason:11}  {cause}"

    def fields(self) -> dict[str, Any]:
        verdicts = ("allow", "exempt", *_TABLES)
        return {
            "answers": self._types["robots"],
            "requests": {verdict: self._verdicts[verdict] for verdict in verdicts},
            "by_rule": [{**row._asdict(), "count": n} for row, n in self._rows.most_common()],
        }

    def _table(self, verdict: str) -> list[tuple[_Row, int]]:
        return [(row, n) for row, n in self._rows.most_common() if row.verdict == verdict]
