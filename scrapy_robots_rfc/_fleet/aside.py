"""The requests that a job has set aside, since to send them again could do harm."""

from __future__ import annotations

import json
import re
import secrets
import time
from typing import Any, NamedTuple

from .._core.text import printable, public_url
from .script import ASIDE, SCRIPT

# The reasons, as Redis stores them
SENT = "sent"
MADE_UNSAFE = "made_unsafe"
MAYBE_SEEN = "maybe_seen"
CRASHES = "crashes"
EXPLANATIONS = {
    SENT: "its worker died, and the site may have got it",
    MADE_UNSAFE: "its worker died after a request that must not be repeated was made for it",
    MAYBE_SEEN: "Redis failed while the duplicate filter was asked, so it may be a duplicate",
    CRASHES: "three workers have died with it, and the last had no other request",
}


class SetAside(NamedTuple):
    id: str
    host: str
    reason: str
    time: float  # a Unix time, on Redis's clock
    method: str
    url: str  # only its origin, if the request cannot be loaded


def read_record(id_: bytes | str, record: bytes | str, serializer: Any) -> SetAside:
    head, data = record.split(b"\n", 1) if isinstance(record, bytes) else record.split("\n", 1)
    host, origin, _, reason, when = json.loads(head)
    try:
        fields = serializer.loads(data)
        method = printable(fields.get("method", "GET"))
        url = public_url(fields["url"])
    except Exception:  # such as a class in its meta that no longer exists
        method = "?"
        url = origin
    return SetAside(as_text(id_), host, reason, when, method, url)


def as_text(reply: bytes | str) -> str:
    """With REDIS_DECODE_RESPONSES, the client has decoded it already."""
    return reply.decode() if isinstance(reply, bytes) else reply


class AsideInspector:
    """A command's view of what the jobs on one server have set aside."""

    def __init__(self, server: Any, key: str, spider: str | None, serializer: Any) -> None:
        """`key` is SCHEDULER_QUEUE_KEY. Without a `spider`, it stands for every spider's job."""
        self._server = server
        self._serializer = serializer
        parts = (key % {"spider": spider or "\0"} + ASIDE).split("\0")
        self._pattern = "*".join(re.sub(r"\W", r"\\\g<0>", part) for part in parts)

    def read(self) -> list[tuple[str, SetAside]]:
        """Return each request with the key of its job."""
        return sorted(
            (key.removesuffix(ASIDE), read_record(id_, record, self._serializer))
            for key in set(map(as_text, self._server.scan_iter(self._pattern, count=5000)))
            for id_, record in self._server.hgetall(key).items()
        )

    def put_back(self, job: str, id_: str) -> bool:
        new_id = f"{time.time_ns():016x}{secrets.token_hex(4)}"
        return bool(self._server.eval(SCRIPT, 1, job, "put_back", "", id_, new_id))
