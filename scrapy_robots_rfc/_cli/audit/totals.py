"""The sums that `audit` prints: requests by host and rule, pauses, and report mode's waits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ..._reporting.reasons import cause_of
from ..._reporting.words import about
from ..audit_records import Record, effect_in, rule_of_in, seconds_in, unix_time
from ..terminal import table

# The verdicts that get a table by host and rule, and each table's name.
_TABLES = {"disallow": "dropped", "would_disallow": "would drop", "overridden": "let through"}


def add_to(counts: Counter[Any], key: object, by: int) -> None:
    """Change a count, and leave no row of zero."""
    counts[key] += by
    if counts[key] <= 0:
        del counts[key]


class _Pause(NamedTuple):
    start: float  # a Unix time
    seconds: float
    status: int | None  # None if another crawler or worker got the refusal
    is_given_up: bool


class Throttled(NamedTuple):
    """All the pauses of one host."""

    host: str
    seconds: float
    pauses: int
    longest: float
    statuses: list[int]
    given_up: bool

    @classmethod
    def of(cls, host: str, pauses: list[_Pause]) -> Throttled:
        return cls(
            host,
            round(sum(end - start for start, end in stretches(pauses)), 3),
            len(pauses),
            max(pause.seconds for pause in pauses),
            sorted({pause.status for pause in pauses if pause.status}),
            any(pause.is_given_up for pause in pauses),
        )

    def cells(self) -> tuple[object, ...]:
        answers = ", ".join(map(str, self.statuses)) or "to another worker"
        answers += "; given up" if self.given_up else ""
        return about(self.seconds), self.host, self.pauses, about(self.longest), answers


def stretches(pauses: list[_Pause]) -> Iterator[tuple[float, float]]:
    """Yield the starts and ends of the time that the pauses cover, with none of it twice.

    Each request that was in flight when a pause began reports it again, and so does each worker.
    """
    covered = 0.0
    for start, end in sorted((pause.start, pause.start + pause.seconds) for pause in pauses):
        if end > covered:
            yield max(start, covered), end
            covered = end


class _Row(NamedTuple):
    verdict: str
    host: str
    reason: str
    rule: str | None
    line: int | None
    rule_of: str | None

    def fields(self) -> dict[str, Any]:
        """Return the fields for `--json`, which has `rule_of` only where there is one."""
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
        self.pauses: dict[str, list[_Pause]] = {}  # by host

    def count(self, record: Record) -> None:
        self._types[record["type"]] += 1
        if record["type"] == "run":
            self._spiders[record.get("run", "")] = str(record.get("spider"))
        elif record["type"] == "request":
            self.count_request(record)
        elif record["type"] == "delay":
            self._count_delay(record)
        elif record["type"] == "backoff":
            self._count_pause(record)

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
            rows = [
                (count, one.host, one.reason, cause_of(one.reason, one.rule, one.line, one.rule_of))
                for one, count in self._rows.most_common()
                if one.verdict == verdict
            ]
            yield from table(rows, "><<", (name.rjust(8), "host", "reason".ljust(11), "rule"))
        pauses = [one.cells() for one in self.throttled()]
        yield from table(pauses, "><>>", ("paused for", "host", "pauses", "longest", "answers"))
        waits = [
            (about(seconds), host, requests, f"{delay:g} s")
            for host, (seconds, requests, delay) in self.waits().items()
        ]
        yield from table(waits, "><>", ("would take", "host", "requests", "Crawl-delay"))
        runs = [
            (about(run["seconds"]) if run["seconds"] else "-", run["would_disallow"], run["spider"])
            for run in self._by_run()
        ]
        yield from table(runs, ">>", ("would take", "would drop", "spider"))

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

    def count_request(self, record: Record, by: int = 1) -> None:
        """Count a request, or with `by=-1` stop counting one whose verdict is withdrawn."""
        verdict, effect = record["verdict"], effect_in(record)
        if effect == "would_disallow":
            verdict = effect
            self._would_drop[record["run"]] += 1
        self._verdicts[verdict] += by
        if effect:
            host, rule = urlsplit(record["url"]).hostname or "", record["rule"]
            if not isinstance(host, str) or not isinstance(rule, str | None):
                raise TypeError("the URL and the rule have to be text")
            why = str(record["reason"]), rule, record["line"], rule_of_in(record)
            add_to(self._rows, _Row(effect, host, *why), by)

    def _count_delay(self, record: Record) -> None:
        host, requests, delay = record["host"], record["requests"], seconds_in(record, "delay")
        if not isinstance(host, str) or not isinstance(requests, int) or not 0 < requests < 2**63:
            raise TypeError("the host has to be text, and the requests a count")
        wait = _Wait(round(requests * delay, 3), requests, delay)
        self._keep_largest((record["run"], host), wait)

    def _count_pause(self, record: Record) -> None:
        host, status = record["host"], record["status"]
        if not isinstance(host, str) or not isinstance(status, int | None):
            raise TypeError("the host has to be text, and the status a number")
        dropping = 0.0 if record["dropping"] is None else seconds_in(record, "dropping")
        seconds = max(seconds_in(record, "pause"), dropping)
        pause = _Pause(unix_time(record["time"]), seconds, status, dropping > 0)
        self.pauses.setdefault(host, []).append(pause)

    def _keep_largest(self, key: tuple[str, str], wait: _Wait) -> None:
        """A run's records for a host are running totals, so the largest holds."""
        self._waits[key] = max(wait, self._waits.get(key, wait))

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
