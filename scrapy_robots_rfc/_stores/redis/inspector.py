"""The `Inspector` protocol over Redis."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..protocol import KEEP_COPY, PREVIOUS, Found, StoreError
from .script import SCRIPT
from .store import KEYS, connect, load_copy, load_outage, load_pause, pause_keys

_KEYS_PER_SCAN = 5000  # Redis serves the workers between two steps of a scan
_ORIGINS_PER_READ = 50  # in one round trip; each may have two files of 2 MiB


class RedisInspector:
    """Owns a connection that is no worker's."""

    def __init__(self, url: str) -> None:
        self._connection = connect(url)
        self.name = f"Redis at {self._connection.address}"

    def origins(self, containing: str) -> set[str]:
        pattern = "*{}*".format(re.sub(r"\W", r"\\\g<0>", containing))
        return self._scan("copy:", pattern) | self._scan("outage:", pattern)

    def unreachable(self) -> set[str]:
        return self._scan("outage:", "*")

    def read(self, origins: Sequence[str]) -> Iterator[Found]:
        for start in range(0, len(origins), _ORIGINS_PER_READ):
            commands = (
                ("MGET", f"{KEYS}outage:{one}", f"{KEYS}copy:{one}", f"{KEYS}copy:{one}{PREVIOUS}")
                for one in origins[start : start + _ORIGINS_PER_READ]
            )
            now, replies = self._with_time(*commands)
            for raw_outage, *raw_copies in replies:
                copy, previous = (load_copy(raw or b"", now, KEEP_COPY) for raw in raw_copies)
                yield Found(copy, load_outage(raw_outage or b"", now), False, previous)

    def pauses(self) -> dict[str, float]:
        now, [records] = self._with_time(("ZRANGEBYSCORE", KEYS + "pauses", "-inf", "+inf"))
        return dict(filter(None, (load_pause(raw, now, reader="") for raw in records)))

    def delay(self, host: str) -> float | None:
        [[record]] = self._send(("MGET", f"{KEYS}turn:{host}"))
        try:
            return float(json.loads(record)["delay"]) / 1000
        except (KeyError, TypeError, ValueError):  # there is no record, or no readable one
            return None

    def clear(self, host: str, origins: set[str]) -> None:
        records = [f"{kind}:{origin}" for origin in origins for kind in ("copy", "outage")]
        keys = [KEYS + key for key in (*pause_keys(host), *records)]
        [script] = self._send(("SCRIPT LOAD", SCRIPT))
        self._send(("EVALSHA", script, len(keys), *keys, "clear", ""))

    def close(self) -> None:
        self._connection.close()

    def _scan(self, kind: str, pattern: str) -> set[str]:
        names, cursor = set(), None
        while cursor != 0:
            scan = "SCAN", cursor or 0, "MATCH", KEYS + kind + pattern, "COUNT", _KEYS_PER_SCAN
            [(cursor, keys)] = self._send(scan)
            names |= {key.decode(errors="replace").removeprefix(KEYS + kind) for key in keys}
        return names

    def _with_time(self, *commands: tuple[str, ...]) -> tuple[float, list[Any]]:
        (seconds, microseconds), *replies = self._send(("TIME",), *commands)
        return seconds + microseconds / 1e6, replies

    def _send(self, *commands: tuple[str | bytes | int, ...]) -> list[Any]:
        try:
            return self._connection.send(commands)
        except StoreError as error:
            raise StoreError(f"cannot use {self.name} ({error})") from None
