"""Reading the records of audit logs, and summing them up by host, rule and run."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from sys import intern
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from ..._reporting.words import about, cause_of
from ..inputs import name_of, open_file, unpacked
from ..terminal import InputError, complain
from .pauses import Pause, Throttled, unix_time

Record = dict[str, Any]

_VERSIONS = (1, 2, 3)  # each only adds to the one before
_UNJUDGED = ("dont_obey_robotstxt", "exempt_hosts")
_LONGEST_RECORD = 16 * 1024 * 1024
_RECORD_START = b'{"v": '
# The verdicts that get a table by host and rule, and each table's name.
_TABLES = {"disallow": "dropped", "would_disallow": "would drop", "overridden": "let through"}


def is_override(record: Record) -> bool:
    """Whether a request was judged, and then let through by a setting."""
    return record["verdict"] == "exempt" and record["reason"] not in _UNJUDGED


def table_for(record: Record) -> str | None:
    """Return the table that counts a request, if it was dropped, would be, or was let through."""
    if record["verdict"] == "disallow":
        return "would_disallow" if record.get("mode") == "report" else "disallow"
    return "overridden" if is_override(record) else None


def host_in(url: str) -> str:
    """Return a URL's host as a crawl names it, for which "example.com." is "example.com"."""
    return (urlsplit(url).hostname or "").rstrip(".")


def rule_of_in(record: Record) -> str | None:
    """Return the other crawler whose rule a request was judged by, if any."""
    return intern(record["rule_of"]) if "rule_of" in record else None  # raises if it is no text


def also_obey_in(record: Record) -> tuple[str, ...]:
    return tuple(map(intern, record.get("also_obey", ())))


def add_to(counts: Counter[Any], key: object, by: int) -> None:
    """Change a count, and leave no row of zero."""
    counts[key] += by
    if counts[key] <= 0:
        del counts[key]


def seconds_in(record: Record, field: str) -> float:
    if not 0 <= record[field] <= 1e12:
        raise ValueError(f"{field} is not a number of seconds")
    return float(record[field])


def records_in(path: str) -> Iterator[tuple[int, Record | None]]:
    """Yield each line's number and its record, or None if the line is damaged.

    A crawl that is killed may leave half a record. Such a line is only skipped with a warning, if
    it ends the log or a new run starts after it.
    """
    cut: list[int] = []  # the numbers of the half records since the last whole one
    is_log = ended = False
    name = name_of(path)
    with unpacked(open_file(path), name) as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_RECORD), b""), 1):
            if len(line) == _LONGEST_RECORD:
                raise InputError(f"{name} is not an audit log: line {number} is longer than 16 MiB")
            ended, line = line.endswith(b"\n"), line.strip()
            if not line:
                continue
            record = _parse(line)
            if record is None and _RECORD_START.startswith(line[: len(_RECORD_START)]):
                cut.append(number)
                continue
            if not is_log and not (record and "v" in record and "type" in record):
                raise InputError(
                    f"{name} is not an audit log: line {number} is not one of its records"
                )
            if record and record.get("v", 1) not in _VERSIONS:
                version = json.dumps(record["v"])
                raise InputError(f"{name}:{number}: the format version is {version}, not 1, 2 or 3")
            is_log = True
            if record and record.get("type") == "run":
                _warn_of_cut_records(name, cut)
            else:
                yield from ((earlier, None) for earlier in cut)
            cut.clear()
            yield number, record
    if not is_log:
        raise InputError(
            f"{name} is not an audit log: it holds no whole record on a line of its own"
        )
    if ended:  # a killed crawl would not have written the line end
        yield from ((earlier, None) for earlier in cut)
    else:
        _warn_of_cut_records(name, cut)


def _parse(line: bytes) -> Record | None:
    try:
        record = json.loads(line)
    except (RecursionError, ValueError):
        return None
    return record if isinstance(record, dict) else None


def _warn_of_cut_records(name: str, numbers: list[int]) -> None:
    for number in numbers:
        complain(f"{name}:{number}: skipped a record that was cut short when its run ended")


