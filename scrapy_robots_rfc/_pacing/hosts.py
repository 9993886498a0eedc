"""Each host's pace: its Crawl-delay, its back-off, and the line of requests that wait for it.

A host that has a delay, or is backing off, lets requests leave one at a time. The right to be the
next is its turn. A request gets the turn first within the process and then from the store, if there
is one. The first request in a line does the waiting itself, so a host needs no task of its own.

A `Host` belongs to one crawler. What the crawlers of a process share about it is in its `Pace`
(pace.py), which works out how much of the delay is left.
Here a "file" is one that we fetch for ourselves, such as robots.txt.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, Protocol
from weakref import WeakValueDictionary

from .._backoff.blame import Backoff, Health, Luck
from .._backoff.canaries import GoodPages, folder_of
from .._backoff.patience import rest
from .._backoff.pauses import Proxies
from .._backoff.survey import Fate
from .._clock import Cancel, Clock, Sleeper
from .._core.errors import GivenUp, PutBack
from .._core.options import Options, OptionsByHost
from .._rfc.origins import Origin
from .._stores.client import Lease, StoreClient
from .limits import Places
from .pace import AskedDelays, Pace

SWEEP_EVERY = 60.0
# A request for robots.txt keeps the turn of a host with no known delay for at most this long. Its
# answer may bring a delay, but a port that hangs must not block the host's other ports.
_LONGEST_TURN_WITHOUT_DELAY = 2.0
_LOOK_FOR_SAMPLES = 1.0

# The order in a host's line. A page that has given up its turn to have its copy refreshed goes
# first, or the fetches of the host's other origins could make that copy expire again and again.
REFRESHED_PAGE, CANARY_FIRST, FILE, PAGE = range(4)


class Waiter(Sleeper):
    """One request, for a page or for a file such as robots.txt, as its host sees it."""

    tokens: tuple[str, ...] = ()  # the agent that it speaks for
    agent = ""  # as the site sees it, which decides whose copies serve it. See `Identity.agent`.
    rank: tuple[int, int, int] = (PAGE, 0, 0)  # its kind, negated priority and order of arrival
    not_before = 0.0  # a Unix time, if the site has visiting hours
    is_for_a_file = False
    is_canary = False
    needs_turn = False  # even if the host has no delay that we know of
    turn: Turn | None = None
    sent: float | None = None  # when it left
    delay_has_begun = False  # at its response's headers, so the body's end does not start it again

    def __init__(self, clock: Clock, request: Any, url: str, origin: Origin, host: Host) -> None:
        self._clock = clock
        self.request = request
        self.url = url
        self.origin = origin
        self.host = host

    @property
    def is_from_a_scheduler(self) -> bool:
        return False

    @property
    def has_reached_our_middleware(self) -> bool:
        """Whether the downloader middlewares before ours have let the request pass."""
        return False

    @property
    def was_judged(self) -> bool:
        return False

    def line_up_as(self, kind: int) -> None:
        """Give it another place in its host's line, from the next time that it joins that."""
        self.rank = kind, *self.rank[1:]

    def give_back_turn(self) -> None:
        if self.turn:
            self.host.give_back(self.turn)
            self.turn = None


def page_of(waiter: Waiter) -> int:
    """Identify a page across its retries. An API has many pages at one URL."""
    return hash((waiter.url, waiter.request.method, waiter.request.body))


@dataclass(slots=True, eq=False)
class Turn:
    """The right to send the next request to a host."""

    host: Host
    delay: float  # the delay that was waited for
    is_probe: bool  # its request is the first after a pause, and goes alone
    lease: Lease | None = None
    is_used: bool = False
    is_over: bool = False
    cancel_limit: Cancel | None = None


