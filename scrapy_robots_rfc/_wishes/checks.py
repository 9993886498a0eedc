"""Adding the checks that a crawl's settings ask for."""

from .._admission.events import Listener
from .._crawl.wiring import Wiring
from .hours import HoursCheck
from .purposes import PurposeCheck
from .readings import Readings
from .reports import HoursReport, TdmRepReport
from .reservations import Reservations
from .tdmrep_source import TdmRepSource


def add_checks(wiring: Wiring) -> None:
    parts, options = wiring.parts, wiring.config.options
    readings = Readings(wiring.clock, parts.copies)
    # Hours come first, so that the request for tdmrep.json keeps to them.
    if options.anywhere("obey_visit_time"):
        parts.admission.checks.append(HoursCheck(wiring.clock, readings, parts.turns))
        parts.events.add(HoursReport(wiring.output))
    if options.anywhere("purpose"):
        reservations = reservations_for(wiring, TdmRepReport(wiring.output, parts.events))
        parts.admission.checks.append(PurposeCheck(readings, reservations))


def reservations_for(wiring: Wiring, listener: Listener) -> Reservations:
    source, size = TdmRepSource(wiring), wiring.config.cache_size
    return Reservations(wiring.clock, wiring.parts, source, listener, size)
