"""The changes of each robots.txt in the logs, and the requests that each has newly forbidden."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

from ..._core.changes import Change, Difference, difference, same_for_everyone
from ..._core.decision import Decision
from ..._core.options import Options
from ..._optouts.hours import VisitingHours
from ..._rfc.names import ANYONE, tokens_of
from ..._rfc.origins import Origin
from ..._stores.protocol import KEEP_COPY
from .bodies import Bodies
from .events import Answered, Event, GroundsForDrop, Judged, Noticed

_AGENTS_COMPARED = 8  # a crawl may use a new User-Agent for every request

_Tokens = tuple[str, ...]
_Digest = str | None


@dataclass(eq=False, slots=True)
class FileChange:
    """One edit of an origin's robots.txt. If a site makes the same edit again, that is another."""

    origin: Origin
    old: _Digest
    new: _Digest
    time: float  # when it was first seen
    run: str  # in whose log it first shows
    # The agents whose copies have changed so. None is the copy that all shared, up to version 3.
    copies: set[str | None] = field(default_factory=set)
    # For each of our agents that went by the file: what it means to them, if anything.
    differences: dict[_Tokens, Difference | None] = field(default_factory=dict)

    @property
    def difference(self) -> Difference | None:
        """The lines that concern any of our agents."""
        found = [one for one in self.differences.values() if one]
        added = dict.fromkeys(line for one in found for line in one.added)
        removed = dict.fromkeys(line for one in found for line in one.removed)
        return Difference([*added], [*removed]) if found else None


class CausingChange(NamedTuple):
    """The change before which a dropped request was allowed."""

    change: FileChange
    is_noticed: bool  # by the crawl, which then has counted it in `robotstxt/newly_forbidden`


class _Notice(NamedTuple):
    place: int  # in the ledger
    event: Noticed
    change: FileChange


