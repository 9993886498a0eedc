"""The `Inspector` protocol over Redis."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..protocol import ANY_AGENT, KEEP_COPY, Found, Key, StoreError
from .script import SCRIPT
from .store import (
    KEYS,
    PAUSES,
    V1_PREVIOUS,
    connect,
    keys_to_read,
    load_copy,
    load_outage,
    load_pause,
    pause_keys,
    record_keys,
    turn_key,
)

_KEYS_PER_SCAN = 5000  # Redis serves the workers between two steps of a scan
_KEYS_PER_READ = 50  # in one round trip; each may have several files of 2 MiB


class RedisInspector:
    """Owns a connection that is no worker's."""

    def __init__(self, url: str) -> None:
        self._connection = connect(url)
        self.name = f"Redis at {self._connection.address}"

    def keys_with(self, text: str) -> set[Key]:
        pattern = "*{}*".format(re.sub(r"\W", r"\\\g<0>", text))
        return self._scan(*(f"v[12]:{kind}:{pattern}" for kind in ("copy", "outage", "previous")))

    def unreachable(self) -> set[Key]:
        return self._scan("v[12]:outage:*")

    def changed(self) -> set[Key]:
        return self._scan("v2:previous:*", f"v1:copy:*{V1_PREVIOUS}")

    def read(self, keys: Sequence[Key]) -> Iterator[Found]:
        for start in range(0, len(keys), _KEYS_PER_READ):
            commands = (
                ("MGET", *(KEYS + name for name in keys_to_read(key)))
                for key in keys[start : start + _KEYS_PER_READ]
            )
            now, replies = self._with_time(*commands)
            for copy, outage, previous, v1_copy, v1_outage, v1_previous in replies:
                yield Found(
                    load_copy(copy or v1_copy or b"", now, KEEP_COPY),
                    load_outage(outage or (not copy and v1_outage) or b"", now),
                    claimed=False,
                    previous=load_copy(previous or v1_previous or b"", now, KEEP_COPY),
                )

    def pauses(self) -> dict[str, float]:
        now, [records] = self._with_time(("ZRANGEBYSCORE", KEYS + PAUSES, "-inf", "+inf"))
        return dict(filter(None, (load_pause(raw, now, reader="") for raw in records)))

    def delay(self, host: str) -> float | None:
        [[record]] = self._send(("MGET", KEYS + turn_key(host)))
        try:
            return float(json.loads(record)["delay"]) / 1000
        except (KeyError, TypeError, ValueError):  # there is no record, or no readable one
            return None

    def clear(self, host: str, keys: set[Key]) -> None:
        records = [name for key in keys for name in record_keys(key)]
        names = [KEYS + name for name in (*pause_keys(host), *records)]
        [script] = self._send(("SCRIPT LOAD", SCRIPT))
        self._send(("EVALSHA", script, len(names), *names, "clear", ""))

    def close(self) -> None:
        self._connection.close()

    def _scan(self, *patterns: str) -> set[Key]:
        keys: set[Key] = set()
        for pattern in patterns:
            cursor = None
            while cursor != 0:
                scan = "SCAN", cursor or 0, "MATCH", KEYS + pattern, "COUNT", _KEYS_PER_SCAN
                [(cursor, names)] = self._send(scan)
                keys.update(_key_named(name.decode(errors="replace")) for name in names)
        return keys

    def _with_time(self, *commands: tuple[str, ...]) -> tuple[float, list[Any]]:
        (seconds, microseconds), *replies = self._send(("TIME",), *commands)
        return seconds + microseconds / 1e6, replies

    def _send(self, *commands: tuple[str | bytes | int, ...]) -> list[Any]:
        try:
            return self._connection.send(commands)
        except StoreError as error:
            raise StoreError(f"cannot use {self.name} ({error})") from None


def _key_named(name: str) -> Key:
    version, _, rest = name.removeprefix(KEYS).split(":", 2)
    if version == "v1":
        return Key(rest.removesuffix(V1_PREVIOUS), ANY_AGENT)
    address, _, agent = rest.rpartition(" ")
    return Key(address, agent)
