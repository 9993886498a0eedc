"""The figures that the overview page and its search share."""

from collections.abc import Iterable
from typing import Any

from ..._reporting.reasons import cause_of, reason_named
from ..._reporting.tally import Cause, Tally
from .bodies import Bodies
from .changes import FileChange, FileChanges
from .events import Event
from .ledger import Ledger
from .markup import plain
from .sites import Sites
from .totals import Loss, Totals

# For each effect that `effect_in` returns, what became of its requests.
FATES = {"disallow": "dropped", "would_disallow": "only reported", "overridden": "let through"}


class Figures:
    """The totals, the hosts, and the changes with their costs."""

    def __init__(self, ledger: Ledger, bodies: Bodies) -> None:
        others = _in_memory(ledger.others)
        changes = FileChanges(others, ledger.agents, bodies)
        self.bodies = bodies
        self.totals = Totals(others, ledger.requests, changes)
        self.sites = Sites((event for _, event in others), self.totals.modes)
        found = self.totals.losses.split(lambda loss: loss.effect)
        self.by_effect = {effect: found.get(effect, Tally()) for effect in FATES}
        dropped = self.by_effect["disallow"]
        self.dropped = dropped.by(lambda loss: (loss.cause.host, loss.cause.reason))
        self.newly_forbidden = dropped.where(lambda loss: loss.blame is not None)
        self._costs = self.newly_forbidden.split(lambda loss: loss.blame and loss.blame.change)
        self.changes = sorted(changes.all(), key=lambda one: (self.cost_of(one).total, one.time))
        self.changes.reverse()
        self.outages = sorted(
            self.sites.outages,
            key=lambda one: (-self.dropped[one.host, "unreachable"], one.is_back),
        )

    def cost_of(self, change: FileChange) -> Tally[Loss]:
        return self._costs.get(change) or Tally()


def _in_memory(events: Iterable[tuple[int, Event]]) -> list[tuple[int, Event]]:
    """Each run repeats the origins and hashes of the one before, so equal parts are kept once."""
    parts: dict[object, object] = {}

    def shared(part: object) -> Any:
        return parts.setdefault(part, part) if isinstance(part, (str, tuple)) else part

    return [(place, type(event)(*map(shared, event))) for place, event in events]


def kind_of(loss: Loss) -> str:
    return "changed" if loss.blame else reason_named(loss.cause.reason).kind


def words_for(cause: Cause) -> str:
    """Leave out the line's number, so that a rule is summed over its hosts and versions."""
    return cause_of(cause.reason, cause.rule, None, cause.rule_of, plain)


def cost_in_words(cost: Tally[Loss]) -> str:
    """The first figure is the crawls' own. A run with no store cannot know the earlier file."""
    noticed = cost.where(lambda loss: bool(loss.blame and loss.blame.is_noticed)).total
    if noticed == cost.total:
        return f"{noticed:,} newly forbidden"
    if not noticed:
        return f"{cost.total:,} newly forbidden that no crawl noticed"
    return f"{noticed:,} newly forbidden, and {cost.total - noticed:,} more that no crawl noticed"
