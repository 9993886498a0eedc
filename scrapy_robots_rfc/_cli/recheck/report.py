"""What `recheck` prints: a line for each URL, and the sums by cause and host."""

import sys
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from ..._core.text import printable
from ..._reporting.tally import Tally
from ..._reporting.words import counted
from ..terminal import complain, progress, say, say_json, table
from .results import ALLOWED, REFUSED, UNKNOWN, Result

_MOST_ROWS = 40

_Counts = Iterable[tuple[str, Result, int]]  # how many URLs of a host have a result, host by host


def print_results(results: Iterable[tuple[str, Result]], as_json: bool) -> None:
    for url, result in results:
        if as_json:
            say_json({"url": url, **result._asdict()})
        else:
            redirect = result.final_url and f"redirects to {result.final_url}"
            why = ": ".join(filter(None, (redirect, result.why)))
            say(f"{result.status:7}  {url}  {why}".rstrip())


class _Row(NamedTuple):
    status: str
    host: str
    why: str


class Sums:
    """The sums of a run. It holds only the largest rows, however many hosts there are."""

    def __init__(self, counts: _Counts) -> None:
        self.by_status: Tally[str] = Tally()
        self._rows: Tally[_Row] = Tally(_MOST_ROWS)
        self._by_cause: Tally[tuple[str, str]] = Tally()
        self._hosts_by_cause: Tally[tuple[str, str]] = Tally()
        self._hosts = self._row_count = 0
        for host, rows in groupby(counts, lambda row: row[0]):
            results: Tally[Result] = Tally()
            for _, result, count in rows:
                results.add(result, count)
                self.by_status.add(result.status, count)
            self._add_host(host, results.where(lambda result: bool(result.reason)))

    def _add_host(self, host: str, results: Tally[Result]) -> None:
        """Add each row with its whole count, so that the largest are the ones that stay."""
        rows = results.by(lambda result: _Row(result.status, host, result.why))
        self._hosts += 1
        self._row_count += len(rows)
        for row, count in sorted(rows.items()):
            self._rows.add(row, count)
        for cause, count in results.by(lambda result: (result.status, _cause_of(result))).items():
            self._by_cause.add(cause, count)
            self._hosts_by_cause.add(cause)

    def show(self) -> None:
        urls = "URLs".rjust(9)
        rows = [(f"{count:,}", *row) for row, count in self._rows.top(_MOST_ROWS)]
        lines = list(table(rows, "><<", (urls, "status", "host", "why")))
        if more := self._row_count - len(rows):
            lines.append(f"{'':9}  and {counted(more, 'smaller row')}")
        rows = [
            (f"{count:,}", status, f"{self._hosts_by_cause[status, cause]:,}", cause)
            for (status, cause), count in sorted(self._by_cause.items())
        ]
        lines += table(rows, "><>", (urls, "status", "hosts", "cause"))
        progress.erase()
        sys.stdout.flush()
        for line in lines:
            print(printable(line), file=sys.stderr)
        each = ", ".join(f"{self.by_status[one]:,} {one}" for one in (ALLOWED, REFUSED, UNKNOWN))
        total = counted(self.by_status.total, "URL")
        complain(f"{total} on {counted(self._hosts, 'host')}: {each}")


def _cause_of(result: Result) -> str:
    return f"{result.reason} ({result.source})" if result.source else str(result.reason)
