"""The log line that tells a polite crawl from a hung one."""

import logging
from collections import Counter
from collections.abc import Callable

from .lobby import Lobby
from .pacer import Pacer
from .report import Report
from .rules import Rules
from .seats import Seats

_FIRST_LINE_AFTER = 5.0
_MOMENT = 0.15  # between two downloads of a busy crawl
_HOSTS_SHOWN = 3


def _about(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


class Progress:
    def __init__(
        self,
        lobby: Lobby,
        seats: Seats,
        pacer: Pacer,
        rules: Rules,
        report: Report,
        backlog: Callable[[str], int],
        clock: Callable[[], float],
        interval: float,
    ) -> None:
        self._lobby = lobby
        self._seats = seats
        self._pacer = pacer
        self._rules = rules
        self._report = report
        self._backlog = backlog
        self._clock = clock
        self._interval = interval
        self._due = clock() + min(_FIRST_LINE_AFTER, interval)

    def tick(self) -> None:
        now = self._clock()
        if now < self._due or not self._seats.quiet_for(_MOMENT) or not self._lobby.guests:
            return
        self._due = now + self._interval
        counts = Counter(guest.host for guest in self._lobby.guests.values())
        counts.update({host: self._backlog(host) for host in counts})
        rows = [self._row(host, count, now) for host, count in counts.most_common(_HOSTS_SHOWN)]
        if len(counts) > _HOSTS_SHOWN:
            rows.append(f"{len(counts) - _HOSTS_SHOWN} more hosts")
        message = "Only waiting, with %d request(s): %s"
        self._report.log(logging.INFO, message, counts.total(), "; ".join(rows))

    def _row(self, host: str, count: int, now: float) -> str:
        jobs = self._rules.jobs.get(host, {}).values()
        if ends := [job.hold_ends for job in jobs if job.hold_ends is not None]:
            why = f"robots.txt unreachable, held up to {_about(max(ends) - now)} more"
        elif delay := self._pacer.delay(host):
            left = self._pacer.remaining(host) + (count - 1) * delay
            why = f"Crawl-delay {delay:g} s, about {_about(left)} left"
        else:
            why = "robots.txt has not answered yet"
        return f"{host} ({count}, {why})"
