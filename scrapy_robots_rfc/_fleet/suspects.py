"""Finding the request that crashes its workers, among those that were in progress beside it.

When a worker dies, each of its requests becomes a *suspect*, and is given out again as usual. A
suspect that only waits for its host says so, and a death then does not count against it. After two
deaths it runs alone: its worker finishes or returns all else, and takes nothing until it is done.
Redis sets it aside only if a worker dies that had no other request.
"""

from collections.abc import Callable
from math import inf

from scrapy import Request

# How long a worker waits for its other requests to end, and then for the suspect. A middleware may
# keep any of them until a later request, such as a login, has been sent.
PATIENCE = 180.0


class Suspects:
    """Owns the suspects that are lent to one worker, and which of them is to run alone."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._waits: dict[Request, bool] = {}  # each suspect, and whether Redis thinks it waits
        self._alone: Request | None = None
        self._has_started = False
        self._patience_ends = inf

    @property
    def needs_whole_worker(self) -> bool:
        is_over = self._has_started and self._now() >= self._patience_ends
        return self._alone is not None and not is_over

    @property
    def is_making_room(self) -> bool:
        return self._alone is not None and not self._has_started

    def add(self, request: Request, alone: bool) -> None:
        self._waits[request] = False
        if alone:
            self._alone = request
            self._has_started = False
            self._patience_ends = self._now() + PATIENCE

    def discard(self, request: Request) -> None:
        self._waits.pop(request, None)
        if request is self._alone:
            self._alone = None

    def start_alone(self, has_others: bool) -> Request | None:
        """Return the suspect that is to run alone, once it may start."""
        if not self.is_making_room or (has_others and self._now() < self._patience_ends):
            return None
        self._has_started = True
        self._patience_ends = self._now() + PATIENCE
        return self._alone

    def newly_waiting(self, is_waiting: Callable[[Request], bool]) -> list[Request]:
        """Return the suspects that have begun to wait for their hosts, for Redis to be told."""
        found = [one for one, waits in self._waits.items() if not waits and is_waiting(one)]
        self._waits.update(dict.fromkeys(found, True))
        return found

    def ends_wait(self, request: Request) -> bool:
        """Note that a request is about to be sent. Return whether Redis thinks that it waits."""
        if was_waiting := self._waits.get(request, False):
            self._waits[request] = False
        return was_waiting
