"""For how long each host was paused, by the `backoff` records of audit logs."""

from collections.abc import Iterator
from datetime import datetime, timezone
from typing import NamedTuple


def unix_time(text: str) -> float:
    time = datetime.fromisoformat(text.replace("Z", "+00:00"))
    if not 1970 < time.year < 9000:
        raise ValueError("the time is out of range")
    return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()


class Pause(NamedTuple):
    start: float  # a Unix time
    seconds: float
    status: int | None  # None if another crawler or worker got the refusal
    is_given_up: bool


class Throttled(NamedTuple):
    """All the pauses of one host."""

    host: str
    seconds: float
    pauses: int
    longest: float
    statuses: list[int]
    given_up: bool

    @classmethod
    def of(cls, host: str, pauses: list[Pause]) -> "Throttled":
        return cls(
            host,
            round(sum(end - start for start, end in stretches(pauses)), 3),
            len(pauses),
            max(pause.seconds for pause in pauses),
            sorted({pause.status for pause in pauses if pause.status}),
            any(pause.is_given_up for pause in pauses),
        )


def stretches(pauses: list[Pause]) -> Iterator[tuple[float, float]]:
    """Yield the starts and ends of the time that the pauses cover, with none of it twice.

    Each request that was in flight when a pause began reports it again, and so does each worker.
    """
    covered = 0.0
    for start, end in sorted((pause.start, pause.start + pause.seconds) for pause in pauses):
        if end > covered:
            yield max(start, covered), end
            covered = end
