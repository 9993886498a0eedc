"""One outage of a host or of some of its sections, and the pauses between our tests of it."""

from dataclasses import dataclass, field
from math import inf

from .canaries import Folder
from .patience import LONGEST_STEP, Wait, step
from .sections import Sections

FIRST_PAUSE = 0.25
_SHORTEST_STEP = 4.0  # between the tests of a host that is up only for short times
_GOLDEN = 0.618  # its multiples spread evenly between 0 and 1


@dataclass(slots=True)
class Downtime:
    """What we have seen since a canary failed. `Backoff` owns it."""

    wait: Wait
    section: Folder | None  # that of the canary which failed, or None if we had none to ask
    by_chance: int  # so many attempts may fail although the host is up
    suspects: int  # pages that were failing before it began, and so are hardly at stake
    attempts: int = 0
    waited: float = 0.0  # seconds, as of the last attempt
    # `section` has had its wait, in this outage and earlier ones. Those may all have been the whole
    # host's, so it is written off only once it fails between two successes of others.
    is_overdue: bool = False
    is_checking: bool = False  # another section has ended the pause, so we ask `section` again
    worked_at: float = -inf  # when another section last worked while `section` was seen not to
    # The sections that are failing, and since when. Until another works, that is from the start.
    tried: dict[Folder, float] = field(default_factory=dict)

    @property
    def is_real(self) -> bool:
        return self.attempts > self.by_chance

    @property
    def is_partial(self) -> bool:
        return self.worked_at > self.wait.since

    def note_failure(self, section: Folder, now: float) -> float:
        """Return since when a section has been failing."""
        return self.tried.setdefault(section, now if self.is_partial else self.wait.since)

    def credit(self, sections: Sections) -> None:
        """Give the sections that are still failing their part of our wait. The host has worked."""
        for section, since in self.tried.items():
            seconds = max(self.waited - (since - self.wait.since), 0.0)
            sections.record_of(section, since).waited += seconds

    def restart(self, now: float) -> None:
        """Give the host its whole wait again, in case it has come back and goes down anew."""
        self.wait.since = now
        self.waited = 0.0
        self.tried = dict.fromkeys(self.tried, now)

    def is_ended_by(self, section: Folder, is_retry: bool) -> bool:
        """Whether a success in that section shows that the outage is over."""
        return self.section in (None, section) or (is_retry and not self.is_overdue)

    def next_pause(self, now: float, time_up: float) -> float:
        """Return the seconds until the next test. The host was last up for `time_up` seconds."""
        # The pause grows only once chance no longer explains the failures.
        steps = max(self.attempts - self.by_chance + 1, 1)
        pause = step(FIRST_PAUSE, steps)
        if pause == LONGEST_STEP:  # even steps could miss every return of a host that keeps a beat
            pause *= 1 - steps * _GOLDEN % 1 / 3
        if now < self.wait.since + self.wait.hold:  # its next return may be as short as its last
            pause = min(pause, max(time_up / 2, _SHORTEST_STEP))
        return pause
