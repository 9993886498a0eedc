"""The log line that tells a polite crawl from a hung one."""

import logging
from collections import Counter

from ..._admission.hosts import Hosts
from ..._admission.intake import Intake
from ..._admission.owners import Host, Job, Sender
from ..._admission.room import WaitingRoom
from ..._admission.trips import Trips
from ..._runtime.clock import Cancel, Clock
from .output import Output, about

_FIRST_LINE_AFTER = 5.0
_LOOK_AGAIN = 0.5
_MOMENT = 0.15  # between two downloads of a busy crawl
_HOSTS_SHOWN = 3


class Progress:
    """Says what the crawl waits for, whenever that is all it does."""

    def __init__(
        self,
        output: Output,
        clock: Clock,
        interval: float,
        trips: Trips,
        hosts: Hosts,
        jobs: dict[str, Job],
        room: WaitingRoom,
        intake: Intake,
    ) -> None:
        self._output = output
        self._clock = clock
        self._interval = interval
        self._trips = trips
        self._hosts = hosts
        self._jobs = jobs
        self._room = room
        self._intake = intake
        self._cancel: Cancel | None = None

    def start(self) -> None:
        self._cancel = self._clock.call_later(min(_FIRST_LINE_AFTER, self._interval), self._look)

    def stop(self) -> None:
        if self._cancel:
            self._cancel()

    def _look(self) -> None:
        counts = self._waiting() if self._room.is_quiet(_MOMENT) else None
        seconds = self._interval if counts else min(_LOOK_AGAIN, self._interval)
        self._cancel = self._clock.call_later(seconds, self._look)
        if not counts:
            return
        rows = [
            f"{name} ({count}, {self._why(self._hosts.get(name), count)})"
            for name, count in counts.most_common(_HOSTS_SHOWN)
        ]
        if len(counts) > _HOSTS_SHOWN:
            rows.append(f"{len(counts) - _HOSTS_SHOWN} more hosts")
        message = "Only waiting, with %d request(s): %s"
        self._output.log(logging.INFO, message, counts.total(), "; ".join(rows))

    def _waiting(self) -> Counter[str]:
        trips = self._trips.by_request.values()
        counts = Counter(t.host.name for t in trips if t.asleep and t.sender is not Sender.JOB)
        counts.update(
            {name: self._intake.backlog(name) for name in {*counts, *self._intake.resting}}
        )
        return counts

    def _why(self, host: Host, count: int) -> str:
        now = self._clock.now()
        jobs = [job for job in self._jobs.values() if job.cause.host is host]
        if ends := [job.hold_ends for job in jobs if job.hold_ends is not None]:
            return f"robots.txt unreachable, held up to {about(max(ends) - now)} more"
        backoff = host.backoff
        if backoff and now < backoff.paused_until:
            return f"paused by back-off for {about(backoff.paused_until - now)} more"
        opens = max(
            (t.not_before for t in self._trips.by_request.values() if t.host is host), default=0
        )
        if opens > self._clock.utc():
            return f"outside its visiting hours for {about(opens - self._clock.utc())} more"
        if host.delay:
            left = host.pace.remaining(now, host.delay) + (count - 1) * host.delay
            return f"Crawl-delay {host.delay:g} s, about {about(left)} left"
        if not jobs and host.is_paced(now):
            return "going slowly after a back-off pause"
        file = "tdmrep.json" if host.options.purpose and not jobs else "robots.txt"
        return f"{file} has not answered yet"
