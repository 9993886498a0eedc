"""All that these tests know of the package's private parts."""

from scrapy_robots_rfc._admission import copies, intake
from scrapy_robots_rfc._core import capacity
from scrapy_robots_rfc._crawl.wiring import wiring_of
from scrapy_robots_rfc._stores import client

# Each is a module and a name, for `monkeypatch.setattr(*WAITING_ROOM, 30)`.
WAITING_ROOM = capacity, "WAITING_ROOM"
CACHE_BYTES = copies, "BYTE_LIMIT"
MOST_JOBS = intake, "MOST_JOBS"
POLL_INTERVAL = client, "ASK_EVERY"


def left_held(crawler):
    """Return, by name, what a crawler still holds once every crawler of its process has closed."""
    parts = wiring_of(crawler).parts
    places, process = parts.room.capacity, parts.hosts._process
    held = {
        "requests": parts.trips.by_request,
        "jobs": parts.jobs,
        "leases": parts.leases,
        "sockets": len(process.sockets) or process.sockets.next_up,
        "places": places.excused or places.downloading or places._line,
        "turns": [name for name, p in process.paces.items() if p._taken or p._line or p.users],
    }
    return {name: what for name, what in held.items() if what}
