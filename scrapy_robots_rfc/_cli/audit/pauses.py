"""The pauses of a host, from records that may tell of one pause many times."""

from typing import NamedTuple

from .events import Paused

# A record is written a moment after its pause began, so it may seem to reach into the next one.
_SLACK = 0.05


class Throttled(NamedTuple):
    """All the pauses of one host. These are the fields that `--json` prints."""

    host: str
    seconds: float
    pauses: int
    longest: float
    statuses: list[int]
    given_up: bool

    @classmethod
    def of(cls, host: str, records: list[Paused]) -> "Throttled":
        pauses = pauses_in(records)
        return cls(
            host,
            round(sum(end - start for start, end in pauses), 3),
            len(pauses),
            max(record.seconds for record in records),
            sorted({record.status for record in records if record.status}),
            any(record.is_given_up for record in records),
        )


def pauses_in(records: list[Paused]) -> list[tuple[float, float]]:
    """Return the start and end of each pause.

    Each worker records a pause that they share, and up to version 3 so did each request in flight.
    """
    pauses: list[tuple[float, float]] = []
    for start, end in sorted((one.time, one.time + one.seconds) for one in records):
        if pauses and start < pauses[-1][1] - _SLACK:
            pauses[-1] = pauses[-1][0], max(end, pauses[-1][1])
        else:
            pauses.append((start, end))
    return pauses