class FileChanges:
    """Each change that a crawl recorded, and each that shows between two answers."""

    def __init__(
        self, events: Iterable[tuple[int, Event]], agents: dict[str, set[str]], bodies: Bodies
    ) -> None:
        """`agents` has the agents that each run's requests name."""
        self._bodies = bodies
        self._parsed = lru_cache(maxsize=32)(bodies.parse)
        self._difference = lru_cache(maxsize=4096)(self._compare)
        self._agents: defaultdict[str, set[_Tokens]] = defaultdict(set)  # by run
        self._also_obey: dict[tuple[str, Origin], _Tokens] = {}  # by run and origin, if set
        self._notices: defaultdict[tuple[str, Origin], list[_Notice]] = defaultdict(list)
        sightings: defaultdict[Origin, list[tuple[int, Answered | Noticed]]] = defaultdict(list)
        for place, event in events:
            self._note_terms(event)
            if isinstance(event, Noticed) or (isinstance(event, Answered) and _is_a_copy(event)):
                sightings[event.origin].append((place, event))
        for run, names in agents.items():
            self._agents[run].update(map(tokens_of, names))
        usual = Counter(agent for found in self._agents.values() for agent in found)
        # In an old log, a run that dropped nothing names no agent, so we assume the others'.
        self._assumed = {agent for agent, _ in usual.most_common(_AGENTS_COMPARED)} or {(ANYONE,)}
        self._by_origin = {origin: self._follow(found) for origin, found in sightings.items()}

    def all(self) -> list[FileChange]:
        return [change for changes in self._by_origin.values() for change in changes]

    def blame(self, place: int, request: Judged) -> CausingChange | None:
        """Ask as a crawl does: did the file before the latest change allow this very request?"""
        terms = request.terms
        if terms is None or not (changes := self._by_origin.get(request.origin)):
            return None
        names = self._also_obey.get((request.run, request.origin), ())
        if notice := self._notice_before(place, request, terms):
            blame = CausingChange(notice.change, True)
            old = notice.event.old
            seen = notice.event.seen
        else:
            copies = {terms.fetched_as, None}
            earlier = (
                one for one in reversed(changes) if one.time <= request.time and one.copies & copies
            )
            ours = (one for one in earlier if self._concerns(one, terms.tokens, names))
            if (change := next(ours, None)) is None:
                return None
            blame = CausingChange(change, False)
            old = change.old
            seen = change.time
        is_recent = request.time - seen <= KEEP_COPY
        return blame if is_recent and self._allowed(old, request, terms, names) else None

    def _notice_before(self, place: int, request: Judged, terms: GroundsForDrop) -> _Notice | None:
        for notice in reversed(self._notices.get((request.run, request.origin), ())):
            # The parts of a rotated log may be named in any order, so the time comes first.
            is_before = (notice.event.time, notice.place) < (request.time, place)
            if is_before and notice.event.fetched_as == terms.fetched_as:
                return notice
        return None

    def _allowed(
        self, digest: _Digest, request: Judged, terms: GroundsForDrop, also_obey: _Tokens
    ) -> bool:
        old = self._parsed(digest)
        options = Options(
            obey_rules=terms.obey_rules,
            obey_crawl_delay=terms.delay_limit is not None,
            max_crawl_delay=terms.delay_limit or terms.hours_limit or 0,
            purpose=terms.purpose,
            also_obey=also_obey,
        )
        hours = None if terms.hours_limit is None else VisitingHours.of(old.policy(terms.tokens))
        change = Change(old, Difference([], []), hours)
        return change.allowed(options, Decision(request.url, terms.tokens), request.time)

    def _note_terms(self, event: Event) -> None:
        tokens = event.tokens if isinstance(event, Noticed | Answered) else None
        if tokens and len(self._agents[event.run]) < _AGENTS_COMPARED:
            self._agents[event.run].add(tokens)
        if isinstance(event, Answered) and event.also_obey:
            self._also_obey[event.run, event.origin] = event.also_obey

    def _follow(self, sightings: list[tuple[int, Answered | Noticed]]) -> list[FileChange]:
        """Return one origin's changes, in the order in which they were made."""
        changes: list[FileChange] = []
        met: set[tuple[str | None, _Digest]] = set()
        latest: dict[str | None, _Digest] = {}  # by agent, since a site may answer each differently
        for place, event in sorted(sightings, key=lambda one: (one[1].time, one[0])):
            if isinstance(event, Noticed):
                if event.old in self._bodies and event.new in self._bodies:
                    change = self._noticed(changes, event)
                    change.copies.add(event.fetched_as)
                    self._notices[event.run, event.origin].append(_Notice(place, event, change))
                continue
            # A store's copy may be older than one in another log, which is no change back.
            is_stale = event.source != "site" and (event.fetched_as, event.digest) in met
            if is_stale or event.digest not in self._bodies:
                continue
            met.add((event.fetched_as, event.digest))
            old = latest.get(event.fetched_as, latest.get(None, event.digest))
            latest[event.fetched_as] = event.digest
            if self._are_same(old, event.digest):
                continue
            if (known := _find(changes, old, event.digest, self._are_same)) is None:
                known = FileChange(event.origin, old, event.digest, event.time, event.run)
                changes.append(known)
            known.copies.add(event.fetched_as)
        if changes:
            self._compare_for_agents(changes, {event.run for _, event in sightings})
        return changes

    def _noticed(self, changes: list[FileChange], event: Noticed) -> FileChange:
        """Return the change that a record tells of, as each run of the next week does again."""
        names = self._also_obey.get((event.run, event.origin), ())
        are_alike = partial(self._are_alike, tokens=event.tokens, also_obey=names)
        if (change := _find(changes, event.old, event.new, are_alike)) is None:
            last = changes[-1] if changes and event.fetched_as in changes[-1].copies else None
            if last and (last.run, last.new) == (event.run, event.new) and not last.differences:
                # The logs skip a version, which a crawl without a log has left in the store.
                last.new = event.old
                last.time = event.seen
            change = FileChange(event.origin, event.old, event.new, event.time, event.run)
            changes.append(change)
        if event.seen < change.time - 1:  # `seen` is cut to whole seconds
            change.time = event.seen
        self._concerns(change, event.tokens, names)
        return change

    def _compare_for_agents(self, changes: list[FileChange], runs: set[str]) -> None:
        origin = changes[0].origin
        views = {
            (tokens, self._also_obey.get((run, origin), ()))
            for run in runs
            for tokens in self._agents.get(run) or self._assumed
        }
        for change in changes:
            for tokens, names in sorted(views):
                self._concerns(change, tokens, names)

    def _concerns(self, change: FileChange, tokens: _Tokens, also_obey: _Tokens) -> bool:
        """Whether a change means anything to an agent. The change remembers what it means."""
        if (view := (*tokens, "", *also_obey)) not in change.differences:
            change.differences[view] = self._difference(change.old, change.new, tokens, also_obey)
        return change.differences[view] is not None

    def _compare(
        self, old: _Digest, new: _Digest, tokens: _Tokens, also_obey: _Tokens
    ) -> Difference | None:
        return difference(self._parsed(old), self._parsed(new), tokens, also_obey)

    def _are_alike(self, one: _Digest, other: _Digest, tokens: _Tokens, also_obey: _Tokens) -> bool:
        return one == other or not self._difference(one, other, tokens, also_obey)

    def _are_same(self, one: _Digest, other: _Digest) -> bool:
        return one == other or same_for_everyone(self._parsed(one), self._parsed(other))


def _is_a_copy(answer: Answered) -> bool:
    """HTTPCACHE and a local file say nothing of what the site served at the time."""
    return answer.error is None and answer.source not in ("httpcache", "file")


def _find(
    changes: list[FileChange], old: _Digest, new: _Digest, alike: Callable[[_Digest, _Digest], bool]
) -> FileChange | None:
    """Return the known change from `old` to `new`, unless the site has undone it since."""
    for change in reversed(changes):
        if alike(change.new, old):
            return None
        if alike(change.old, old) and alike(change.new, new):
            return change
    return None
