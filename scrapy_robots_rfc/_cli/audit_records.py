"""Reading the records of an audit log. docs/formats.md describes their fields.

A field may be missing or have the wrong type, and code that reads it then raises one of `DAMAGE`.
"""

import json
from collections.abc import Iterator
from datetime import datetime, timezone
from functools import lru_cache
from sys import intern
from typing import Any
from urllib.parse import urlsplit

from .._rfc.origins import Origin, host_named, origin_of
from .inputs import json_object, name_of, numbered_lines, open_file, unpacked
from .terminal import InputError, complain

Record = dict[str, Any]

VERSIONS = (1, 2, 3, 4)  # each only adds to the one before
DAMAGE = (ArithmeticError, AttributeError, KeyError, TypeError, ValueError)
# The reasons that skip robots.txt
_EXEMPTIONS = ("dont_obey_robotstxt", "exempt_hosts", "browser_load")
_RECORD_START = b'{"v": '


def is_override(record: Record) -> bool:
    """Whether a request was judged, and then let through by a setting."""
    return record["verdict"] == "exempt" and record["reason"] not in _EXEMPTIONS


def withdraws_a_verdict(record: Record) -> bool:
    """Whether a record takes back an earlier one that let the same URL through in the same run."""
    if record["type"] != "request" or record.get("v", 1) >= 3:
        return bool(record["type"] == "withdrawn")
    # Before version 3 there are no `withdrawn` records. But a page that opted out in a header or a
    # tag must have been let through first.
    return record["reason"] == "purpose" and record["refusal"]["source"] in ("header", "meta")


def effect_in(record: Record) -> str | None:
    """Say whether a request was dropped, would be dropped, or was let through by a setting."""
    if record["verdict"] == "disallow":
        return "would_disallow" if record.get("mode") == "report" else "disallow"
    return "overridden" if is_override(record) else None


def host_in(url: str) -> str:
    return host_named(urlsplit(url).hostname or "")


def origin_in(url: str) -> Origin:
    """Return a URL's origin. Only the part before the path is parsed, and most URLs share that."""
    return _origin_at("/".join(url.split("/", 3)[:3]))


@lru_cache(maxsize=1024)
def _origin_at(address: str) -> Origin:
    if (origin := origin_of(address)) is None:
        raise ValueError("no robots.txt governs this URL")
    return origin


def rule_of_in(record: Record) -> str | None:
    """Return the other crawler whose rule a request was judged by, if any."""
    return intern(record["rule_of"]) if "rule_of" in record else None  # raises if it is no text


def also_obey_in(record: Record) -> tuple[str, ...]:
    return tuple(map(intern, record.get("also_obey", ())))


def seconds_in(record: Record, field: str) -> float:
    if not 0 <= record[field] <= 1e12:
        raise ValueError(f"{field} is not a number of seconds")
    return float(record[field])


def unix_time(text: str) -> float:
    time = datetime.fromisoformat(text.replace("Z", "+00:00"))
    if not 1970 < time.year < 9000:
        raise ValueError("the time is out of range")
    return (time if time.tzinfo else time.replace(tzinfo=timezone.utc)).timestamp()


def records_in(path: str) -> Iterator[tuple[int, Record | None]]:
    """Yield each line's number and its record, or None if the line is damaged.

    A crawl that is killed may leave half a record. Such a line is only skipped with a warning, if
    it ends the log or a new run starts after it.
    """
    cut: list[int] = []  # the numbers of the half records since the last whole one
    is_log = has_line_end = False
    name = name_of(path)
    with unpacked(open_file(path), name) as file:
        for number, line in numbered_lines(file, f"{name} is not an audit log", most_mib=16):
            has_line_end = line.endswith(b"\n")
            line = line.strip()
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
            if record and record.get("v", 1) not in VERSIONS:
                version = json.dumps(record["v"])
                raise InputError(f"{name}:{number}: the format version is {version}, not 1 to 4")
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
    if has_line_end:  # a killed crawl would not have written the line end
        yield from ((earlier, None) for earlier in cut)
    else:
        _warn_of_cut_records(name, cut)


def _parse(line: bytes) -> Record | None:
    try:
        return json_object(line)
    except ValueError:
        return None


def _warn_of_cut_records(name: str, numbers: list[int]) -> None:
    for number in numbers:
        complain(f"{name}:{number}: skipped a record that was cut short when its run ended")
