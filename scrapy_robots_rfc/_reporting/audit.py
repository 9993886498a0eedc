"""Writing the audit log. docs/formats.md describes the format."""

import base64
import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from math import inf
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from .._admission.events import Listener
from .._admission.rulings import Ruling
from .._admission.trips import RobotsCopy, Trip
from .._backoff.blame import Failure
from .._backoff.pauses import Setback
from .._clock import Clock
from .._core.answers import Answer
from .._core.changes import Change
from .._core.copies import Copy
from .._core.errors import SetupError
from .._core.options import PREFIX
from .._core.text import describe, public_url, without_logins, without_query
from .._fetch.records import Fetch
from .._optouts.sources import FileSource, Reading
from .._pacing.hosts import Host
from .._scrapy.sitemaps import is_for_sitemap
from .preview import DelayCost
from .stats import Stats
from .words import Say, iso_time

VERSION = 4
# The version of the way in which we read opt-outs. Raise it when that way changes. `audit` then
# gives a note, and no failure, for an older record whose opt-out it now judges otherwise.
READING = 3

# A URI such as s3://bucket, which FEEDS accepts and this setting does not. `Path` has already made
# one slash of the two, and a scheme of one letter would be a Windows drive.
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(?:[/\\]|$)")
_COMPRESSED = (".gz", ".bz2", ".xz", ".lzma", ".zst", ".zip")

_BODIES_REMEMBERED = 200_000
_HOSTS_REMEMBERED = 100_000
# A change's record quotes only this much, since both files are in the log anyway.
_LINES_QUOTED = 100
_LONGEST_QUOTE = 1000


def _expand(template: str, spider: object) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] == "time":
            return datetime.now(timezone.utc).isoformat(timespec="seconds").replace(":", "-")
        if not hasattr(spider, found[1]):
            raise SetupError(f"{PREFIX}AUDIT_FILE: the spider has no attribute for {found[0]}")
        return str(getattr(spider, found[1]))

    return re.sub(r"%\((\w+)\)s", value, template)


def _grounds_in(grounds: Mapping[str, object]) -> Mapping[str, object]:
    """The page with a nofollow link is a referer, and so is recorded without its query string."""
    page = grounds.get("page")
    return {**grounds, "page": without_query(page)} if isinstance(page, str) else grounds


def _files_in(said: Iterable[Reading]) -> dict[str, Any]:
    """Return the hashes of the files with opt-outs that a verdict rests on, by source."""
    cited: dict[str, Any] = {}
    for file in said:
        source = file.source
        if isinstance(source, FileSource) and file.provenance and not file.problem:
            if source.is_linked:
                cited.setdefault(source.name, {})[file.url] = file.provenance.digest
            else:
                cited[source.name] = file.provenance.digest
    return cited


