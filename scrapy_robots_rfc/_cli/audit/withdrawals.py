"""Finding the verdict that a later record takes back, so that a request counts once."""

from collections import Counter

from cachetools import LRUCache

from ..audit_records import Record, is_override, withdraws_a_verdict
from .replay import Mismatch

# A verdict is withdrawn while its request is in the downloader, so only the latest are needed.
_OVERRIDES_KEPT = 20_000


class Withdrawals:
    """The verdicts in one log that let a request through, and still stand."""

    def __init__(self) -> None:
        self._standing: Counter[tuple[str, str]] = Counter()  # by run and verdict
        # The overridden requests, by run and URL. They are counted by rule, and a `withdrawn`
        # record does not repeat the rule.
        self._overrides: LRUCache[tuple[str, str], Record] = LRUCache(_OVERRIDES_KEPT)

    def taken_back_by(self, record: Record) -> Record | None:
        """Note a record. Return the `request` record that no longer counts because of it."""
        if record["type"] not in ("request", "withdrawn"):
            return None
        run = record["run"]
        url = record["url"]
        verdict = record["verdict"]
        if record["type"] == "withdrawn":
            if not self._standing[run, verdict]:
                raise Mismatch(f"{url}: a verdict is withdrawn that the log does not have")
            return self._take(self._overrides.get((run, url)) if is_override(record) else record)
        if verdict != "disallow":
            self._standing[run, verdict] += 1
            if is_override(record):
                self._overrides[run, url] = record
        elif withdraws_a_verdict(record):  # in a log of version 2
            return self._take(self._overrides.get((run, url)) or record | {"verdict": "allow"})
        return None

    def _take(self, earlier: Record | None) -> Record | None:
        if earlier is None or not self._standing[key := (earlier["run"], earlier["verdict"])]:
            return None
        self._standing[key] -= 1
        return earlier
