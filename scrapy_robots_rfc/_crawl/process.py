"""What the crawlers of one process share."""

import sys
import threading

from .._pacing.hosts import Paces
from .._pacing.limits import NewNames, Sockets


def open_file_limit() -> int:
    """Return the limit that queue files, idle connections and robots.txt each take a share of."""
    if sys.platform == "win32":
        return 512  # that of select() and of the C library
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return soft if soft > 0 else 1 << 20


class Process:
    """What the crawlers of one event loop share."""

    def __init__(self) -> None:
        self.open_files = open_file_limit() // 4  # for fetches, and as many for idle connections
        self.paces = Paces()
        self.sockets = Sockets(self.open_files)
        self.new_names = NewNames()
        self.crawlers = 0

    def idle_connections(self) -> int:
        """Return how many each crawler may keep open."""
        return self.open_files // (self.crawlers or 1) or 1


_local = threading.local()  # without a reactor, each thread may run an event loop of its own


def this_process() -> Process:
    process: Process = vars(_local).get("process") or vars(_local).setdefault("process", Process())
    return process


def forget_hosts() -> None:
    """Forget every host's pace, as a new process would. Tests call this between crawls."""
    vars(_local).clear()
