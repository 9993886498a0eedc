"""The requests that a worker keeps in memory, because Redis could not take them."""

from collections import deque
from collections.abc import Callable
from enum import Enum, auto

from redis import RedisError, ResponseError
from scrapy import Request

from .aside import MAYBE_SEEN
from .job import Job


class _Filter(Enum):
    """How far a request has got with the duplicate filter."""

    NOT_ASKED = auto()
    NO_REPLY = auto()  # so if the filter now calls it seen, that may be our own doing
    PASSED = auto()


class Unstored:
    """Stores requests through the duplicate filter, and owns those that have yet to get there."""

    def __init__(
        self, job: Job, filter_and_push: Callable[[Request], bool], push: Callable[[Request], None]
    ) -> None:
        self._job = job
        self._filter_and_push = filter_and_push
        self._push = push
        self._line: deque[tuple[Request, _Filter]] = deque()

    def __len__(self) -> int:
        return len(self._line)

    def requests(self) -> list[Request]:
        return [request for request, _ in self._line]

    def clear(self) -> None:
        self._line.clear()

    def add(self, request: Request) -> None:
        self._line.append((request, _Filter.NOT_ASKED))

    def first(self) -> Request:
        return self._line[0][0]

    def store_first(self) -> bool:
        """Return False for a duplicate. After a `RedisError`, the request is still the first."""
        request, stage = self._line.popleft()
        try:
            return self._store(request, stage)
        except RedisError as error:
            if self._job.is_unconfirmed(request):
                stage = _Filter.PASSED
            elif not isinstance(error, ResponseError):  # a rejected call has changed nothing
                stage = _Filter.NO_REPLY
            self._line.appendleft((request, stage))
            raise

    def _store(self, request: Request, stage: _Filter) -> bool:
        if stage is not _Filter.PASSED and self._filter_and_push(request):
            return True
        if stage is _Filter.NOT_ASKED:
            return False
        if stage is _Filter.NO_REPLY and not self._job.repeats.is_safe(request):
            self._job.set_aside(request, MAYBE_SEEN)
        else:
            self._push(request)
        return True
