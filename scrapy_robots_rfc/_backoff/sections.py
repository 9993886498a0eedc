"""What we know of the *sections* of a host, its top folders, that have failed since they worked.

One section may be down or broken while the rest of its host works. blame.py has the rules.
"""

from dataclasses import dataclass

from .canaries import Folder, GoodPage

_REMEMBERED = 1000


@dataclass(slots=True)
class Section:
    """A section's record since its last success."""

    since: float  # when it first failed
    failures: int = 0  # that came while we took the host to be up
    waited: float = 0.0  # the seconds of the outages in which it failed, and which have ended
    is_written_off: bool = False  # we have waited long enough, so its pages count as broken


class Sections:
    """Owns the records of one host's failing sections."""

    def __init__(self) -> None:
        self._failing: dict[Folder, Section] = {}

    def failing(self, section: Folder, now: float) -> Section:
        """Return the record of a section that has failed, which is new if it worked until now."""
        if section not in self._failing and len(self._failing) >= _REMEMBERED:
            # A section that we have waited for goes last, since we would wait for it again.
            spare = (one for one, record in self._failing.items() if not record.waited)
            del self._failing[next(spare, next(iter(self._failing)))]
        return self._failing.setdefault(section, Section(now))

    def get(self, section: Folder) -> Section | None:
        return self._failing.get(section)

    def worked(self, section: Folder) -> None:
        self._failing.pop(section, None)

    def is_written_off(self, section: Folder) -> bool:
        record = self._failing.get(section)
        return record is not None and record.is_written_off

    def not_written_off(self, pages: dict[Folder, GoodPage]) -> dict[Folder, GoodPage]:
        """Leave out the pages of dead sections. As canaries they would fail, and settle nothing."""
        return {one: page for one, page in pages.items() if not self.is_written_off(one.section)}
