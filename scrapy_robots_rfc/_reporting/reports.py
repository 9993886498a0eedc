"""One crawl's reports, from its opening to its close."""

from __future__ import annotations

from dataclasses import dataclass

from .audit import AuditLog
from .changes import Changes
from .log import Log
from .preview import Preview
from .stats import Stats
from .summary import Summary


@dataclass(frozen=True)
class Reports:
    log: Log
    stats: Stats
    summary: Summary
    changes: Changes
    audit: AuditLog | None
    preview: Preview | None

    def opened(self) -> None:
        if self.preview:
            self.preview.opened()

    def closing(self, has_sent_page: bool) -> None:
        self.summary.closing(has_sent_page)
        if self.preview:
            self.preview.closing()

    def sum_up(self) -> None:
        self.summary.closed()
        self.changes.closed()
        if self.preview:
            self.preview.closed()

    def close(self) -> None:
        if self.audit:
            self.audit.close()
