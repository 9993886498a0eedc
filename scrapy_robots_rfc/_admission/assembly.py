"""Building one crawler's parts. Each is given just what it uses."""

from .._core.options import OptionsByHost
from .._runtime.clock import Clock
from .._stores.older_names import Leases, Link
from .._stores.protocol import Store
from .admission import Admission
from .attempts import Attempts, Source
from .copies import Copies
from .events import Events
from .fetches import Fetches
from .hosts import Hosts, Process
from .intake import Intake
from .origins import Origins
from .owners import Job
from .pauses import Pauses
from .room import Engine, WaitingRoom
from .sharing import SharedCopies
from .trips import Trips
from .turns import Turns


class Assembly:
    """Wires the parts together, and closes them in order. No part holds it."""

    def __init__(
        self,
        clock: Clock,
        process: Process,
        engine: Engine,
        source: Source,
        options: OptionsByHost,
        copies: Copies,
        store: Store | None,
    ) -> None:
        self.copies = copies
        self.events = events = Events()
        self.hosts = hosts = Hosts(process, options, clock)
        self.room = room = WaitingRoom(engine, clock)
        self.jobs: dict[str, Job] = {}
        self.intake = intake = Intake(clock, engine, room, hosts, copies, self.jobs)
        events.add(intake)

        self.link = link = Link(store, clock, events) if store else None
        self.leases = leases = None if link is None else Leases(link, clock)
        shared = (
            None if link is None or leases is None else SharedCopies(link, leases, copies, clock)
        )

        self.turns = turns = Turns(clock, engine, room, leases, events, intake.rest)
        self._pauses = pauses = Pauses(clock, hosts, room, link, events)
        events.add(pauses)
        attempts = Attempts(clock, source, copies, hosts, turns, room, events)
        self.origins = Origins(clock, copies, attempts, shared, events, source.replaying, self.jobs)
        self.other_files: list[Origins] = []  # jobs for other files than robots.txt
        self.trips = Trips(clock, hosts, turns, room, intake)
        self.fetches = Fetches(clock, process.sockets)
        self.admission = Admission(clock, copies, self.origins, turns, pauses, room, intake, events)

    async def close(self) -> None:
        """Call this once the downloader is empty."""
        self.trips.close()
        for origins in (self.origins, *self.other_files):
            await origins.join()
        self.intake.close()
        self._pauses.close()
        if self.link and self.leases is not None:
            self.leases.close()
            await self.link.close()
        self.hosts.close()