class Host:
    """One crawler's dealings with one host. Nothing else changes a host's pace."""

    # These defaults stand on the class to save memory, since a broad crawl has very many hosts.
    delay = 0.0
    sent = 0  # how many requests have left
    users = 0  # requests in the downloader
    is_resolved = False  # a request has got past the look-up of its name
    good_pages: GoodPages | None = None
    proxies: Proxies | None = None  # made once it has been reached through a second one
    _first_proxy: int | None = None  # a hash, as in `Proxies`
    _asked: AskedDelays | None = None
    _line: list[tuple[tuple[int, int, int], Waiter]] | None = None  # the first is served next
    _own_last_sent = -inf  # by this crawler, whose DOWNLOAD_DELAY is its own
    _ask_store_at = -inf  # when to ask again, since another worker has the turn in the store

    def __init__(self, hosts: Hosts, name: str, options: Options, pace: Pace[Host]) -> None:
        self._hosts = hosts
        self.name = name
        self.options = options
        self.pace = pace

    # What the host asks for

    @property
    def backoff(self) -> Backoff | None:
        return self.pace.backoff if self.options.backs_off else None

    def get_backoff(self) -> Backoff:
        pace = self.pace
        if pace.backoff is None:
            pace.backoff = Backoff(
                pace.successes, pace.last_success, self._hosts.luck_of(self.name)
            )
        return pace.backoff

    def has_limited_domain(self) -> bool:
        """Whether any host of its domain has failed pages that then worked."""
        return self._hosts.luck_of(self.name).failures > 0

    @property
    def usual_delay(self) -> float:
        """What requests wait even when the host is healthy."""
        return max(self.delay, self._hosts.slot_delay(self.name))

    def learn_delay(self, origin: str, version: object, delay: float) -> None:
        """Note the delay that one version of an origin's robots.txt asks of one agent."""
        if not (delay or self._asked) or not self.options.enforces:
            return
        self._asked = self._asked or AskedDelays()
        before = self.delay
        self.delay = self._asked.learn(origin, version, delay)
        if self.delay != before:
            if self.delay > self.pace.delay or self.pace.delay == before:
                self.pace.delay = self.delay
            self._wake()
            self._hosts.slots.show_delay(self.name, self.delay)
            self._hosts.listener.delay_changed(self)

    def is_paced(self) -> bool:
        """Whether requests leave one at a time."""
        pace = self.pace
        if self.delay or not (pace.backoff or pace.unconfirmed_pauses):
            return self.delay > 0
        now = self._hosts.clock.now()
        backoff = pace.backoff
        is_slowing = pace.is_paused(now) or (backoff is not None and backoff.is_slowing(now))
        return is_slowing and self.options.backs_off

    def is_given_up(self) -> bool:
        backoff = self.backoff
        return backoff is not None and self._hosts.clock.now() < backoff.pauses.dropping_until

    def delay_left(self) -> float:
        return self.pace.delay_left(self._hosts.clock.now(), self.delay)

    # Before a request leaves

    def must_take_turn(self, waiter: Waiter) -> bool:
        """Whether a request has to go through `take_turn`."""
        if waiter.needs_turn or waiter.not_before or self.delay:
            return True
        if (self.pace.backoff or self.pace.unconfirmed_pauses) and self.is_paced():
            return True
        store = self._hosts.store
        return store is not None and self.options.backs_off and not store.knows_pauses()

    async def take_turn(
        self, waiter: Waiter, before_waiting: Callable[[float], None] = lambda seconds: None
    ) -> None:
        """Wait until a request has the turn, or needs none. Raise `GivenUp` if it never will.

        Raise `PutBack` if its host's other requests are to be sampled first.

        `before_waiting` is called before each sleep, with its length. A request may sleep several
        times, or never if the delay has already passed.
        """
        await self._wait_for_stored_pauses(waiter)
        while seconds := self._too_early_by(waiter):  # others may use the line meanwhile
            before_waiting(seconds)
            await waiter.sleep(seconds)
        line = self._line = self._line or []
        insort(line, place := (waiter.rank, waiter))
        try:
            while waiter.needs_turn or self.is_paced():
                fate = self._fate_of(waiter, is_next=line[0] is place)
                if fate is Fate.DROP:
                    raise GivenUp
                if fate in (Fate.PUT_BACK, Fate.PUT_LAST):
                    if (priority := self._priority_for(fate, waiter)) is None:
                        continue  # the survey now takes it to have come again
                    if waiter.is_from_a_scheduler:
                        raise PutBack(priority)
                    del line[0]  # a direct download goes to the end of the line, last in first out
                    waiter.rank = PAGE, -priority, -waiter.rank[2]
                    insort(line, place := (waiter.rank, waiter))
                    self._wake()
                    continue
                if fate is Fate.SEND:
                    seconds = self._take_or_time_left(waiter)
                else:  # the first waits for a sample, which may be another crawler's
                    seconds = _LOOK_FOR_SAMPLES if line[0] is place else inf
                if seconds:
                    before_waiting(seconds)
                    await waiter.sleep(seconds)
                elif await self._confirm_turn(waiter, before_waiting):
                    break
        finally:
            del line[bisect_left(line, place)]
            if line:
                self._wake()
            else:
                self._line = None
                self._let_other_crawlers_ask()
                if self._hosts.store:
                    self._hosts.store.leave_line(self.name)
        if not (waiter.turn and waiter.turn.lease):  # a store gives no turn during a pause
            await self._wait_for_stored_pauses(waiter)

    def may_send(self, waiter: Waiter) -> bool:
        """Whether a request may still leave. A pause or a longer delay may have come since."""
        turn = waiter.turn
        if waiter.not_before and self._too_early_by(waiter):
            return False
        if turn is None:
            may_be_paced = self.delay or self.pace.backoff or self.pace.unconfirmed_pauses
            return not (waiter.needs_turn or (may_be_paced and self.is_paced()))
        if self.options.backs_off:
            if self.pace.is_paused(self._hosts.clock.now()):
                return False
            if self._needs_probe(waiter) and not turn.is_probe:
                return False
        if turn.lease and self._hosts.store and not self._hosts.store.may_send(turn.lease):
            return False
        return turn.delay >= self.delay

    # While it is on the network

    def sending(self, waiter: Waiter, now: float) -> None:
        """Note that a request leaves. It keeps the turn if the next depends on its response."""
        waiter.sent = self._own_last_sent = self.pace.last_sent = self.pace.delay_from = now
        self.sent += 1
        if proxy := waiter.request.meta.get("proxy"):
            if self._first_proxy is None:
                self._first_proxy = hash(proxy)
            elif self._first_proxy != hash(proxy):
                self.proxies = self.proxies or Proxies(self._first_proxy)
                self.proxies.used(proxy)
        if (turn := waiter.turn) is None:
            return
        turn.is_used = True
        backoff = self.pace.backoff
        if backoff and backoff.survey and not waiter.is_for_a_file:
            backoff.survey.sending(waiter, page_of(waiter))
        if self.delay or turn.is_probe:
            return
        if waiter.is_for_a_file:
            give_back = partial(self.give_back, turn)
            turn.cancel_limit = self._hosts.clock.call_later(_LONGEST_TURN_WITHOUT_DELAY, give_back)
        else:
            self.give_back(turn)

    def response_began(self, waiter: Waiter, retry_after: float | None) -> None:
        """Start the delay at a page's headers, the first proof that its request has arrived.

        Scrapy shows the status only with the body, so a Retry-After pauses the host until then.
        """
        if retry_after and self.options.backs_off:
            until = self._hosts.clock.now() + min(retry_after, self.options.max_crawl_delay)
            pauses = self.pace.unconfirmed_pauses = self.pace.unconfirmed_pauses or {}
            pauses[waiter] = until
        elif waiter.turn and not waiter.turn.is_probe:
            waiter.delay_has_begun = True
            self.give_back(waiter.turn)

    def pause_asked_of(self, waiter: Waiter, now: float) -> float:
        """Return what is left of the Retry-After in the headers that a request has got."""
        return max((self.pace.unconfirmed_pauses or {}).get(waiter, now) - now, 0.0)

    def obey(self, now: float, seconds: float) -> None:
        """Keep a pause that the site has ordered."""
        backoff = self.get_backoff()
        options = self.options
        longest = options.max_crawl_delay
        if backoff.is_past_hope and options.hold and not options.clamp_crawl_delay:
            longest = min(longest, rest(0))  # or each of its requests would cost such a pause
        elif backoff.has_worked and backoff.state is not Health.DEAD:
            longest = options.longest_pause
        backoff.pauses.obey(now, seconds, longest, options.clamp_crawl_delay)

    def ended(self, waiter: Waiter, now: float, is_success: bool = False) -> None:
        """Note that a download is over. A file keeps the turn until its Crawl-delay is known."""
        pace = self.pace
        assert waiter.sent is not None
        if is_success:
            pace.successes += 1
            pace.last_success = waiter.sent, now
        if not waiter.delay_has_begun:
            pace.delay_from = now
        if pace.unconfirmed_pauses and pace.unconfirmed_pauses.pop(waiter, None):
            self._wake()
        if waiter.is_for_a_file:
            return
        if pace.backoff:
            pace.backoff.pauses.ended(waiter.sent)
            if pace.backoff.survey:
                pace.backoff.survey.in_flight.discard(waiter)
            self._wake()
        if waiter.turn:
            self.give_back(waiter.turn)

    def canary_ended(self) -> None:
        if backoff := self.pace.backoff:
            backoff.stop_asking()
            self._wake()

    def cut_pause_short(self) -> None:
        """Test the host now, since we will wait no longer, or since our own network is back."""
        if backoff := self.pace.backoff:
            backoff.pauses.cut_short(self._hosts.clock.now())
            self._wake()

    def give_back(self, turn: Turn) -> None:
        if turn.is_over:
            return
        turn.is_over = True
        self.pace.give_back(self._hosts.clock.now(), self.delay, turn.is_used)
        if next_up := self.pace.next_up:
            next_up._wake()
        if turn.cancel_limit:
            turn.cancel_limit()
            turn.cancel_limit = None  # the timer refers back to the turn
        if turn.lease and self._hosts.store:
            self._hosts.store.give_back_turn(turn.lease, self.delay, turn.is_used)

    # Pauses that workers tell each other of

    def announce_pause(self) -> None:
        store = self._hosts.store
        backoff = self.backoff
        if store and backoff and (left := backoff.pauses.until - self._hosts.clock.now()) > 0:
            # Other workers drop a host whose pause is longer than they wait. They should do so
            # only if we have dropped it too.
            longest = inf if self.is_given_up() else self.options.longest_pause
            store.announce_pause(self.name, min(left, longest))

    def paused_by_another_worker(self, seconds: float) -> None:
        options = self.options
        if options.backs_off:
            now = self._hosts.clock.now()
            pauses = self.get_backoff().pauses
            pauses.obey(now, seconds, options.longest_pause, options.clamp_crawl_delay)
            self._wake()

    async def _wait_for_stored_pauses(self, waiter: Waiter) -> None:
        if self._hosts.store and self.options.backs_off:
            await self._hosts.store.wait_for_pauses(waiter)

    # The line

    def _wake(self) -> None:
        if self._line:
            self._line[0][1].wake()

    def _fate_of(self, waiter: Waiter, is_next: bool) -> Fate:
        backoff = self.backoff
        now = self._hosts.clock.now()
        is_page = not (waiter.is_for_a_file or waiter.is_canary)
        if backoff and backoff.survey and is_page and not backoff.pauses.drops_by_order(now):
            if not is_next:
                return Fate.WAIT
            folder = folder_of(waiter.origin.name, None, waiter.url)
            return backoff.fate(now, page_of(waiter), folder, self.usual_delay)
        if self.is_given_up():
            return Fate.DROP
        return Fate.SEND if is_next else Fate.WAIT

    def _priority_for(self, fate: Fate, waiter: Waiter) -> int | None:
        survey = self.get_backoff().survey
        assert survey
        return survey.priority_for(fate, -waiter.rank[1], self._hosts.clock.utc())

    def _too_early_by(self, waiter: Waiter) -> float:
        return max(waiter.not_before - self._hosts.clock.utc(), 0.0)

    def _needs_probe(self, waiter: Waiter) -> bool:
        """A file cannot be the probe, since a site may serve it and still fail its pages."""
        backoff = self.backoff
        return backoff is not None and backoff.pauses.is_probing and not waiter.is_for_a_file

    def _take_or_time_left(self, waiter: Waiter) -> float:
        """Take the process's turn and return 0, or return how long to wait."""
        now = self._hosts.clock.now()
        # The slot keeps DOWNLOAD_DELAY and AutoThrottle's delay by itself. We wait for them here
        # too, because a request that stands in its slot has the turn and counts as a download.
        due = max(self._ask_store_at, self._own_last_sent + self._hosts.slot_delay(self.name))
        if self.options.backs_off:
            due = max(due, self.pace.backoff_ends(now, waiter.is_canary))
        if due > now:
            self._let_other_crawlers_ask()
            return due - now
        return self.pace.take(self, now, self.delay)

    def _let_other_crawlers_ask(self) -> None:
        self.pace.leave_line(self)
        if next_up := self.pace.next_up:
            next_up._wake()

    async def _confirm_turn(self, waiter: Waiter, before_waiting: Callable[[float], None]) -> bool:
        """Ask the store for the turn that we have within the process, or else give it back."""
        turn = waiter.turn = Turn(self, self.delay, self._needs_probe(waiter))
        store = self._hosts.store
        if store is None or not (self.delay or turn.is_probe or waiter.is_for_a_file):
            return True
        longest_pause = self.options.longest_stored_pause
        lease = turn.lease = store.take_turn(self.name, self.delay, longest_pause, waiter.wake)
        while lease.pending:
            before_waiting(0)
            await waiter.sleep()
        if lease.retry_in:
            self._ask_store_at = self._hosts.clock.now() + lease.retry_in
            waiter.give_back_turn()
        return not lease.retry_in


