"""Searching a host's backlog for a page that works, before any of that backlog is dropped.

Broken pages often lie together, so the failure of those at the front of the queue says little about
the others. To send them all would cost a dead host a request for each URL. So we send *samples*
that lie ever further apart, and *put back* the requests between them, behind all the others. If a
sample works, the survey is over and nothing has been lost. Otherwise the requests come a second
time, and may be dropped once the last of them, the *far end* of the backlog, has failed too.
"""

from enum import Enum, auto

# The requests between two samples are fewer than one in this many of those that came before them.
# So the samples grow with the logarithm of the backlog.
SPREAD = 25
_ROUNDS = 2  # a request is put back at most so often, and sinks by one priority each time


class Fate(Enum):
    SEND = auto()
    WAIT = auto()
    PUT_BACK = auto()
    PUT_LAST = auto()  # a retry, which must not come before the pages that were never tried
    DROP = auto()


class Survey:
    """Owns the choice of one host's samples. A page is a hash, as in `Failure`."""

    def __init__(self, failed: int) -> None:
        """That many pages have failed already."""
        self._seen = failed
        self._skipped = 0  # since the last sample
        self._top_level: int | None = None
        self.put_back: set[int] = set()
        self._put_back_twice: set[int] = set()
        self._far_end: int | None = None  # the last page to be skipped, until it has come again
        self.in_flight: set[object] = set()
        self.is_at_far_end = False  # the latest request to leave had been put back

    def fate(self, page: int, is_retry: bool, is_new_section: bool) -> Fate | None:
        """Decide on the next request, or return None if the survey has no more use for it."""
        if page in self.put_back:
            return self._came_again(page)
        if not is_retry:
            if is_new_section or (self._skipped + 1) * SPREAD >= self._seen:
                return Fate.SEND
            self._seen += 1
            self._skipped += 1
            self._far_end = page
        self.put_back.add(page)
        return Fate.PUT_LAST if is_retry else Fate.PUT_BACK

    def _came_again(self, page: int) -> Fate | None:
        """A first-in, first-out queue gives the far end last, so the others make way for it.

        They do so only once, since another worker may have taken it.
        """
        if page == self._far_end:
            self._far_end = None
        if self._far_end is None or page in self._put_back_twice:
            return None
        self._put_back_twice.add(page)
        return Fate.PUT_BACK

    def priority_for(self, fate: Fate, queued_at: int, unix_time: float) -> int | None:
        """Return the priority at which to put a request back, or None if it can go no lower.

        The priorities are below any that a spider gives. They fall with the date, since the backlog
        may still lie where an earlier survey put it, as in a job that has been resumed.

        A middleware may change a request's URL or body each time that it passes, as with a
        signature. We then take it for a new page, so only its priority can end its rounds.
        """
        top = self._top_level = self._top_level or -int(unix_time)
        for first in (top, top - _ROUNDS):
            if first - _ROUNDS < queued_at <= first:
                return queued_at - 1 if queued_at - 1 > first - _ROUNDS else None
        return top - _ROUNDS if fate is Fate.PUT_LAST else top

    def sending(self, request: object, page: int) -> None:
        self.in_flight.add(request)
        self.is_at_far_end = page in self.put_back
        if not self.is_at_far_end:
            self._seen += 1
            self._skipped = 0