class Spool:
    """The bodies in a log by their SHA-256, on the disk, since they may not fit in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[str, tuple[int, int]] = {}  # offset and size

    def __contains__(self, digest: object) -> bool:
        return digest in self._places

    def keep(self, digest: str, body: bytes) -> None:
        if digest not in self._places:
            self._places[digest] = self._file.seek(0, 2), self._file.write(body)

    def read(self, digest: str) -> bytes:
        start, size = self._places[digest]
        self._file.seek(start)
        return self._file.read(size)


class _Row(NamedTuple):
    verdict: str
    host: str
    reason: str
    rule: str | None
    line: int | None
    rule_of: str | None

    def fields(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value or key != "rule_of"}


class _Wait(NamedTuple):
    """The time that a host's Crawl-delay would add to a crawl in report mode, if it were obeyed."""

    seconds: float = 0.0
    requests: int = 0
    delay: float = 0.0


class Totals:
    """The counts for one log, or for many."""

    def __init__(self) -> None:
        self._types: Counter[str] = Counter()
        self._verdicts: Counter[str] = Counter()
        self._rows: Counter[_Row] = Counter()
        self._spiders: dict[str, str] = {}  # by run
        self._would_drop: Counter[str] = Counter()  # by run
        self._waits: dict[tuple[str, str], _Wait] = {}  # by run and host
        self.pauses: dict[str, list[Pause]] = {}  # by host

    def count(self, record: Record) -> None:
        self._types[record["type"]] += 1
        if record["type"] == "run":
            self._spiders[record.get("run", "")] = str(record.get("spider"))
        elif record["type"] == "request":
            self._count_request(record)
        elif record["type"] == "delay":
            self._count_delay(record)
        elif record["type"] == "backoff":
            self._count_pause(record)

    def withdraw(self, record: Record) -> None:
        """Stop counting a request that was allowed or exempt."""
        self._count_request(record, -1)

    def add(self, other: Totals) -> None:
        self._types.update(other._types)
        self._verdicts.update(other._verdicts)
        self._rows.update(other._rows)
        self._spiders.update(other._spiders)
        self._would_drop.update(other._would_drop)
        for key, wait in other._waits.items():
            self._keep_largest(key, wait)
        for host, pauses in other.pauses.items():
            self.pauses.setdefault(host, []).extend(pauses)

    def throttled(self) -> list[Throttled]:
        hosts = (Throttled.of(host, pauses) for host, pauses in self.pauses.items())
        return sorted(hosts, key=lambda one: -one.seconds)

    def lines(self) -> Iterator[str]:
        verdicts = self._verdicts
        reported = verdicts["would_disallow"]
        yield (
            f"robots.txt answers: {self._types['robots']}."
            f" Requests: {verdicts['disallow']} dropped, {verdicts['exempt']} exempt,"
            f" {verdicts['allow']} recorded as allowed."
            + (f" Enforcing would drop {reported} more." if reported else "")
            + (f" Pauses: {self._types['backoff']}." if self._types["backoff"] else "")
        )
        for verdict, name in _TABLES.items():
            yield from self._table(verdict, name)
        if throttled := self.throttled():
            width = max(4, *map(len, self.pauses))
            yield f"paused for  {'host':{width}}  pauses  longest  answers"
            for host, seconds, pauses, longest, statuses, given_up in throttled:
                answers = ", ".join(map(str, statuses)) or "to another worker"
                row = f"{about(seconds):>10}  {host:{width}}  {pauses:6}  {about(longest):>7}"
                yield f"{row}  {answers}{'; given up' if given_up else ''}"
        if waits := self.waits():
            width = max(4, *map(len, waits))
            yield f"would take  {'host':{width}}  requests  Crawl-delay"
            for host, (seconds, requests, delay) in waits.items():
                yield f"{about(seconds):>10}  {host:{width}}  {requests:8}  {delay:g} s"
        if runs := self._by_run():
            yield "would take  would drop  spider"
            for run in runs:
                time = about(run["seconds"]) if run["seconds"] else "-"
                yield f"{time:>10}  {run['would_disallow']:10}  {run['spider']}"

    def fields(self) -> dict[str, Any]:
        verdicts = ("allow", "exempt", "disallow", "would_disallow")
        return {
            "answers": self._types["robots"],
            "pauses": self._types["backoff"],
            "requests": {verdict: self._verdicts[verdict] for verdict in verdicts},
            "by_rule": [{**row.fields(), "count": n} for row, n in self._rows.most_common()],
            "by_delay": [{"host": host, **w._asdict()} for host, w in self.waits().items()],
            "throttled": [one._asdict() for one in self.throttled()],
            "by_run": self._by_run(),
        }

    def _count_request(self, record: Record, by: int = 1) -> None:
        verdict, table = record["verdict"], table_for(record)
        if table == "would_disallow":
            verdict = table
            self._would_drop[record["run"]] += 1
        self._verdicts[verdict] += by
        if table:
            host, rule = urlsplit(record["url"]).hostname or "", record["rule"]
            if not isinstance(host, str) or not isinstance(rule, str | None):
                raise TypeError("the URL and the rule have to be text")
            why = str(record["reason"]), rule, record["line"], rule_of_in(record)
            add_to(self._rows, _Row(table, host, *why), by)

    def _count_delay(self, record: Record) -> None:
        host, requests, delay = record["host"], record["requests"], seconds_in(record, "delay")
        if not isinstance(host, str) or not isinstance(requests, int) or not 0 < requests < 2**63:
            raise TypeError("the host has to be text, and the requests a count")
        self._keep_largest(
            (record["run"], host), _Wait(round(requests * delay, 3), requests, delay)
        )

    def _count_pause(self, record: Record) -> None:
        host, status = record["host"], record["status"]
        if not isinstance(host, str) or not isinstance(status, int | None):
            raise TypeError("the host has to be text, and the status a number")
        dropping = 0.0 if record["dropping"] is None else seconds_in(record, "dropping")
        seconds = max(seconds_in(record, "pause"), dropping)
        pause = Pause(unix_time(record["time"]), seconds, status, dropping > 0)
        self.pauses.setdefault(host, []).append(pause)

    def _keep_largest(self, key: tuple[str, str], wait: _Wait) -> None:
        """A run's records for a host are running totals, so the largest holds."""
        self._waits[key] = max(wait, self._waits.get(key, wait))

    def _table(self, verdict: str, name: str) -> Iterator[str]:
        rows = [(row, n) for row, n in self._rows.most_common() if row.verdict == verdict]
        if not rows:
            return
        left = max(8, len(name))
        hosts = max(4, *(len(row.host) for row, _ in rows))
        reasons = max(11, *(len(row.reason) for row, _ in rows))
        yield f"{name:>{left}}  {'host':{hosts}}  {'reason':{reasons}}  rule"
        for row, count in rows:
            cause = cause_of(row.reason, row.rule, row.line, row.rule_of)
            yield f"{count:{left}}  {row.host:{hosts}}  {row.reason:{reasons}}  {cause}"

    def waits(self) -> dict[str, _Wait]:
        sums: dict[str, _Wait] = {}
        for (_, host), wait in self._waits.items():
            seconds, requests, delay = sums.get(host, _Wait())
            seconds = round(seconds + wait.seconds, 3)
            sums[host] = _Wait(seconds, requests + wait.requests, max(delay, wait.delay))
        return dict(sorted(sums.items(), key=lambda item: item[1], reverse=True))

    def _by_run(self) -> list[dict[str, Any]]:
        """Hosts wait side by side, so a run takes as long as its slowest."""
        slowest = dict.fromkeys(self._would_drop, 0.0)
        for (run, _), wait in self._waits.items():
            slowest[run] = max(slowest.get(run, 0.0), wait.seconds)
        runs = sorted(slowest, key=lambda run: (slowest[run], self._would_drop[run]), reverse=True)
        return [
            {
                "run": run,
                "spider": self._spiders.get(run),
                "would_disallow": self._would_drop[run],
                "seconds": slowest[run],
            }
            for run in runs
        ]
