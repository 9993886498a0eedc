"""What we know of the *sections* of a host, its top folders, that have failed since they worked.

One section may be down or broken while the rest of its host works. blame.py has the rules.

A rate limiter and random errors take no notice of sections. So a section *fails alone* if it has
failed between the successes of others far more often than those others do.
"""

from dataclasses import dataclass

from .canaries import Folder, GoodPage
from .counts import CHANCE

_REMEMBERED = 1000
_FADING = 0.9  # the weight that the share of failures keeps beside each new outcome
_LEAST_SHARE = 0.15  # however well the others work, a section must fail five times to fail alone


@dataclass(slots=True)
class Section:
    """A section's record since its last success."""

    since: float  # when it first failed
    failures: int = 0  # that came while we took the host to be up
    runs: int = 0  # of failures, with a success of another section between each and the next
    last_run: int = -1  # how many successes the host had given when the latest of those began
    waited: float = 0.0  # the seconds of the outages in which it failed, and which have ended
    is_written_off: bool = False  # we have waited long enough, so its pages count as broken


class Sections:
    """Owns the records of one host's failing sections."""

    def __init__(self) -> None:
        self._failing: dict[Folder, Section] = {}
        self._successes = 0
        self._share = 0.5  # how often, of late, a section that works has met a run of failures

    def get(self, section: Folder) -> Section | None:
        return self._failing.get(section)

    def record_of(self, section: Folder, now: float) -> Section:
        """Return the record of a section that has failed, which is new if it worked until now."""
        if section not in self._failing and len(self._failing) >= _REMEMBERED:
            # A section that we have waited for goes last, since we would wait for it again.
            spare = (one for one, record in self._failing.items() if not record.waited)
            del self._failing[next(spare, next(iter(self._failing)))]
        return self._failing.setdefault(section, Section(now))

    def failed(self, section: Folder, now: float) -> None:
        record = self.record_of(section, now)
        record.runs += record.last_run < self._successes
        record.last_run = self._successes

    def worked(self, section: Folder) -> None:
        had_own_outage = self.fails_alone(section)
        record = self._failing.pop(section, None)
        self._successes += 1
        self._share *= _FADING
        if record and not had_own_outage:
            self._share = 1 - (1 - self._share) * _FADING**record.runs

    def fails_alone(self, section: Folder | None) -> bool:
        record = self._failing.get(section) if section else None
        return record is not None and max(self._share, _LEAST_SHARE) ** record.runs < CHANCE

    def is_written_off(self, section: Folder) -> bool:
        record = self._failing.get(section)
        return record is not None and record.is_written_off

    def not_written_off(self, pages: dict[Folder, GoodPage]) -> dict[Folder, GoodPage]:
        """Leave out the pages of dead sections. As canaries they would fail, and settle nothing."""
        return {one: page for one, page in pages.items() if not self.is_written_off(one.section)}
