"""Adding the checks that a crawl's settings ask for."""

from .._crawl.wiring import Wiring
from .hours import HoursCheck
from .purposes import PurposeCheck
from .readings import Readings
from .reports import HoursReport, TdmRepReport
from .reservations import Reservations
from .tdmrep_source import TdmRepSource


def add_checks(wiring: Wiring) -> None:
    parts, options = wiring.parts, wiring.config.options
    # Hours come first, so that the request for tdmrep.json keeps to them.
    if options.anywhere("obey_visit_time"):
        readings = Readings(wiring.clock, parts.copies)
        parts.admission.checks.append(HoursCheck(wiring.clock, readings, parts.turns))
        parts.events.add(HoursReport(wiring.output))
    if options.anywhere("purpose"):
        parts.admission.checks.append(purpose_check(wiring))


def purpose_check(wiring: Wiring) -> PurposeCheck:
    clock, parts = wiring.clock, wiring.parts
    report = TdmRepReport(wiring.output, parts.events)
    reservations = Reservations(
        clock, parts, TdmRepSource(wiring), report, wiring.config.cache_size
    )
    return PurposeCheck(Readings(clock, parts.copies), reservations)
