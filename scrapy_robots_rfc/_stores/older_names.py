"""`StoreClient` under the three names that `_admission` uses for its parts."""

from collections.abc import Callable

from .._runtime.clock import Clock
from .client import StoreClient


class Link(StoreClient):
    send = StoreClient._send


class Leases:
    def __init__(self, link: Link, clock: Clock) -> None:
        self._link, self.is_good = link, link.may_send
        self.look_up, self.release_claim = link.look_up, link.release_claim
        self.take_turn, self.give_back_turn = link.take_turn, link.give_back_turn
        self.leave_line = link.leave_line

    def __len__(self) -> int:
        return len(self._link._leases) + len(self._link._lines)

    def close(self) -> None:
        """Closing the link ends the renewals."""


class PauseFeed:
    def __init__(
        self,
        link: Link,
        clock: Clock,
        on_pause: Callable[[str, float], None],
        is_downloading: Callable[[], object],
    ) -> None:
        link.follow_pauses(on_pause, is_downloading)
        self.announce, self.is_current = link.announce_pause, link.knows_pauses
        self.catch_up = link.wait_for_pauses

    def close(self) -> None:
        """Closing the link ends the polling."""
