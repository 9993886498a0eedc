"""`scrapy robots audit`: check each verdict in a log against the robots.txt that the log holds."""

import argparse
import os
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from scrapy.settings import Settings

from ..._reporting.words import counted
from ..audit_records import DAMAGE, Record, records_in
from ..inputs import Target, name_of, quoted, stdin_once, target_for
from ..terminal import InputError, complain, say, say_json
from . import output
from .bodies import Bodies
from .events import event_in, judged_in
from .figures import Figures
from .ledger import Ledger
from .overview import overview_page
from .replay import Mismatch, ReadDifferently, Replay
from .totals import Totals
from .trace import Trace, lines_of
from .withdrawals import Withdrawals


def run(paths: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if not paths:
        raise InputError("audit takes at least one LOG; - is standard input")
    stdin_once(paths)
    if opts.url is not None and (opts.urls or opts.html is not None):
        raise InputError("--url goes with neither --urls nor --html")
    if opts.html is not None:
        _check_page_name(opts.html)
    with (
        tempfile.TemporaryFile() as for_bodies,
        tempfile.TemporaryFile() as for_requests,
        tempfile.TemporaryFile() as for_others,
    ):
        bodies = Bodies(for_bodies)
        ledger = Ledger(for_requests, for_others)
        audit = _Audit(opts, bodies, ledger)
        for path in dict.fromkeys(paths):
            audit.read(path)
        if opts.html is None:
            audit.sum_up(Totals(ledger.others, ledger.requests))
        else:
            audit.sum_up((figures := Figures(ledger, bodies)).totals)
            audit.write_page(opts.html, figures)
    return audit.status


def _check_page_name(path: str) -> None:
    """In `--html audit/*.jsonl`, the shell makes the first log the file to be overwritten."""
    if not path.lower().endswith((".html", ".htm")):
        raise InputError(f"--html takes the page to write, which must end in .html, not {path}")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise InputError(f"cannot write {path}: its folder does not exist")


def _target_for(url: str) -> Target:
    try:
        return target_for(url.strip(), paths=False)
    except ValueError as error:
        raise InputError(f"--url {quoted(url)} is not a URL: {error}") from None


@dataclass
class _LogInHand:
    """What is known of the log that is being read. It joins the sum once it has ended."""

    replay: Replay
    trace: Trace | None
    withdrawals: Withdrawals = field(default_factory=Withdrawals)
    new_records: int = 0
    repeats: int = 0  # of records that were read before


class _Audit:
    """One run of the command: the sum of the logs read, and what was wrong with them."""

    def __init__(self, opts: argparse.Namespace, bodies: Bodies, ledger: Ledger) -> None:
        self._bodies = bodies
        self._ledger = ledger
        self._has_page = opts.html is not None
        self._as_json: bool = opts.json
        self._only_urls: bool = opts.urls
        self._target = None if opts.url is None else _target_for(opts.url)
        self._traces: list[Trace] = []  # of that URL, one for each log
        self._logs_with_news = 0
        self._remarked: set[int] = set()  # hashes of the remarks so far
        self._logs: list[str] = []
        self._unread: list[str] = []
        self._counts: Counter[str] = Counter()
        self._remarks: dict[str, list[dict[str, Any]]] = {"failures": [], "notes": []}

    @property
    def status(self) -> int:
        is_missing = self._target and not any(trace.has_verdict for trace in self._traces)
        return 2 if self._unread else 1 if self._counts["failures"] or is_missing else 0

    def read(self, path: str) -> None:
        """Verify one log, apart from the others. If it cannot be read to its end, count none."""
        name = name_of(path)
        trace = self._target and Trace(name, self._target)
        log = _LogInHand(Replay(self._bodies), trace)
        try:
            for number, record in records_in(path):
                repeats = log.repeats
                if remark := self._check(number, record, log):
                    # A copy of a log is verified too, but its faults need not be told twice.
                    if log.repeats == repeats or hash(remark) not in self._remarked:
                        self._remark(name, number, *remark)
                    self._remarked.add(hash(remark))
        except InputError as error:
            complain(str(error))
            self._unread.append(name)
            self._ledger.drop_log()
            return
        self._ledger.keep_log()
        self._logs.append(name)
        self._logs_with_news += bool(log.new_records)
        self._traces += [trace] if trace and log.new_records else []
        if log.repeats:
            complain(f"{name} repeats {counted(log.repeats, 'record')}; each is counted once")

    def _check(self, number: int, record: Record | None, log: _LogInHand) -> tuple[str, str] | None:
        """Count and verify a record. Return the kind and text of a remark, if it needs one."""
        if record is None:
            return "failures", "this line is not a record"
        try:
            is_new = self._ledger.is_new(record)
            log.new_records += is_new
            log.repeats += not is_new
            if (event := event_in(record)) and is_new:
                self._ledger.add(event)
            if log.trace and (is_new or record["type"] == "run"):
                log.trace.note(number, record)
            if (earlier := log.withdrawals.taken_back_by(record)) and is_new:
                self._ledger.add(judged_in(earlier, -1))
            is_dropped = record["type"] == "request" and record["verdict"] == "disallow"
            if self._only_urls and is_dropped and is_new:
                say(record["url"])
            log.replay.verify(record)
        except ReadDifferently as difference:
            return "notes", f"now read differently: {difference}"
        except Mismatch as error:
            return "failures", str(error)
        except DAMAGE as error:
            return "failures", f"a damaged record ({error!r})"
        return None

    def _remark(self, name: str, number: int, kind: str, text: str) -> None:
        self._counts[kind] += 1
        if self._as_json:
            self._remarks[kind].append({"file": name, "line": number, "message": text})
        else:
            label = "note: " if kind == "notes" else ""
            (complain if self._only_urls else say)(f"{name}:{number}: {label}{text}")

    def write_page(self, path: str, figures: Figures) -> None:
        if not self._logs:
            return
        counts = {
            "Records that do not reproduce": self._counts["failures"],
            "Logs that could not be read, and are left out": len(self._unread),
        }
        faults = [f"{what}: {count:,}." for what, count in counts.items() if count]
        page = overview_page(figures, self._logs_with_news, faults)
        try:
            Path(path).write_text(page, "utf-8", newline="\n")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        say(f"The overview is in {path}.")

    def sum_up(self, totals: Totals) -> None:
        if self._as_json:
            head = {"ok": not self.status, "logs": self._logs, "unread": self._unread}
            body = output.fields(totals)
            if self._target:
                events = [event.fields() for trace in self._traces for event in trace.events()]
                body = {"url": self._target.shown, "records": events}
            say_json({**head, **body, **self._remarks})
            return
        if self._only_urls or not self._logs:
            return
        lines = lines_of(self._traces) if self._target else [output.headline(totals)]
        # The page takes the place of the tables, which may have thousands of rows.
        for line in chain(lines, () if self._target or self._has_page else output.tables(totals)):
            say(line)
        if notes := self._counts["notes"]:
            say(f"Older records that this release reads differently: {notes}.")
        if failures := self._counts["failures"]:
            say(f"Records that do not reproduce: {failures}.")
        if self._unread:
            say(f"Logs that could not be read, and are left out: {len(self._unread)}.")
        if not (failures or self._unread):
            say("All other records reproduce." if notes else "All records reproduce.")
