"""`scrapy robots audit`: check each verdict in a log against the robots.txt that the log holds."""

import argparse
import tempfile
from collections import Counter
from typing import Any

from scrapy.settings import Settings

from ..inputs import name_of, stdin_once
from ..terminal import InputError, complain, say, say_json
from .records import Record, Totals, records_in
from .replay import Mismatch, Replay, Revised


def run(paths: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if not paths:
        raise InputError("audit takes at least one LOG; - is standard input")
    stdin_once(paths)
    audit = _Audit(opts)
    for path in dict.fromkeys(paths):
        audit.read(path)
    audit.sum_up()
    return audit.status


class _Audit:
    """One run of the command: the sum of the logs read, and what was wrong with them."""

    def __init__(self, opts: argparse.Namespace) -> None:
        self._as_json: bool = opts.json
        self._only_urls: bool = opts.urls
        self._totals = Totals()
        self._logs: list[str] = []
        self._unread: list[str] = []
        self._counts: Counter[str] = Counter()
        self._remarks: dict[str, list[dict[str, Any]]] = {"failures": [], "notes": []}

    @property
    def status(self) -> int:
        return 2 if self._unread else 1 if self._counts["failures"] else 0

    def read(self, path: str) -> None:
        """Verify one log, apart from the others. If it cannot be read to its end, count none."""
        name, totals = name_of(path), Totals()
        try:
            with tempfile.TemporaryFile() as spool:
                replay = Replay(spool)
                for number, record in records_in(path):
                    if remark := self._check(record, totals, replay):
                        self._remark(name, number, *remark)
        except InputError as error:
            complain(str(error))
            self._unread.append(name)
        else:
            self._logs.append(name)
            self._totals.add(totals)

    def _check(
        self, record: Record | None, totals: Totals, replay: Replay
    ) -> tuple[str, str] | None:
        """Count and verify a record. Return the kind and text of a remark, if it needs one."""
        if record is None:
            return "failures", "this line is no record"
        try:
            totals.count(record)
            if self._only_urls and record["type"] == "request" and record["verdict"] == "disallow":
                say(record["url"])
            replay.verify(record)
        except Revised as difference:
            return "notes", f"now read differently: {difference}"
        except Mismatch as error:
            return "failures", str(error)
        except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
            return "failures", f"a damaged record ({error!r})"
        return None

    def _remark(self, name: str, number: int, kind: str, text: str) -> None:
        self._counts[kind] += 1
        if self._as_json:
            self._remarks[kind].append({"file": name, "line": number, "message": text})
        else:
            label = "note: " if kind == "notes" else ""
            (complain if self._only_urls else say)(f"{name}:{number}: {label}{text}")

    def sum_up(self) -> None:
        if self._as_json:
            head = {"ok": not self.status, "logs": self._logs, "unread": self._unread}
            say_json({**head, **self._totals.fields(), **self._remarks})
            return
        if self._only_urls or not self._logs:
            return
        for line in self._totals.lines():
            say(line)
        if notes := self._counts["notes"]:
            say(f"Older records that this release reads differently: {notes}.")
        if failures := self._counts["failures"]:
            say(f"Records that do not reproduce: {failures}.")
        if self._unread:
            say(f"Logs that could not be read, and are left out: {len(self._unread)}.")
        if not self.status:
            say("All other records reproduce." if notes else "All records reproduce.")
