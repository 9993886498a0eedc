"""What `check` makes of the purposes that it is given, or that the project has."""

from dataclasses import replace
from functools import partial

from .._signals.refusals import PURPOSE, first_refusal, is_robots_txt
from .._signals.tdmrep import TdmRep
from .views import Outcome


def for_purposes(outcome: Outcome, purposes: tuple[str, ...], tdmrep: TdmRep | None) -> Outcome:
    """Refuse what is otherwise allowed if robots.txt, or else tdmrep.json, says no to a purpose."""
    if outcome.was:
        outcome = outcome._replace(was=for_purposes(outcome.was, purposes, tdmrep))
    ruling = outcome.ruling
    if outcome.word != "allow" or is_robots_txt(ruling.url):
        return outcome
    for ask in (ruling.policy and ruling.policy._statement, tdmrep and tdmrep.statement):
        if ask and (refusal := first_refusal(purposes, partial(ask, url=ruling.url))):
            refused = replace(ruling, reason=PURPOSE, grounds=refusal)
            return outcome._replace(ruling=refused, leave=None)
    return outcome
