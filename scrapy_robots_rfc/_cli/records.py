"""Reading the lines of an audit log as records."""

import json
from collections.abc import Iterator
from typing import Any

from .files import name_of, open_file, unpacked
from .terminal import InputError, complain

Record = dict[str, Any]

_VERSIONS = (1, 2)  # each holds all that the one before does
_UNJUDGED = ("dont_obey_robotstxt", "exempt_hosts")
_LONGEST_RECORD = 16 * 1024 * 1024
_RECORD_START = b'{"v": '


def is_dropped(record: Record) -> bool:
    refused = record["type"] == "request" and record["verdict"] == "disallow"
    return bool(refused and record.get("mode") != "report")


def is_override(record: Record) -> bool:
    """Whether a request was judged, and then let through by a setting."""
    return record["verdict"] == "exempt" and record["reason"] not in _UNJUDGED


def seconds_in(record: Record, field: str) -> float:
    if not 0 <= record[field] <= 1e12:
        raise ValueError(f"{field} is no number of seconds")
    return float(record[field])


def records_in(path: str) -> Iterator[tuple[int, Record | None]]:
    """Yield each line's record, or None for a line that is none and was not cut by a kill."""
    cut: list[int] = []  # a kill explains these only if the log ends or a new run starts next
    is_log = ended = False
    name = name_of(path)
    with unpacked(open_file(path), name) as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_RECORD), b""), 1):
            if len(line) == _LONGEST_RECORD:
                raise InputError(f"{name} is no audit log: line {number} is longer than 16 MiB")
            ended, line = line.endswith(b"\n"), line.strip()
            if not line:
                continue
            record = _parse(line)
            if record is None and _RECORD_START.startswith(line[: len(_RECORD_START)]):
                cut.append(number)
                continue
            if not is_log and not (record and "v" in record and "type" in record):
                raise InputError(f"{name} is no audit log: line {number} is not one of its records")
            if record and record.get("v", 1) not in _VERSIONS:
                version = json.dumps(record["v"])
                raise InputError(f"{name}:{number}: the format version is {version}, not 1 or 2")
            is_log = True
            if record and record.get("type") == "run":
                _excuse(name, cut)
            else:
                yield from ((earlier, None) for earlier in cut)
            cut.clear()
            yield number, record
    if not is_log:
        raise InputError(f"{name} is no audit log: it holds no whole record on a line of its own")
    if ended:  # a kill leaves no line end
        yield from ((earlier, None) for earlier in cut)
    else:
        _excuse(name, cut)


def _parse(line: bytes) -> Record | None:
    try:
        record = json.loads(line)
    except (RecursionError, ValueError):
        return None
    return record if isinstance(record, dict) else None


def _excuse(name: str, numbers: list[int]) -> None:
    for number in numbers:
        complain(f"{name}:{number}: skipped a record that was cut short when its run ended")
