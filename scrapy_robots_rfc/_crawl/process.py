"""What belongs to the process, and not to one crawler."""

import sys
import threading

from scrapy.utils.asyncio import is_asyncio_available

from .._admission.hosts import Process
from .._runtime.clock import AsyncioClock, Clock
from .._runtime.twisted_clock import TwistedClock

_local = threading.local()  # without a reactor, each thread may run an event loop of its own


def open_file_limit() -> int:
    """Return the limit that queue files, idle connections and robots.txt each take a share of."""
    if sys.platform == "win32":
        return 512  # that of select() and of the C library
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return soft if soft > 0 else 1 << 20


def this_process() -> Process:
    if not hasattr(_local, "process"):
        _local.process = Process(open_file_limit())
    process: Process = _local.process
    return process


def forget_hosts() -> None:
    """Start afresh, as a new process would."""
    vars(_local).clear()


def running_clock() -> Clock:
    return AsyncioClock() if is_asyncio_available() else TwistedClock()
