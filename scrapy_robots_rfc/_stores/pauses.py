"""Telling other workers of a pause, and hearing of theirs."""

from collections.abc import Callable
from functools import partial
from math import inf

from .._runtime.clock import Cancel, Clock
from .._runtime.sleeper import Sleeper
from .link import Link
from .protocols import Pause

ASK_EVERY = 0.025
_LINGER = 1.0  # after the last request, so that a busy crawl never has to catch up


class PauseFeed:
    """Asks the store for new pauses while requests are leaving, so that none needs a call."""

    def __init__(
        self,
        link: Link,
        clock: Clock,
        on_pause: Callable[[str, float], None],
        is_downloading: Callable[[], object],
    ) -> None:
        self._link = link
        self._clock = clock
        self._on_pause = on_pause
        self._is_downloading = is_downloading
        self._wanted = -inf
        self._asking = False
        self._current = False
        self._sleepers: list[Sleeper] = []
        self._cancel: Cancel | None = None

    def announce(self, host: str, seconds: float) -> None:
        self._link.send(partial(self._link.store.announce_pause, host, seconds), first=True)

    def is_current(self) -> bool:
        """Whether a request may leave on what we have heard. Asking keeps it so."""
        self._wanted = self._clock.now()
        if not self._asking:
            self._asking = True
            self._ask()
        return self._current

    async def catch_up(self, sleeper: Sleeper) -> None:
        while not self.is_current():
            self._sleepers.append(sleeper)
            await sleeper.sleep()

    def close(self) -> None:
        self._is_downloading, self._wanted = lambda: False, -inf
        if self._cancel:
            self._cancel()

    def _ask(self) -> None:
        if self._is_downloading() or self._clock.now() - self._wanted < _LINGER:
            self._link.send(self._link.store.new_pauses, self._heard, first=True)
        else:
            self._asking = self._current = False

    def _heard(self, pauses: list[Pause] | None, began: float) -> None:
        self._current = True
        if self._wanted > -inf:
            self._cancel = self._clock.call_later(ASK_EVERY, self._ask)
        while self._sleepers:
            self._sleepers.pop(0).wake()
        for pause in pauses or ():
            self._on_pause(pause.host, pause.seconds)
