"""Writing the audit log. docs/audit-log.md describes the format."""

from __future__ import annotations

import base64
import json
import logging
import os
import re
import secrets
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path

from cachetools import LRUCache
from scrapy import Request

from .._rfc.answers import Answer
from .._rfc.display import describe, public_url
from .._rfc.origins import Origin
from .._rfc.rulings import Ruling
from .config import PREFIX, SetupError
from .report import Report

VERSION = 1

_BODIES_REMEMBERED = 200_000


def _expand(template: str, spider: object) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] == "time":
            return datetime.now(timezone.utc).isoformat(timespec="seconds").replace(":", "-")
        if not hasattr(spider, found[1]):
            raise SetupError(f"{PREFIX}AUDIT_FILE: the spider has no attribute for {found[0]}")
        return str(getattr(spider, found[1]))

    return re.sub(r"%\((\w+)\)s", value, template)


def _ends_mid_line(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"


class AuditLog:
    def __init__(
        self, template: str, spider: object, delay_limit: float | None, report: Report
    ) -> None:
        self._path = Path(_expand(template, spider))
        self._delay_limit = delay_limit
        self._report = report
        self._bodies: LRUCache[str, bool] = LRUCache(_BODIES_REMEMBERED)
        self._failing = False
        self._run = secrets.token_hex(6)  # processes may append to one file side by side
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Unbuffered: each record is one append, whole even if the process is killed next.
            self._file = self._path.open("ab", buffering=0)
            self._mid_line = _ends_mid_line(self._path)
            self._append("run", {"spider": getattr(spider, "name", None)})
        except (OSError, ValueError) as error:
            message = f"{PREFIX}AUDIT_FILE: cannot write to {self._path} ({describe(error)})"
            raise SetupError(message) from None

    def close(self) -> None:
        self._file.close()

    def answer(self, origin: Origin, answer: Answer) -> None:
        digest = answer.digest
        record = {
            "origin": origin.name,
            "url": answer.url,
            "source": answer.source,
            "status": answer.status,
            "error": answer.problem,
            "sha256": digest,
        }
        if answer.body is not None and digest not in self._bodies:
            record["body"] = base64.b64encode(answer.body).decode()
        if self._write("robots", record) and digest:
            self._bodies[digest] = True

    def verdict(self, request: Request, ruling: Ruling, digest: str | None) -> None:
        verdict = ruling.verdict()
        self._request(
            request,
            agent=ruling.agent,
            verdict="allow" if verdict.allowed else "disallow",
            reason=ruling.reason,
            rule=verdict.rule,
            line=verdict.line,
            sha256=digest,
        )

    def exempt(self, request: Request, agent: str, reason: str) -> None:
        self._request(
            request, agent=agent, verdict="exempt", reason=reason, rule=None, line=None, sha256=None
        )

    def _request(self, request: Request, **outcome: object) -> None:
        referer = request.headers.get("Referer")
        where = {
            "url": public_url(request.url),
            "referer": public_url(referer.decode("latin-1")) if referer else None,
        }
        self._write("request", {**where, **outcome, "max_crawl_delay": self._delay_limit})

    def _write(self, kind: str, fields: Mapping[str, object]) -> bool:
        try:
            self._append(kind, fields)
        except OSError as error:
            self._report.count("audit/errors")
            if not self._failing:
                message = "Cannot write to the audit log %s (%s). Records are being lost."
                self._report.log(logging.ERROR, message, self._path, describe(error))
            self._failing = True
        else:
            self._failing = False
        return not self._failing

    def _append(self, kind: str, fields: Mapping[str, object]) -> None:
        time = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        head = {"v": VERSION, "type": kind, "run": self._run, "time": time}
        line = json.dumps({**head, **fields}).encode() + b"\n"
        if self._mid_line:  # left by a kill or a full disk
            line = b"\n" + line
        while line:
            written = self._file.write(line)
            self._mid_line = not line[:written].endswith(b"\n")
            line = line[written:]
