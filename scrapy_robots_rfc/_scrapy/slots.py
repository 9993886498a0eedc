"""The downloader's slots: their delay, and the requests that stand in them."""

from typing import Any, NamedTuple

from scrapy import Request


class _Raised(NamedTuple):
    slot: Any
    floor: float
    own_delay: float
    own_jitter: float


def _jitter(slot: Any) -> str:
    return "jitter" if hasattr(slot, "jitter") else "randomize_delay"


class Slots:
    """Shows a host's Crawl-delay on its slot, and remembers what the slot had before."""

    def __init__(self, downloader: Any) -> None:
        self._downloader = downloader
        self._slots: dict[str, Any] = downloader.slots
        self._raised: dict[str, _Raised] = {}

    def open_for(self, request: Request) -> str:
        """Make the slot that a request is about to enter, and return its key."""
        return str(self._downloader._get_slot(request)[0])

    def set_floor(self, key: str, floor: float) -> None:
        """Make a slot keep `floor` exactly, unless it keeps a longer delay of its own."""
        slot, raised = self._slots.get(key), self._raised.pop(key, None)
        if slot is None:
            return
        if raised and raised.slot is slot:
            if slot.delay == raised.floor:  # or else AutoThrottle has chosen another since
                slot.delay = raised.own_delay
            setattr(slot, _jitter(slot), raised.own_jitter)
        if floor and floor >= slot.delay:
            self._raised[key] = _Raised(slot, floor, slot.delay, getattr(slot, _jitter(slot)))
            slot.delay = floor
            setattr(slot, _jitter(slot), 0)
            if len(self._raised) > 2 * len(self._slots):  # Scrapy has collected idle slots
                self._raised = {k: r for k, r in self._raised.items() if k in self._slots}

    def skip_delay(self, key: str | None) -> None:
        """Let the next request through a slot at once: the delay has been served."""
        if slot := self._slots.get(key or ""):
            slot.close()  # cancels its timer
            slot.lastseen = 0

    def is_empty(self, key: str) -> bool:
        return not self._slots[key].queue

    def fail_queued(self, key: str, error: type[Exception]) -> None:
        """Fail the requests that stand in a slot and have not left."""
        slot = self._slots.get(key)
        waiting = list(slot.queue) if slot else []
        if slot:
            slot.queue.clear()
        for _, deferred in waiting:
            if not deferred.called:
                deferred.errback(error())

    def fail_one(self, request: Request, error: Exception) -> None:
        """Take a request out of its slot, if it still stands there."""
        slot = self._slots.get(request.meta.get("download_slot", ""))
        for entry in slot.queue if slot else ():
            if slot and entry[0] is request:
                slot.queue.remove(entry)
                if not entry[1].called:
                    entry[1].errback(error)
                return
