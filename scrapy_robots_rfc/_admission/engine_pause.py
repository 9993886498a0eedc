"""Keeping waiting requests from leaving during `engine.pause()`."""

from .._clock import Cancel, Clock, Sleeper
from .._scrapy.engine import Engine

_LOOK_EVERY = 0.1  # Scrapy sends no signal for `engine.unpause()`


class EnginePause:
    """Owns the requests that wait for the engine to go on. One timer serves them all."""

    def __init__(self, engine: Engine, clock: Clock) -> None:
        self._engine = engine
        self._clock = clock
        self._sleepers: dict[Sleeper, None] = {}
        self._cancel_timer: Cancel | None = None
        self.waited_out = 0  # how many waits have ended

    @property
    def is_on(self) -> bool:
        return bool(self._engine.state.paused)

    async def wait_out(self, sleeper: Sleeper) -> None:
        self._sleepers[sleeper] = None
        try:
            while self._engine.state.paused:
                self._look_soon()
                await sleeper.sleep()
        finally:
            del self._sleepers[sleeper]
            self.waited_out += 1
            if self._cancel_timer and not self._sleepers:
                self._cancel_timer()
                self._cancel_timer = None

    def _look_soon(self) -> None:
        self._cancel_timer = self._cancel_timer or self._clock.call_later(_LOOK_EVERY, self._look)

    def _look(self) -> None:
        self._cancel_timer = None
        if self._engine.state.paused:
            self._look_soon()
            return
        for sleeper in self._sleepers:
            sleeper.wake()
