"""The state file's own time, which a step of the wall clock does not upset."""

from typing import NamedTuple

_NOISE = 0.001  # two clocks are never read at quite the same moment


class Reading(NamedTuple):
    """Both clocks at one moment, and how far the file's two times stand from the wall clock."""

    wall: float
    steady: float  # shared by a machine's processes; stops in sleep, and restarts at boot
    pace_offset: float = 0.0
    age_offset: float = 0.0

    @property
    def pace_time(self) -> float:
        """For delays, pauses and leases. It follows the slower clock, so none is cut short."""
        return self.wall + self.pace_offset

    @property
    def age_time(self) -> float:
        """For copies and outages. It follows the wall clock, except backwards."""
        return self.wall + self.age_offset

    def advance(self, wall: float, steady: float) -> "Reading":
        by_wall, by_steady = wall - self.wall, steady - self.steady
        passed = min((span for span in (by_wall, by_steady) if span >= 0), default=0.0)
        step = by_wall - passed
        if abs(step) < _NOISE:
            step = 0.0
        return Reading(wall, steady, self.pace_offset - step, self.age_offset - min(step, 0.0))