def _ends_mid_line(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"


class AuditLog(Listener):
    """One run's records: what each site said, and what the crawl did about it."""

    def __init__(
        self,
        path: str,
        with_allowed: bool,
        spider: object,
        run: str,
        say: Say,
        stats: Stats,
        clock: Clock,
    ) -> None:
        self._path = Path(_expand(path, spider))
        if uri := _URI.match(str(self._path)):  # the rest may hold a password
            raise SetupError(
                f"{PREFIX}AUDIT_FILE must be the path of a local file, and not a URI with"
                f' "{uri[1]}:". Upload the file when the crawl has closed.'
            )
        if self._path.suffix.lower() in _COMPRESSED:
            message = "%sAUDIT_FILE ends in %s, but the log is plain text. Compress it afterwards."
            say(logging.WARNING, message, PREFIX, self._path.suffix)
        self._with_allowed = with_allowed
        self._say = say
        self._stats = stats
        self._bodies: LRUCache[str, bool] = LRUCache(_BODIES_REMEMBERED)  # digests, once written
        self._now = clock.now
        self._utc = clock.utc
        self._given_up: LRUCache[str, float] = LRUCache(_HOSTS_REMEMBERED)  # by host: until when
        self._failing = False
        self._run = run  # tells apart the records of processes that append to one file
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Unbuffered: each record is one append, whole even if the process is killed next.
            self._file = self._path.open("ab", buffering=0)
            self._mid_line = _ends_mid_line(self._path)
            self._append("run", {"spider": getattr(spider, "name", None), "reading": READING})
        except (OSError, ValueError) as error:
            message = f"{PREFIX}AUDIT_FILE: cannot write to {self._path} ({describe(error)})"
            raise SetupError(message) from None

    def close(self) -> None:
        self._file.close()

    def answered(self, fetch: Fetch, answer: Answer, copy: RobotsCopy) -> None:
        options = fetch.options
        terms: dict[str, object] = {"agents": fetch.cause.tokens, "mode": options.mode}
        if options.enforces and not options.backs_off:
            terms["backoff"] = False
        # ALSO_OBEY may have a hundred names, so it is recorded here and not with each request.
        if options.also_obey:
            terms["also_obey"] = options.also_obey
        self._answer("robots", fetch, answer, copy, terms)

    def answered_for(
        self, source: FileSource, fetch: Fetch, answer: Answer, copy: Copy[Any]
    ) -> None:
        self._answer(
            source.name, fetch, answer, copy, {"file": fetch.url} if source.is_linked else {}
        )

    def _answer(
        self, kind: str, fetch: Fetch, answer: Answer, copy: Copy[Any], more: Mapping[str, object]
    ) -> None:
        digest = answer.digest
        fetched = copy.provenance.fetched if copy.provenance and not answer.problem else None
        record = {
            "origin": fetch.origin.name,
            "fetched_as": fetch.agent,
            "url": answer.url,
            "source": answer.source,
            "status": answer.status,
            "error": answer.problem,
            "sha256": digest,
            "fetched": None if fetched is None else iso_time(fetched),
            **more,
        }
        self._write_with_body(kind, record, digest, answer.body)

    def changed(self, fetch: Fetch, change: Change, new: RobotsCopy, old: bytes | None) -> None:
        record: dict[str, object] = {
            "origin": fetch.origin.name,
            "fetched_as": fetch.agent,
            "agents": fetch.cause.tokens,
            "seen": iso_time(change.seen),
            "old": change.old_digest,
            "new": new.digest,
        }
        for name, lines in change.difference._asdict().items():
            record[name] = [without_logins(line)[:_LONGEST_QUOTE] for line in lines[:_LINES_QUOTED]]
        self._write_with_body("change", record, change.old_digest, old)

    def judged(self, trip: Trip, ruling: Ruling, copy: RobotsCopy | None) -> None:
        if (decision := ruling.decision) is None:
            outcome = {"agent": trip.tokens[0], "verdict": "exempt", "reason": trip.exemption}
            self._request(trip, **outcome, rule=None, line=None, sha256=None)
            return
        if decision.outcome == "allowed" and not self._with_allowed:
            return
        if decision.reason == "backoff":
            self._record_giving_up(trip.host)
        verdict = decision.verdict()
        word = "exempt" if decision.override else "allow" if verdict.allowed else "disallow"
        self._request(
            trip,
            agent=decision.agent,
            fetched_as=trip.agent,
            verdict=word,
            reason=decision.override or decision.reason,
            rule=verdict.rule,
            line=verdict.line,
            sha256=copy.digest if copy else None,
            **_files_in(one for one in ruling.said if copy or one.in_response),
            **({"rule_of": decision.rule_of} if decision.rule_of else {}),
            **({"refusal": _grounds_in(decision.grounds.to_record())} if decision.grounds else {}),
        )

    def withdrawn(self, trip: Trip, ruling: Ruling) -> None:
        """Record that a request which was let through no longer counts, as the stats have it."""
        is_allowed = ruling.outcome == "allowed"
        if (is_allowed and self._with_allowed) or ruling.outcome in ("exempt", "overridden"):
            record = {
                "url": public_url(trip.url),
                "verdict": "allow" if is_allowed else "exempt",
                "reason": ruling.override or trip.exemption,
            }
            self._write("withdrawn", record)

    def paused(self, trip: Trip, failure: Failure, setback: Setback) -> None:
        host = trip.host
        if host.backoff and (setback.dropping or self._now() < self._given_up.get(host.name, -inf)):
            self._given_up[host.name] = host.backoff.pauses.dropping_until
        if setback.pause or setback.dropping:
            record = {
                "host": host.name,
                "url": without_query(trip.url),
                "status": failure.status,
                "retry_after": min(failure.asked, 1e12) or None,
                "pause": round(setback.pause, 3),
                "dropping": round(setback.dropping, 3) or None,
            }
            self._write("backoff", record)

    def delayed(self, cost: DelayCost) -> None:
        """In report mode, record how many requests a host's Crawl-delay would have delayed."""
        basis = {"agent": cost.agent, "sha256": cost.digest, "mode": "report"}
        self._write(
            "delay", {"host": cost.host, "requests": cost.requests, "delay": cost.delay, **basis}
        )

    def _record_giving_up(self, host: Host) -> None:
        """Record that a host is given up, if another crawler or worker met the failure."""
        until = host.backoff.pauses.dropping_until if host.backoff else self._now()
        if self._given_up.get(host.name, -inf) < until:
            self._given_up[host.name] = until
            left = max(round(until - self._now(), 3), 0.001)
            unseen = dict.fromkeys(["url", "status", "retry_after"])
            self._write("backoff", {"host": host.name, **unseen, "pause": left, "dropping": left})

    def _request(self, trip: Trip, **outcome: object) -> None:
        referer = trip.request.headers.get("Referer")
        options = trip.host.options
        where = {
            "url": public_url(trip.url),
            "referer": without_query(referer.decode("latin-1")) if referer else None,
        }
        terms: dict[str, object] = {"max_crawl_delay": options.delay_limit}
        if not options.enforces:
            terms["mode"] = options.mode
        if not options.obey_rules:
            terms["obey_rules"] = False
        if options.purpose and not is_for_sitemap(trip.request):
            terms["purpose"] = options.purpose
        if options.obey_visit_time and not options.clamp_crawl_delay:
            terms["hours_limit"] = options.max_crawl_delay
        if ("refusal" in outcome or outcome["verdict"] == "disallow") and len(trip.tokens) > 1:
            terms["agents"] = trip.tokens
        self._write("request", {**where, **outcome, **terms})

    def _write_with_body(
        self, kind: str, fields: Mapping[str, object], digest: str | None, body: bytes | None
    ) -> None:
        if body is not None and digest not in self._bodies:
            fields = {**fields, "body": base64.b64encode(body).decode()}
        if self._write(kind, fields) and digest and body is not None:
            self._bodies[digest] = True

    def _write(self, kind: str, fields: Mapping[str, object]) -> bool:
        try:
            self._append(kind, fields)
        except OSError as error:
            self._stats.count("audit/errors")
            if not self._failing:
                message = "Cannot write to the audit log %s (%s). Records are being lost."
                self._say(logging.ERROR, message, self._path, describe(error))
            self._failing = True
        else:
            self._failing = False
        return not self._failing

    def _append(self, kind: str, fields: Mapping[str, object]) -> None:
        time = datetime.fromtimestamp(self._utc(), timezone.utc).isoformat(timespec="milliseconds")
        head = {"v": VERSION, "type": kind, "run": self._run, "time": time}
        line = json.dumps({**head, **fields}).encode() + b"\n"
        if self._mid_line:  # left by a kill or a full disk
            line = b"\n" + line
        while line:
            written = self._file.write(line)
            self._mid_line = not line[:written].endswith(b"\n")
            line = line[written:]
