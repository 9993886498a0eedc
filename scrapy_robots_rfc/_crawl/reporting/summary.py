"""The first and last words of a crawl."""

import logging
from collections import Counter

from ..._admission.events import Listener
from ..._admission.owners import Trip
from ..._core.decision import Decision
from ..._core.options import Options
from ..._core.refresh import OriginRefresh
from .output import Output, cause_of, shown

_CAUSES_KEPT = 1000
_CAUSES_SHOWN = 10


class Summary(Listener):
    """Keeps the causes that dropped most requests, each with a sample."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._causes: Counter[tuple[str, str]] = Counter()
        self._samples: dict[tuple[str, str], str] = {}
        self._abandoned_sample = ""

    def opened(self, tokens: tuple[str, ...], options: Options, has_our_queue: bool) -> None:
        log = self._output.log
        log(logging.INFO, "Obeying robots.txt (RFC 9309) as %s", ", ".join(tokens))
        if not has_our_queue:
            log(
                logging.INFO,
                "Your own scheduler or priority queue is in use, which is the weaker mode: requests"
                " that must wait do so in memory, and many of them can hold up other hosts.",
            )

    def judged(
        self, trip: Trip, decision: Decision, known: OriginRefresh | None, again: bool
    ) -> None:
        if decision.outcome != "forbidden":
            return
        verdict = decision.ruling.verdict()
        key = trip.origin.host, cause_of(decision.ruling.reason or "", verdict.rule, verdict.line)
        self._causes[key] += 1
        self._samples.setdefault(key, shown(trip.url))
        if len(self._causes) > 2 * _CAUSES_KEPT:
            self._causes = Counter(dict(self._causes.most_common(_CAUSES_KEPT)))
            self._samples = {key: self._samples[key] for key in self._causes}

    def abandoned(self, trip: Trip) -> None:
        self._abandoned_sample = shown(trip.url)

    def closed(self) -> None:
        log, total = self._output.log, self._output.total
        forbidden, allowed = total("forbidden"), total("allowed")
        top = self._causes.most_common(_CAUSES_SHOWN)
        rows = [f"\n{n:8} {key[0]}: {key[1]}, such as {self._samples[key]}" for key, n in top]
        message = "robots.txt: %d requests allowed, %d forbidden.%s"
        log(logging.INFO, message, allowed, forbidden, "".join(rows))
        if top and not allowed and not total("exempt"):
            message = "Every request was forbidden by robots.txt, most of them on %s: %s"
            log(logging.WARNING, message, *top[0][0])
        if abandoned := total("abandoned"):
            log(
                logging.WARNING,
                "The crawl closed while %d media or other direct downloads waited under"
                " robots.txt, such as %s. They failed, so their items lack those files.",
                *(abandoned, self._abandoned_sample),
            )
        if unloadable := total("unloadable"):
            log(logging.ERROR, "%d request(s) in JOBDIR could not be loaded.", unloadable)
