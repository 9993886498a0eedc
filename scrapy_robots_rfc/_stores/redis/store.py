"""The `Store` protocol over Redis. A batch is one round trip."""

from __future__ import annotations

import hashlib
import json
import logging
import math
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..._core.answers import Answer, has_rules
from ..._core.copies import lifetime
from ..._core.text import printable
from ..protocol import (
    ANY_AGENT,
    LEASE,
    LONGEST_PAUSE,
    Found,
    Key,
    Pause,
    Reply,
    StoredCopy,
    StoredOutage,
    StoreError,
    T,
)
from .script import CLOCK_SLACK, SCRIPT

if TYPE_CHECKING:
    from .connection import Command, RedisConnection

logger = logging.getLogger("scrapy_robots_rfc")

KEYS = "robotstxt_rfc:"  # the version of the key's own format follows
PAUSES = "v1:pauses"
V1_PREVIOUS = "#previous"  # followed the address in the key of a previous copy

_SETTING = "ROBOTSTXT_RFC_REDIS_URL"
_LONGEST_SPAN = 1e9  # seconds; Lua's JSON keeps only 14 digits of a time in ms
_UNREADABLE = (KeyError, OverflowError, RecursionError, TypeError, ValueError)


def _sha1(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def _ms(seconds: float) -> int:
    return math.ceil(max(min(seconds, _LONGEST_SPAN), -_LONGEST_SPAN) * 1000)


def pause_keys(host: str) -> list[str]:
    return [f"v1:pause:{host}", PAUSES, "v1:pause_ends"]


def turn_key(host: str) -> str:
    return f"v1:turn:{host}"


def record_keys(key: Key) -> list[str]:
    """Return where a key's copy, outage and previous copy are."""
    if key.agent == ANY_AGENT:
        copy = f"v1:copy:{key.address}"
        return [copy, f"v1:outage:{key.address}", copy + V1_PREVIOUS]
    return [f"v2:{kind}:{key.address} {key.agent}" for kind in ("copy", "outage", "previous")]


def keys_to_read(key: Key) -> list[str]:
    return record_keys(key) + record_keys(key._replace(agent=ANY_AGENT))


def _claim_key(key: Key) -> str:
    return f"v2:fetch:{key.address} {key.agent}"


_SCRIPT_ID = _sha1(SCRIPT.encode())


def connect(url: str) -> RedisConnection:
    try:
        from .connection import RedisConnection  # needs an optional package

        return RedisConnection(url)
    except ImportError as error:
        raise StoreError(
            f"{_SETTING} needs the redis extra: pip install 'scrapy-robots-rfc[redis]' ({error})"
        ) from None
    except (TypeError, ValueError):  # its message may quote the password
        raise StoreError(
            f"{_SETTING} must look like redis://[user:password@]host:6379/0 (or rediss://"
            " or unix://), with any special character in the password percent-encoded"
        ) from None


def eviction_policy(memory: dict[str, Any]) -> str | None:
    """Return the policy by which a server evicts keys, if it ever does, from its INFO."""
    policy = printable(str(memory.get("maxmemory_policy", "noeviction")))
    return policy if memory.get("maxmemory") and policy != "noeviction" else None


class RedisStore:
    """Owns one worker's identity in Redis, and the commands of its batch."""

    kind = "redis"

    def __init__(self, url: str, longest_delay: float) -> None:
        self._connection = connect(url)
        self.name = f"Redis at {self._connection.address}"
        self._worker = secrets.token_hex(8)
        self._longest_delay = _ms(longest_delay)
        self._commands: list[Command] = []
        self._readers: list[Callable[[list[Any]], None]] = []
        self._last_pause = 0  # the rank of the newest pause that we have read
        self._polled = 0.0  # the server's time at our last poll for pauses
        try:
            self.probe()
        except StoreError as error:
            raise StoreError(f"{_SETTING}: cannot use {self.name} ({error})") from None
        if policy := self._eviction_policy():
            logger.warning(
                "%s has the maxmemory-policy %s. Once it is full it may drop pauses and delays,"
                " and workers would then be too fast for those hosts. Set it to noeviction.",
                self.name,
                policy,
            )

    def _eviction_policy(self) -> str | None:
        try:
            [memory] = self._connection.send([("INFO", "memory")])
        except StoreError:  # an ACL may forbid the question
            return None
        return eviction_policy(memory)

    def probe(self) -> None:
        self._connection.close()  # the name may lead to a new primary by now
        self._connection.send([("SCRIPT LOAD", SCRIPT), ("TIME",)])
        # An ACL may forbid one kind of key, so the step names each. That also detects a cluster,
        # which rejects keys of different hash slots even if it is a single node.
        key = Key("", "probe")
        kinds = [*keys_to_read(key), _claim_key(key), turn_key(""), *pause_keys("")]
        step = self._step("probe", ["v1:probe", *kinds])
        self._connection.send([step])
        # Two steps make a transaction, which an ACL may also forbid, as it may the poll for pauses.
        self._connection.send([step, step, self._pauses_after("+inf")])
        self._last_pause = 0  # a failed batch may have lost pauses, so read them all again

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def batch(self) -> Iterator[None]:
        try:
            yield
            if self._commands:
                replies = self._connection.send(self._commands)
                for read in self._readers:
                    read(replies)
        finally:
            self._commands = []
            self._readers = []

    def _step(self, name: str, keys: list[str], *args: str | bytes | int) -> Command:
        """Return the command that runs one step of the script."""
        full_keys = [KEYS + key for key in keys]
        return "EVALSHA", _SCRIPT_ID, len(keys), *full_keys, name, self._worker, *args

    def _ask(self, read: Callable[..., T], *commands: Command) -> Reply[T]:
        """Add commands to the batch. Their replies go to `read` as the batch ends."""
        result: list[T] = []
        own = slice(len(self._commands), len(self._commands) + len(commands))
        self._commands += commands
        self._readers.append(lambda replies: result.append(read(*replies[own])))
        return lambda: result[0]

    def _tell(self, name: str, keys: list[str], *args: str | bytes | int) -> None:
        """Add a step whose reply is not needed to the batch."""
        self._commands.append(self._step(name, keys, *args))

    def look_up(self, key: Key, ttl: float) -> Reply[Found]:
        keys = [*keys_to_read(key), _claim_key(key)]

        def read(reply: list[Any], first: bool = True) -> Found:
            now, claimed, raw_copy, raw_outage, raw_previous = reply
            copy = load_copy(raw_copy, now / 1000, ttl) if raw_copy else None
            outage = load_outage(raw_outage, now / 1000) if raw_outage else None
            pairs = (raw_copy, copy), (raw_outage, outage)
            bad = [_sha1(raw) if raw and not record else "" for raw, record in pairs]
            if first and any(bad) and not claimed:
                # The script cannot check a SHA-256, so it may have taken a damaged record for a
                # fresh one. Ask again, and name the records to ignore.
                (reply,) = self._connection.send([self._step("look_up", keys, _ms(ttl), *bad)])
                return read(reply, first=False)
            previous = load_copy(raw_previous, now / 1000, ttl) if raw_previous else None
            return Found(copy, outage, bool(claimed), previous)

        return self._ask(read, self._step("look_up", keys, _ms(ttl), "", ""))

    def save_copy(self, key: Key, copy: StoredCopy) -> None:
        self._tell("save_copy", record_keys(key)[:2], _ms(copy.age), _dump_copy(copy.answer))

    def save_previous(self, key: Key, copy: StoredCopy) -> None:
        self._tell("save_copy", record_keys(key)[2:], _ms(copy.age), _dump_copy(copy.answer))

    def save_outage(self, key: Key, outage: StoredOutage) -> None:
        times = _ms(outage.age), _ms(outage.retry_in)
        self._tell("save_outage", record_keys(key)[1:2], *times, _dump_outage(outage))

    def renew_claim(self, key: Key) -> Reply[bool]:
        return self._ask(bool, self._step("extend_claim", [_claim_key(key)], _ms(LEASE)))

    def release_claim(self, key: Key) -> None:
        self._tell("extend_claim", [_claim_key(key)], 0)

    def take_turn(
        self, host: str, delay: float, grace: float, longest_pause: float = LONGEST_PAUSE
    ) -> Reply[float]:
        keys = [*pause_keys(host), turn_key(host)]
        spans = map(_ms, (delay, grace, min(longest_pause, LONGEST_PAUSE)))
        step = self._step("take_turn", keys, self._longest_delay, *spans)
        return self._ask(lambda wait: int(wait) / 1000, step)

    def renew_turn(self, host: str) -> Reply[bool]:
        return self._ask(bool, self._step("renew_turn", [turn_key(host)], self._longest_delay))

    def give_back_turn(self, host: str, delay: float, used: bool) -> None:
        self._tell("give_back_turn", [turn_key(host)], self._longest_delay, _ms(delay), int(used))

    def leave_line(self, host: str) -> None:
        self._tell("leave_line", [turn_key(host)], self._longest_delay)

    def announce_pause(self, host: str, seconds: float) -> None:
        self._tell("announce_pause", pause_keys(host), host, _ms(min(seconds, LONGEST_PAUSE)))

    def new_pauses(self) -> Reply[list[Pause]]:
        return self._ask(self._read_pauses, ("TIME",), self._pauses_after(self._last_pause))

    def _pauses_after(self, rank: int | str) -> Command:
        return "ZRANGEBYSCORE", KEYS + PAUSES, f"({rank}", "+inf", "WITHSCORES"

    def _read_pauses(self, time: tuple[int, int], ranked: list[Any]) -> list[Pause]:
        now = time[0] + time[1] / 1e6
        pauses = []
        for raw, rank in zip(ranked[::2], ranked[1::2], strict=True):
            if float(rank) > self._last_pause:  # a batch may poll twice
                self._last_pause = int(float(rank))
                if pause := load_pause(raw, now, self._worker):
                    pauses.append(pause)
        if now < self._polled:
            self._last_pause = 0  # ranks may start lower, now that the clock has stepped back
        self._polled = now
        return pauses


# The stored records. `now` is the server's time in seconds. An unreadable record loads as None.


def _dump(**fields: object) -> bytes:
    """Return JSON without its first brace: the script puts the version and times in front."""
    return json.dumps(fields, separators=(",", ":")).encode().removeprefix(b"{")


def _load(raw: bytes) -> Any:
    fields = json.loads(raw)
    if fields["v"] not in (1, 2):
        raise ValueError("another version")
    return fields


def _time(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError("not a time")
    return float(value)


def _dump_copy(answer: Answer) -> bytes:
    head = _dump(
        max_age=answer.max_age,
        status=answer.status,
        url=answer.url,
        sha256=answer.digest,
        challenge=answer.is_challenge,
    )
    return head + b"\n" + (answer.body or b"")


def load_copy(raw: bytes, now: float, ttl: float) -> StoredCopy | None:
    head, _, body = raw.partition(b"\n")
    try:
        fields = _load(head)
        status = int(fields["status"])
        age = now - _time(fields["fetched"])
        max_age = None if fields["max_age"] is None else _time(fields["max_age"])
        rules = body if has_rules(status) else None
        is_challenge = bool(fields.get("challenge"))
        answer = Answer(
            str(fields["url"]),
            status,
            rules,
            is_challenge=is_challenge,
            max_age=max_age,
            source="redis",
        )
        if answer.digest != fields["sha256"]:
            return None
    except _UNREADABLE:
        return None
    # If the server's clock has stepped back, the copy's age is unknown, so it counts as stale.
    return StoredCopy(answer, max(age, 0.0) if age > -CLOCK_SLACK else lifetime(ttl, max_age))


def _dump_outage(outage: StoredOutage) -> bytes:
    return _dump(attempts=outage.attempts, problem=outage.problem, status=outage.status)


def _status_in_v1(problem: str) -> int:
    """Version 1 has no field for the status, and also kept failures such as a job's own DNS."""
    if not (match := re.match(r"HTTP (\d{3})", problem)):
        raise ValueError("not the site's answer")
    return int(match[1])


def load_outage(raw: bytes, now: float) -> StoredOutage | None:
    try:
        fields = _load(raw)
        age = now - _time(fields["since"])
        retry_in = _time(fields["until"]) - now
        problem = printable(str(fields["problem"]), 300) or "unknown"
        attempts = max(int(fields["attempts"]), 1)
        status = int(fields["status"]) if fields["v"] > 1 else _status_in_v1(problem)
    except _UNREADABLE:
        return None
    if age <= -CLOCK_SLACK:
        return None  # the clock has stepped back, and waiting for it would stall the origin
    return StoredOutage(max(age, 0.0), retry_in, attempts, problem, status)


def load_pause(raw: bytes, now: float, reader: str) -> Pause | None:
    """Return a pause if it is still running, and is not the reader's own."""
    try:
        fields = json.loads(raw)
        left = _time(fields["finish"]) / 1000 - max(now, _time(fields["start"]) / 1000)
        return Pause(str(fields["host"]), left) if left > 0 and fields["worker"] != reader else None
    except _UNREADABLE:
        return None
