"""The hosts that a crawler deals with, and what the crawlers of a process share."""

from .._core.options import OptionsByHost
from .._core.pace import HostPace
from .._core.sockets import FetchSockets
from .._runtime.clock import Clock
from .owners import Host, Trip

_SWEEP_EVERY = 60.0


class Process:
    """Each host's pace, and the sockets for robots.txt. These outlive any one crawler."""

    def __init__(self, open_files: int) -> None:
        self.paces: dict[str, HostPace[Host]] = {}
        self.sockets: FetchSockets[Trip] = FetchSockets(open_files)
        self.crawlers = 0
        self._open_files = open_files

    def idle_connections(self) -> int:
        """Return how many each crawler may keep open."""
        return self._open_files // 4 // (self.crawlers or 1) or 1


class Hosts:
    """One crawler's hosts. An idle one is freed once nothing that it asked for can still hold."""

    def __init__(self, process: Process, options: OptionsByHost, clock: Clock) -> None:
        process.crawlers += 1
        self._process = process
        self._paces = process.paces
        self._options = options
        self._clock = clock
        self._swept = clock.now()
        self.by_name: dict[str, Host] = {}

    def get(self, name: str) -> Host:
        name = name.rstrip(".")  # example.com. is the same server
        if (now := self._clock.now()) - self._swept > _SWEEP_EVERY:
            self._sweep(now)
        host = self.by_name.get(name)
        if host is None:
            pace = self._paces.get(name) or self._paces.setdefault(name, HostPace())
            pace.users += 1
            host = self.by_name[name] = Host(name, self._options.of(name), pace)
        return host

    def close(self) -> None:
        self._process.crawlers -= 1
        for host in self.by_name.values():
            host.pace.users -= 1
        self.by_name.clear()

    def _sweep(self, now: float) -> None:
        self._swept = now
        longest = self._options.longest_delay
        for name, pace in list(self._paces.items()):
            if not pace.is_forgettable(now, longest):
                continue
            if (host := self.by_name.get(name)) and not host.trips:
                del self.by_name[name]
                pace.users -= 1
            if not pace.users:
                del self._paces[name]
