"""`scrapy robots audit`: whether a log's verdicts follow from the bytes that it holds."""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from scrapy.settings import Settings

from .._crawl.audit import VERSION
from .._crawl.report import cause_of
from .replay import Mismatch, Replay
from .terminal import InputError, complain, open_file, say

_LONGEST_RECORD = 16 * 1024 * 1024
_RECORD_START = b'{"v": '


def run(paths: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if len(paths) != 1:
        raise InputError("audit takes one LOG")
    [path] = paths
    verdicts: Counter[str] = Counter()
    blocked: Counter[tuple[str, str, str]] = Counter()
    answers = failures = 0
    with tempfile.TemporaryFile() as spool:
        replay = Replay(spool)
        for number, record in _records(path):
            try:
                if record is None:
                    raise Mismatch("this line is no record")
                if record["type"] == "robots":
                    answers += 1
                    replay.robots(record)
                elif record["type"] == "request":
                    verdicts[record["verdict"]] += 1
                    if record["verdict"] == "disallow":
                        blocked[_row(record)] += 1
                        if opts.urls:
                            say(record["url"])
                    replay.request(record)
                elif record["type"] != "run":
                    raise Mismatch("this record is of no known type")
            except (Mismatch, AttributeError, KeyError, TypeError, ValueError) as error:
                failures += 1
                why = error if isinstance(error, Mismatch) else f"a damaged record ({error!r})"
                (complain if opts.urls else say)(f"{path}:{number}: {why}")
    if not opts.urls:
        say(
            f"robots.txt answers: {answers}. Requests: {verdicts['disallow']} dropped,"
            f" {verdicts['exempt']} exempt, {verdicts['allow']} recorded as allowed."
        )
        _table(blocked)
        say(f"Records that do not reproduce: {failures}." if failures else "All records reproduce.")
    return 1 if failures else 0


def _row(record: dict[str, Any]) -> tuple[str, str, str]:
    reason = str(record["reason"])
    host = urlsplit(record["url"]).hostname or ""
    return host, reason, cause_of(reason, record["rule"], record["line"])


def _table(blocked: Counter[tuple[str, str, str]]) -> None:
    if not blocked:
        return
    width = max(4, *(len(host) for host, _, _ in blocked))
    say(f"{'dropped':>8}  {'host':{width}}  {'reason':11}  rule")
    for (host, reason, cause), count in blocked.most_common():
        say(f"{count:8}  {host:{width}}  {reason:11}  {cause}")


def _records(path: str) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """Yield each line's record, or None for a line that is none and was not cut by a kill."""
    cut: list[int] = []  # a kill explains these only if the log ends or a new run starts next
    is_log = ended = False
    with open_file(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_RECORD), b""), 1):
            if len(line) == _LONGEST_RECORD:
                raise InputError(f"{path} is no audit log: line {number} is longer than 16 MiB")
            ended, line = line.endswith(b"\n"), line.strip()
            if not line:
                continue
            record = _parse(line)
            if record is None and _RECORD_START.startswith(line[: len(_RECORD_START)]):
                cut.append(number)
                continue
            if not is_log and not (record and "v" in record and "type" in record):
                raise InputError(f"{path} is no audit log: line {number} is not one of its records")
            if record and record.get("v", VERSION) != VERSION:
                version = json.dumps(record["v"])
                raise InputError(f"{path}:{number}: the format version is {version}, not {VERSION}")
            is_log = True
            if record and record.get("type") == "run":
                _excuse(path, cut)
            else:
                yield from ((earlier, None) for earlier in cut)
            cut.clear()
            yield number, record
    if not is_log:
        raise InputError(f"{path} is no audit log: it holds no whole record on a line of its own")
    if ended:  # a kill leaves no line end
        yield from ((earlier, None) for earlier in cut)
    else:
        _excuse(path, cut)


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (RecursionError, ValueError):
        return None
    return record if isinstance(record, dict) else None


def _excuse(path: str, numbers: list[int]) -> None:
    for number in numbers:
        complain(f"{path}:{number}: skipped a record that was cut short when its run ended")
