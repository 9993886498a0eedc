"""The first and last words of a crawl."""

import logging

from ..._admission.events import Listener
from ..._admission.owners import Trip
from ..._core.options import Options
from .losses import Losses
from .output import Output, shown


class Summary(Listener):
    """Says who the crawl speaks for, and at the end what became of its requests."""

    def __init__(self, output: Output, losses: Losses) -> None:
        self._output = output
        self._losses = losses
        self._abandoned_sample = ""

    def opened(self, tokens: tuple[str, ...], options: Options, has_our_queue: bool) -> None:
        log = self._output.log
        verb = "Obeying" if options.enforces else "Reading"
        log(logging.INFO, "%s robots.txt (RFC 9309) as %s", verb, ", ".join(tokens))
        if not has_our_queue:
            log(
                logging.INFO,
                "Your own scheduler or priority queue is in use, which is the weaker mode: requests"
                " that must wait do so in memory, and many of them can hold up other hosts.",
            )

    def abandoned(self, trip: Trip) -> None:
        self._abandoned_sample = shown(trip.url)

    def closed(self) -> None:
        log, total = self._output.log, self._output.total
        counts = f"{total('allowed')} requests allowed, {total('forbidden')} forbidden"
        if overridden := total("overridden"):
            counts += f", {overridden} let through by your settings"
        if reported := total("would_forbid"):
            counts += f", {reported} only reported"
        log(logging.INFO, "robots.txt: %s.%s", counts, "".join(self._losses.causes.rows()))
        if abandoned := total("abandoned"):
            log(
                logging.WARNING,
                "The crawl closed while %d media or other direct downloads waited under"
                " robots.txt, such as %s. They failed, so their items lack those files.",
                *(abandoned, self._abandoned_sample),
            )
        if unloadable := total("unloadable"):
            log(logging.ERROR, "%d request(s) in JOBDIR could not be loaded.", unloadable)
