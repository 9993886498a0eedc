"""The one way to wait."""

from collections.abc import Callable
from math import inf

from .clock import Clock

_SHORTEST = 1e-6  # or rounding could wake a sleeper again and again at the same instant


class Sleeper:
    """A coroutine's wait. It may be woken for nothing, so it looks again at what it waits for."""

    __slots__ = ("_clock", "_end", "stopped")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._end: Callable[[], None] | None = None
        self.stopped: Exception | None = None

    @property
    def asleep(self) -> bool:
        return self._end is not None

    async def sleep(self, seconds: float = inf) -> None:
        """Return when woken, or after `seconds`. Raise what `stop` was given."""
        if not self.stopped:
            event, self._end = self._clock.event()
            cancel = None
            if seconds < inf:
                cancel = self._clock.call_later(max(seconds, _SHORTEST), self._end)
            try:
                await event
            finally:
                self._end = None
                if cancel:
                    cancel()
        if self.stopped:
            raise self.stopped

    async def sleep_until(self, time: float) -> None:
        while (left := time - self._clock.now()) > 0:
            await self.sleep(left)

    def wake(self) -> None:
        if self._end:
            self._end()

    def stop(self, error: Exception) -> None:
        """Make this sleep, and every later one, raise `error`."""
        self.stopped = self.stopped or error
        self.wake()
