"""The store for workers on several machines: one Redis server."""

import hashlib
import math
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..protocol import (
    LEASE,
    LONGEST_PAUSE,
    Found,
    Pause,
    Reply,
    StoredCopy,
    StoredOutage,
    StoreError,
    T,
)
from . import records
from .script import SCRIPT

KEYS = "robotstxt_rfc:v1:"

_SETTING = "ROBOTSTXT_RFC_REDIS_URL"
_LONGEST_SPAN = 1e9  # seconds; Lua's JSON keeps 14 digits of a time in ms

_Command = tuple[str | bytes | int, ...]


def _sha1(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def _ms(seconds: float) -> int:
    return math.ceil(max(min(seconds, _LONGEST_SPAN), -_LONGEST_SPAN) * 1000)


def _pause_keys(host: str) -> list[str]:
    return [f"pause:{host}", "pauses", "pause_ends"]


_SCRIPT_ID = _sha1(SCRIPT.encode())


class RedisStore:
    """Owns one worker's identity in Redis, and the commands of its batch."""

    kind = records.SOURCE

    def __init__(self, url: str, longest_delay: float) -> None:
        try:
            from .connection import RedisConnection  # needs an optional package

            self._connection = RedisConnection(url)
        except ImportError as error:
            raise StoreError(
                f"{_SETTING} needs the redis extra: pip install 'scrapy-robots-rfc[redis]'"
                f" ({error})"
            ) from None
        except (TypeError, ValueError):  # its message may quote the password
            raise StoreError(
                f"{_SETTING} must look like redis://[user:password@]host:6379/0 (or rediss://"
                " or unix://), with any special character in the password percent-encoded"
            ) from None
        self.name = f"Redis at {self._connection.address}"
        self._worker = secrets.token_hex(8)
        self._remember = _ms(longest_delay)
        self._commands: list[_Command] = []
        self._readers: list[Callable[[list[Any]], None]] = []
        self._last_pause = 0  # the rank of the newest that we have read
        self._polled = 0.0  # the server's time when we did
        try:
            self.probe()
        except StoreError as error:
            raise StoreError(f"{_SETTING}: cannot use {self.name} ({error})") from None

    def probe(self) -> None:
        self._connection.close()  # the name may lead to a new primary by now
        self._connection.load_script()
        # A cluster refuses two keys of different slots, even if it is a single node.
        step = self._step("probe", ["probe", "pauses"])
        self._connection.send([step])
        # An ACL may forbid a transaction or a poll.
        self._connection.send([step, step, ("TIME",), self._pauses_after("+inf")])
        self._last_pause = 0  # it may be another server by now

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def batch(self) -> Iterator[None]:
        last_pause = self._last_pause
        try:
            yield
            if self._commands:
                replies = self._connection.send(self._commands)
                for read in self._readers:
                    read(replies)
        except BaseException:
            self._last_pause = last_pause
            raise
        finally:
            self._commands, self._readers = [], []

    def _step(self, name: str, keys: list[str], *args: str | bytes | int) -> _Command:
        full_keys = [KEYS + key for key in keys]
        return "EVALSHA", _SCRIPT_ID, len(keys), *full_keys, name, self._worker, *args

    def _ask(self, read: Callable[..., T], *commands: _Command) -> Reply[T]:
        """Add commands to the batch. Their replies go to `read` as the batch ends."""
        result: list[T] = []
        own = slice(len(self._commands), len(self._commands) + len(commands))
        self._commands += commands
        self._readers.append(lambda replies: result.append(read(*replies[own])))
        return lambda: result[0]

    def _tell(self, name: str, keys: list[str], *args: str | bytes | int) -> None:
        self._commands.append(self._step(name, keys, *args))

    def look_up(self, origin: str, ttl: float) -> Reply[Found]:
        keys = [f"copy:{origin}", f"outage:{origin}", f"fetch:{origin}"]

        def read(reply: list[Any], first: bool = True) -> Found:
            now, claimed, raw_copy, raw_outage = reply
            copy = records.load_copy(raw_copy, now / 1000, ttl) if raw_copy else None
            outage = records.load_outage(raw_outage, now / 1000) if raw_outage else None
            pairs = (raw_copy, copy), (raw_outage, outage)
            bad = [_sha1(raw) if raw and not record else "" for raw, record in pairs]
            if first and any(bad) and not claimed:
                # The script cannot check a SHA-256, so damage may have hidden that a fetch is due.
                (reply,) = self._connection.send([self._step("look_up", keys, _ms(ttl), *bad)])
                return read(reply, first=False)
            return Found(copy, outage, bool(claimed))

        return self._ask(read, self._step("look_up", keys, _ms(ttl), "", ""))

    def save_copy(self, origin: str, copy: StoredCopy) -> None:
        keys = [f"copy:{origin}", f"outage:{origin}"]
        self._tell("save_copy", keys, _ms(copy.age), records.dump_copy(copy.answer))

    def save_outage(self, origin: str, outage: StoredOutage) -> None:
        times = _ms(outage.age), _ms(outage.retry_in)
        self._tell("save_outage", [f"outage:{origin}"], *times, records.dump_outage(outage))

    def renew_claim(self, origin: str) -> Reply[bool]:
        return self._ask(bool, self._step("extend_claim", [f"fetch:{origin}"], _ms(LEASE)))

    def release_claim(self, origin: str) -> None:
        self._tell("extend_claim", [f"fetch:{origin}"], 0)

    def take_turn(
        self, host: str, delay: float, grace: float, longest_pause: float = LONGEST_PAUSE
    ) -> Reply[float]:
        keys = [*_pause_keys(host), f"turn:{host}"]
        spans = map(_ms, (delay, grace, min(longest_pause, LONGEST_PAUSE)))
        step = self._step("take_turn", keys, self._remember, *spans)
        return self._ask(lambda wait: int(wait) / 1000, step)

    def renew_turn(self, host: str) -> Reply[bool]:
        return self._ask(bool, self._step("renew_turn", [f"turn:{host}"], self._remember))

    def give_back_turn(self, host: str, delay: float, used: bool) -> None:
        self._tell("give_back_turn", [f"turn:{host}"], self._remember, _ms(delay), int(used))

    def leave_line(self, host: str) -> None:
        self._tell("leave_line", [f"turn:{host}"], self._remember)

    def announce_pause(self, host: str, seconds: float) -> None:
        self._tell("announce_pause", _pause_keys(host), host, _ms(min(seconds, LONGEST_PAUSE)))

    def new_pauses(self) -> Reply[list[Pause]]:
        return self._ask(self._read_pauses, ("TIME",), self._pauses_after(self._last_pause))

    def _pauses_after(self, rank: int | str) -> _Command:
        return "ZRANGEBYSCORE", KEYS + "pauses", f"({rank}", "+inf", "WITHSCORES"

    def _read_pauses(self, time: tuple[int, int], ranked: list[Any]) -> list[Pause]:
        now, pauses = time[0] + time[1] / 1e6, []
        for raw, rank in zip(ranked[::2], ranked[1::2], strict=True):
            if float(rank) > self._last_pause:  # a batch may poll twice
                self._last_pause = int(float(rank))
                if pause := records.load_pause(raw, now, self._worker):
                    pauses.append(pause)
        if now < self._polled:
            self._last_pause = 0  # ranks may start lower, now that the clock has stepped back
        self._polled = now
        return pauses
