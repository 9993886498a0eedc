"""All that these tests know of the package's private parts."""

from scrapy_robots_rfc._admission import lanes
from scrapy_robots_rfc._core import copies
from scrapy_robots_rfc._crawl.parts import parts_of
from scrapy_robots_rfc._pacing import limits
from scrapy_robots_rfc._stores import client

# Each is a module and a name, for `monkeypatch.setattr(*WAITING_ROOM, 30)`.
WAITING_ROOM = limits, "WAITING_ROOM"
CACHE_BYTES = copies, "CACHE_BYTES"
MOST_FETCHES = lanes, "MOST_FETCHES"
POLL_INTERVAL = client, "POLL_EVERY"


def left_held(crawler):
    """Return, by name, what a crawler still holds once every crawler of its process has closed."""
    parts = parts_of(crawler)
    run, places = parts.run, parts.admission._places
    sockets, paces = run.process.sockets, run.process.paces
    held = {
        "requests": parts.trips.by_request or parts.downloads.by_request,
        "fetches": [files.fetches for files in run.files if files.fetches],
        "leases": run.hosts.store and run.hosts.store._leases,
        "sockets": sockets._quick or sockets._slow or sockets._next_up(),
        "servers": parts.downloads._servers,
        "places": parts.waiting.inside or places.occupants or places._line,
        "watched": parts.queue_control.watched,
        "turns": [
            name for name, p in paces.by_host.items() if p._is_taken or p._line or p.crawlers
        ],
    }
    return {name: what for name, what in held.items() if what}
