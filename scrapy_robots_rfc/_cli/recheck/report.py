"""What `recheck` prints: a line for each URL, and the sums by cause and host."""

import heapq
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from ..._core.text import printable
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


class Sums:
    """The sums of a run. It holds only the largest rows, however many hosts there are."""

    def __init__(self, counts: _Counts) -> None:
        self.by_status: Counter[str] = Counter()
        self._by_cause: Counter[tuple[str, str]] = Counter()
        self._hosts_by_cause: Counter[tuple[str, str]] = Counter()
        self._hosts = self._row_count = 0
        self._rows = heapq.nsmallest(_MOST_ROWS, self._count(counts))

    def _count(self, counts: _Counts) -> Iterator[tuple[int, str, str, str]]:
        """Add up the sums, and yield each row with its count negated, so the largest sort first."""
        for host, results in groupby(counts, lambda row: row[0]):
            rows: Counter[tuple[str, str]] = Counter()
            causes: Counter[tuple[str, str]] = Counter()
            for _, result, count in results:
                self.by_status[result.status] += count
                if result.reason:
                    rows[result.status, result.why] += count
                    causes[result.status, _cause_of(result)] += count
            self._hosts, self._row_count = self._hosts + 1, self._row_count + len(rows)
            self._by_cause.update(causes)
            self._hosts_by_cause.update(causes.keys())
            yield from ((-count, host, *row) for row, count in rows.items())

    def show(self) -> None:
        urls = "URLs".rjust(9)
        rows = [(f"{-count:,}", status, host, why) for count, host, status, why in self._rows]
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
        total = counted(self.by_status.total(), "URL")
        complain(f"{total} on {counted(self._hosts, 'host')}: {each}")


def _cause_of(result: Result) -> str:
    return f"{result.reason} ({result.source})" if result.source else str(result.reason)