class HostListener(Protocol):
    def delay_changed(self, host: Host) -> None: ...
    def heard_of_pause(self, host: Host, seconds: float) -> None: ...


class SlotDelays(Protocol):
    """The delays of the downloader's slots, each under its host's name."""

    def delay(self, key: str) -> float: ...
    def show_delay(self, key: str, delay: float) -> None: ...


class Paces:
    """Each host's pace in one process. It outlives a crawler, so the next keeps the delay too."""

    def __init__(self) -> None:
        self.by_host: dict[str, Pace[Host]] = {}
        self.next_sweep = -inf


class Hosts:
    """One crawler's hosts. An idle one is freed once nothing that it asked for can still apply."""

    def __init__(
        self,
        paces: Paces,
        options: OptionsByHost,
        clock: Clock,
        store: StoreClient | None,
        slots: SlotDelays,
        places: Places,
        domain_of: Callable[[str], str],
        listener: HostListener,
    ) -> None:
        """`places` are those of the pages that are downloading."""
        self._paces = paces
        self.options = options
        self.clock = clock
        self.store = store
        self.slots = slots
        self.slot_delay = slots.delay
        self._places = places
        self._domain_of = domain_of
        self._luck: WeakValueDictionary[str, Luck] = WeakValueDictionary()  # by domain
        self.listener = listener
        self.by_name: dict[str, Host] = {}
        self._next_sweep = paces.next_sweep  # so that even short-lived crawlers come to sweep
        if store:
            store.follow(self)

    def get(self, name: str) -> Host:
        if (now := self.clock.now()) > self._next_sweep:
            self._sweep(now)
        host = self.by_name.get(name)
        if host is None:
            paces = self._paces.by_host
            pace = paces.get(name) or paces.setdefault(name, Pace())
            pace.crawlers += 1
            host = self.by_name[name] = Host(self, name, self.options.of(name), pace)
        return host

    def luck_of(self, name: str) -> Luck:
        """Return the record that a host shares with its domain's, which may have one limiter."""
        return self._luck.setdefault(self._domain_of(name), Luck())

    def paused_elsewhere(self, name: str, seconds: float) -> None:
        host = self.get(name)
        host.paused_by_another_worker(seconds)
        self.listener.heard_of_pause(host, seconds)

    def is_downloading(self) -> bool:
        return bool(self._places.occupants)

    def announce_pauses(self) -> None:
        for host in self.by_name.values():
            host.announce_pause()

    def close(self) -> None:
        for name in self.by_name:
            self._paces.by_host[name].crawlers -= 1
        self.by_name.clear()

    def _sweep(self, now: float) -> None:
        self._next_sweep = self._paces.next_sweep = now + SWEEP_EVERY
        for name, pace in list(self._paces.by_host.items()):
            if not pace.is_forgettable(now, self.options.longest_delay):
                continue
            if (host := self.by_name.get(name)) and not host.users:
                del self.by_name[name]
                pace.crawlers -= 1
            if not pace.crawlers:
                del self._paces.by_host[name]
