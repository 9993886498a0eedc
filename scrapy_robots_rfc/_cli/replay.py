"""Judging the records of an audit log again."""

import base64
import hashlib
import json
from typing import IO, Any

from cachetools import LRUCache

from .._rfc.names import tokens_of
from .._rfc.origins import origin_of
from .._rfc.robots import RobotsTxt
from .._rfc.rulings import rule_on

_PARSED_BYTES = 16 * 1024 * 1024


class Mismatch(Exception):
    """A record that the log's own evidence does not support."""


class Replay:
    def __init__(self, spool: IO[bytes]) -> None:
        """`spool` takes the bodies, which for a broad crawl do not fit in memory."""
        self._spool = spool
        self._bodies: dict[str, tuple[int, int]] = {}
        self._parsed: LRUCache[str, tuple[int, RobotsTxt]] = LRUCache(
            _PARSED_BYTES, lambda kept: kept[0] + 500
        )
        self._answers: set[tuple[str, str | None]] = set()
        self._unreachable: set[str] = set()

    def robots(self, record: dict[str, Any]) -> None:
        origin, digest = record["origin"], record["sha256"]
        if record["error"] is not None:
            self._unreachable.add(origin)
            return
        self._answers.add((origin, digest))
        if "body" in record:
            body = base64.b64decode(record["body"], validate=True)
            if hashlib.sha256(body).hexdigest() != digest:
                raise Mismatch(f"the bytes recorded for {origin} do not have their SHA-256")
            if digest not in self._bodies:
                self._bodies[digest] = self._spool.seek(0, 2), self._spool.write(body)
        elif digest is not None and digest not in self._bodies:
            raise Mismatch(f"the bytes of {origin}'s robots.txt are not in the log")

    def request(self, record: dict[str, Any]) -> None:
        url, origin = record["url"], origin_of(record["url"])
        if origin is None:
            raise ValueError("no robots.txt governs this URL")
        if record["verdict"] == "exempt":
            return
        robots = self._file_for(url, origin.name, record["sha256"], record["reason"])
        ruling = rule_on(robots, tokens_of(record["agent"]), url, record["max_crawl_delay"])
        verdict = ruling.verdict()
        now = [
            "allow" if verdict.allowed else "disallow",
            ruling.reason,
            verdict.rule,
            verdict.line,
        ]
        then = [record[key] for key in ("verdict", "reason", "rule", "line")]
        if now != then:
            raise Mismatch(f"{url}: recorded {json.dumps(then)}, but it is {json.dumps(now)}")

    def _file_for(
        self, url: str, origin: str, digest: str | None, reason: str | None
    ) -> RobotsTxt | None:
        answered = (origin, digest) in self._answers
        if digest is None and (reason == "unreachable" or not answered):
            if origin in self._unreachable:
                return None
        elif answered and digest is None:
            return RobotsTxt.parse(b"")
        elif answered and digest in self._bodies:
            if digest not in self._parsed:
                start, size = self._bodies[digest]
                self._spool.seek(start)
                self._parsed[digest] = size, RobotsTxt.parse(self._spool.read(size))
            return self._parsed[digest][1]
        raise Mismatch(f"{url}: the robots.txt answer that it was judged by is not in the log")
