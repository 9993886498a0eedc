"""`audit --url`: what the logs say of one URL, and of the files that it was judged by."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._admission.requests import is_same_address
from ..._core.changes import Difference
from ..._core.text import without_query
from ..._reporting.reasons import cause_of
from ..._reporting.words import about, moment
from ..audit_records import Record, is_override, rule_of_in, unix_time
from ..inputs import Target
from .opt_outs import BY_TYPE, file_url_in

_FILES = {"robots": "robots.txt", **{name: source.title for name, source in BY_TYPE.items()}}
_SOURCES = {
    "httpcache": "from HTTPCACHE",
    "redis": "from Redis",
    "state_file": "from the state file",
    "file": "from a local file",
}


class Event(NamedTuple):
    """One record that bears on the URL."""

    log: str
    number: int  # of its line
    record: Record  # without a file's bytes
    text: str

    def fields(self) -> dict[str, Any]:
        return {"file": self.log, "line": self.number, "record": self.record}


class Trace:
    """One log's records for a URL."""

    def __init__(self, log: str, target: Target) -> None:
        self.log = log
        self.has_verdict = False
        self.spiders: dict[str, str | None] = {}  # by run
        self._url = target.request.url
        self._origin = target.origin.name
        self._events: list[Event] = []
        # By run: the latest answer and the latest failure for each file, until a verdict uses them.
        self._answers: defaultdict[str, dict[tuple[str, bool], Event]] = defaultdict(dict)
        self._elsewhere: dict[tuple[str, str | None], Event] = {}  # by run and URL

    def note(self, number: int, record: Record) -> None:
        kind = record["type"]
        run = record["run"]
        if kind == "run":
            self.spiders[run] = record.get("spider")
        elif kind in _FILES and record["origin"] != self._origin:
            if "file" in record:  # another site's page had it fetched, but ours may link to it too
                self._elsewhere[run, record["file"]] = self._event(number, record)
        elif kind in _FILES:
            self._elsewhere.pop((run, record.get("file")), None)
            file = file_url_in(record) if kind in BY_TYPE else kind
            answers = self._answers[run]
            has_failed = record["error"] is not None
            answers.pop((file, True), None)
            answers[file, has_failed] = self._event(number, record)
        elif kind == "change" and record["origin"] == self._origin:
            self._events.append(self._event(number, record))
        elif kind in ("request", "withdrawn", "backoff") and self._is_ours(kind, record["url"]):
            cited = (
                url
                for name, one in BY_TYPE.items()
                if one.is_linked
                for url in record.get(name, ())
            )
            urls = *cited, record.get("refusal", {}).get("name")
            self._events += filter(None, [self._elsewhere.pop((run, url), None) for url in urls])
            self._events += [*self._answers.pop(run, {}).values(), self._event(number, record)]
            self.has_verdict |= kind == "request"

    def events(self) -> list[Event]:
        """Return the records in order. With no verdict, the origin's files are all there is."""
        unused = [event for answers in self._answers.values() for event in answers.values()]
        found = self._events if self.has_verdict else self._events + unused
        return sorted(found, key=lambda event: event.number)

    def _is_ours(self, kind: str, url: str | None) -> bool:
        if url is None:
            return False
        if kind == "backoff" and is_same_address(url, without_query(self._url)):
            return True  # a pause is recorded without its query string
        return is_same_address(url, self._url)

    def _event(self, number: int, record: Record) -> Event:
        kept = {key: value for key, value in record.items() if key != "body"}
        return Event(self.log, number, kept, f"{_when(record['time'])}  {_text_of(record)}")


def lines_of(traces: list[Trace]) -> Iterator[str]:
    """Yield the lines to print. If any log has a verdict, those without one are left out."""
    judged = [trace for trace in traces if trace.has_verdict]
    for trace in judged or traces:
        runs: dict[str, list[str]] = {}
        for event in trace.events():
            runs.setdefault(event.record["run"], []).append(event.text)
        for run, texts in runs.items():
            spider = trace.spiders.get(run)
            yield f"{trace.log}: run {run}" + (f" of spider {spider}" if spider else "")
            yield from (f"  {text}" for text in texts)
    if not judged:
        yield (
            "No request for this URL is recorded. One that is allowed is recorded only with"
            " ROBOTSTXT_RFC_AUDIT_ALLOWED."
        )


def _when(time: str) -> str:
    return moment(unix_time(time))


def _text_of(record: Record) -> str:
    kind = record["type"]
    if kind in _FILES:
        name = f"{_FILES[kind]} {record['file']}" if "file" in record else _FILES[kind]
        return f"{name}: {_answer_in(record)}"
    if kind == "change":
        return f"robots.txt has changed: it {Difference(record['added'], record['removed'])}"
    if kind == "backoff":
        return (
            f"answered HTTP {record['status']}, which paused its host for {about(record['pause'])}"
        )
    if kind == "withdrawn":
        return "that verdict is withdrawn"
    return _verdict_in(record)


def _answer_in(record: Record) -> str:
    if record["error"] is not None:
        return f"unreachable ({record['error']})"
    parts = [
        record["status"] and f"HTTP {record['status']}",
        f"SHA-256 {record['sha256']}" if record["sha256"] else "no file",
        _SOURCES.get(record["source"]),
        record["source"] != "site"
        and record.get("fetched")
        and f"fetched {_when(record['fetched'])}",
    ]
    return ", ".join(filter(None, parts))


def _verdict_in(record: Record) -> str:
    verdict = record["verdict"]
    reason = record["reason"]
    is_reported = "mode" in record
    if verdict == "exempt" and not is_override(record):
        return f"exempt, by {reason}"
    why = "no rule"
    if reason or record["rule"]:
        why = cause_of(reason or "rule", record["rule"], record["line"], rule_of_in(record))
    opt_out = record.get("refusal", {})
    who = f"for {record['agent']}"
    if reason == "purpose":
        why += f" refuses {opt_out['refused']}"
    elif "page" in opt_out:
        why += f" on {opt_out['page']}"
    if verdict == "disallow":
        return f"{'would be dropped (report mode)' if is_reported else 'dropped'} {who}: {why}"
    if purposes := record.get("purpose"):
        who += f" ({', '.join(purposes)})"
    if verdict == "exempt":
        return f'let through {who} by your setting "{reason}", despite: {why}'
    return f"allowed {who}: {why}"
