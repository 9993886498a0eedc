"""Telling back-off how each page's download went, and waiting until a failure's cause is known.

_backoff/blame.py has the rules. A failed page waits here, before any middleware has seen it fail.
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from math import inf

from scrapy.http import Response

from .._backoff.blame import Backoff, Blame, Failure, Health, Stake
from .._backoff.canaries import GoodPage, nearest
from .._backoff.patience import MANY_HOSTS
from .._core import answers
from .._core.copies import DAY
from .._core.errors import Closing
from .._core.headers import (
    is_challenge,
    is_from_a_cache,
    may_be_from_a_proxy,
    ordered_pause_in,
    retry_after_in,
)
from .._fetch.downloads import is_timeout
from .._pacing.hosts import Host, Hosts, page_of
from .._pacing.waits import Waiting, Waits
from .._stacks.proxies import TELLING_HEADERS, proxy_error_in
from .._stacks.relays import is_indirect
from .canaries import Canaries, good_pages_of
from .events import Listener
from .retries import TALLY, Retries, take_tally
from .trips import Trip

_LOOK_AGAIN = 1.0
_WAIT_FOR_OTHERS = 5.0  # for how long the host's other requests may stand in for a canary
_MANY_DOUBTS = 4  # one canary settles the failures of all the pages that wait


@dataclass(slots=True)
class _Doubts:
    """One host's failed pages that wait to learn whose fault that was."""

    trips: dict[Trip, None] = field(default_factory=dict)  # in the order in which they failed
    last_succeeded: float = -inf  # when the latest request left that has succeeded meanwhile


class Failures:
    """Owns the failures of one crawler's pages, from their landing until they are retried."""

    def __init__(
        self,
        hosts: Hosts,
        waits: Waits,
        canaries: Canaries,
        retries: Retries,
        backlog: Callable[[str], int],
        events: Listener,
    ) -> None:
        """`backlog` counts a host's requests in our queue."""
        self._clock = hosts.clock
        self._hosts: Sized = hosts.by_name
        self._waits = waits
        self._canaries = canaries
        self._retries = retries
        self._backlog = backlog
        self._events = events
        self._unsettled: dict[Trip, Failure] = {}
        self.doubts: dict[Host, _Doubts] = {}
        self.last_landing = -inf
        self._is_closing = False

    def close(self) -> None:
        self._is_closing = True
        self._canaries.close()

    # How a download went

    def landed(self, trip: Trip, now: float, result: Response | BaseException) -> bool:
        """Take in a response or an error. Return whether it is a failure to `settle`."""
        self.last_landing = now
        host = trip.host
        if TALLY in trip.request.meta and (tally := take_tally(trip)):
            host.get_backoff().catch_up(now, page_of(trip), tally)
        if not isinstance(result, Response):
            self._got_no_response(trip, now, result)
        elif result.status >= 300 or TELLING_HEADERS.intersection(map(bytes.lower, result.headers)):
            self._got_unusual_response(trip, now, result)
        else:
            self._responded(trip, now, result, is_proof=True)
        is_unsettled = trip in self._unsettled
        if self.doubts and (doubts := self.doubts.get(host)):
            if not is_unsettled:
                doubts.last_succeeded = max(doubts.last_succeeded, trip.sent or -inf)
            for waiter in doubts.trips:
                waiter.wake()
        return is_unsettled

    def wait_before_redirect(self, trip: Trip, response: Response) -> float:
        """Return the seconds for which a redirect's Retry-After asks us to wait."""
        options = trip.host.options
        if not (options.backs_off and response.headers.getlist("Location")):
            return 0.0
        return min(
            retry_after_in(response.headers, self._clock.utc()) or 0.0, options.max_crawl_delay
        )

    def _responded(self, trip: Trip, now: float, response: Response, is_proof: bool) -> None:
        """Take in a response that is no failure. One from a cache is no proof of its host."""
        host = trip.host
        if self._waits.wants_responses:
            self._waits.response(trip.sent or now, trip.is_canary)
        if not host.options.backs_off:
            host.ended(trip, now)
            return
        folder = None
        if trip.is_canary:
            folder = self._canaries.landed(trip, is_proof, has_failed=False)
        elif is_proof and response.status < 300:
            self._canaries.note_good_page(trip, response)
        if host.proxies:
            host.proxies.note(trip.request.meta.get("proxy"), is_blocked=False)
        if backoff := host.pace.backoff:
            assert trip.sent is not None
            wait = backoff.wait
            if is_proof:
                folder = folder or self._canaries.folder_of(trip)
                backoff.succeeded(now, trip.sent, page_of(trip), folder, self._waits.patience)
                if section := backoff.section_to_check:
                    self._ask_alone(host, now, nearest(good_pages_of(host), section))
                elif backoff.throttle.wants_canary and not trip.is_canary:
                    self._ask_alone(host, now, nearest(good_pages_of(host), folder))
            elif not trip.is_canary:
                backoff.served_by_cache(now, page_of(trip))
            if wait and not backoff.wait:
                self._waits.end(wait)
        host.ended(trip, now, is_success=is_proof)

    def _got_unusual_response(self, trip: Trip, now: float, response: Response) -> None:
        host = trip.host
        status = response.status
        headers = response.headers
        if proxy_error_in(status, headers, is_indirect(trip.request, trip.url)):
            host.ended(trip, now)
            return
        self._waits.response(trip.sent or now, trip.is_canary)
        if is_challenge(headers):
            self._events.challenged(trip)
        if not host.options.backs_off:
            host.ended(trip, now)
            return
        asked, said = ordered_pause_in(status, headers, self._clock.utc())
        is_failure = status in host.options.backoff_codes
        if is_failure and not self._retries.is_handled(trip, status):
            self._failed(trip, now, self._failure(trip, status, asked, said))
        elif is_failure or (asked and answers.heeds_retry_after(status)):
            self._obey_only(trip, now, self._failure(trip, status, asked, said))
        else:
            self._responded(trip, now, response, is_proof=not is_from_a_cache(headers))

    def _got_no_response(self, trip: Trip, now: float, error: BaseException) -> None:
        host = trip.host
        if not (host.options.backs_off and self._retries.is_network_error(error)):
            host.ended(trip, now)
            return
        wait = host.backoff.wait if host.backoff else None
        since = wait.since if wait else now
        self._waits.no_response(host.name, since)
        if trip.is_canary:
            self._waits.canary_failed()
        # The body that followed a Retry-After may have been cut off.
        asked = host.pause_asked_of(trip, now)
        failure = self._failure(trip, None, asked, "Retry-After")._replace(
            is_timeout=is_timeout(error)
        )
        if not self._waits.is_away and self._has_failed_every_proxy(trip):
            self._failed(trip, now, failure)
            return
        # The fault is not the host's, or may be that of one proxy among several.
        if trip.is_canary:
            self._canaries.landed(trip, is_proof=False, has_failed=True)
        else:
            self._unsettled[trip] = failure
        host.ended(trip, now)

    def _failure(self, trip: Trip, status: int | None, asked: float, said: str) -> Failure:
        assert trip.sent is not None
        folder = self._canaries.folder_of(trip)
        return Failure(page_of(trip), folder, trip.sent, status, asked=asked, said=said)

    def _obey_only(self, trip: Trip, now: float, failure: Failure) -> None:
        """Take in a status that is the spider's, or no failure. Only its Retry-After counts."""
        host = trip.host
        if trip.is_canary:
            self._canaries.landed(trip, is_proof=True, has_failed=False)
        else:
            self._events.failed(trip, failure)
        if failure.asked and self._is_for_every_proxy(trip):
            before = host.get_backoff().pauses.state()
            host.obey(now, min(failure.asked, host.options.max_crawl_delay))
            self._note_pause(trip, now, before, failure)
        host.ended(trip, now)

    def _failed(self, trip: Trip, now: float, failure: Failure) -> None:
        host = trip.host
        backoff = host.get_backoff()
        before = backoff.pauses.state()
        is_canary = trip.is_canary
        is_news = bool(failure.asked and host.proxies and not self._is_known_blocked(trip))
        if failure.asked and not self._is_for_every_proxy(trip):
            failure = failure._replace(asked=0.0, is_for_one_proxy=True)
        if is_canary:
            folder = self._canaries.landed(trip, is_proof=False, has_failed=True)
            failure = failure._replace(folder=folder)
            if backoff.canary_failed(now, failure, host.usual_delay, self._stake(host)):
                self._test_host(host, backoff, now, failure)
            elif not backoff.is_down:
                self._ask_alone(host, now, backoff.witness(good_pages_of(host), folder))
        else:
            self._unsettled[trip] = failure
            self._events.failed(trip, failure)
            needs_test = backoff.page_failed(now, failure, host.usual_delay, self._stake(host))
            if needs_test or (is_news and failure.is_for_one_proxy):
                self._test_host(host, backoff, now, failure)
        if failure.asked:
            host.obey(now, min(failure.asked, DAY))
        self._note_pause(trip, now, before, failure)
        host.ended(trip, now)

    def _is_known_blocked(self, trip: Trip) -> bool:
        proxies = trip.host.proxies
        return proxies is not None and proxies.is_blocked(trip.request.meta.get("proxy"))

    def _has_failed_every_proxy(self, trip: Trip) -> bool:
        """Note that a request's proxy has failed, and return whether no other works either."""
        proxies = trip.host.proxies
        if proxies is None:
            return True
        proxies.note(trip.request.meta.get("proxy"), is_blocked=True)
        return proxies.are_all_blocked

    def _is_for_every_proxy(self, trip: Trip) -> bool:
        """Whether an order to pause is for the whole crawl, and not for one of its addresses."""
        is_second_proxy = trip.is_canary and not self._is_known_blocked(trip)
        return self._has_failed_every_proxy(trip) or is_second_proxy

    def _test_host(self, host: Host, backoff: Backoff, now: float, failure: Failure) -> None:
        canary = backoff.choose_canary(good_pages_of(host), failure.folder)
        self._ask_alone(host, now, canary)
        if not (canary or failure.is_often_for_good or failure.is_for_one_proxy):
            backoff.go_down_on_a_guess(now, failure, self._stake(host))

    def _ask_alone(self, host: Host, now: float, canary: GoodPage | None) -> None:
        if canary and not self._is_closing:
            host.get_backoff().ask_alone(now)
            self._canaries.ask(host, canary)

    def _stake(self, host: Host) -> Stake:
        backoff = host.backoff
        is_down = backoff is not None and backoff.state is Health.DOWN
        backlog = host.users + self._backlog(host.name) if is_down else 1
        return Stake(self._waits.patience, host.options.hold, backlog)

    def _note_pause(
        self, trip: Trip, now: float, before: tuple[float, float], failure: Failure
    ) -> None:
        host = trip.host
        backoff = host.get_backoff()
        setback = backoff.pauses.setback_since(before, now)
        if wait := backoff.wait:
            # Once the host is given up, its requests no longer wait for this outage.
            waiting = Waiting(lambda: host.users * (backoff.wait is wait), host.cut_pause_short)
            self._waits.begin(wait, waiting)
        # Other workers hear only what the site itself has said, and not of our first short pauses.
        if (
            failure.status
            and backoff.pauses.until > before[0]
            and (failure.asked or setback.pause >= 1)
            and not may_be_from_a_proxy(
                failure.status, bool(failure.asked), is_indirect(trip.request, trip.url)
            )
        ):
            host.announce_pause()
        if setback.pause or setback.dropping:
            self._events.paused(trip, failure, setback)

    # Whose fault it was

    def trip_ended(self, trip: Trip) -> None:
        """Wake the pages that waited to see whether this request would settle their doubt."""
        self._unsettled.pop(trip, None)
        if doubts := self.doubts.get(trip.host):
            for waiter in doubts.trips:
                waiter.wake()

    async def settle(self, trip: Trip, before_waiting: Callable[[], None]) -> None:
        """Wait until we know whose fault a failure is, and arrange the page's retry to fit."""
        failure = self._unsettled.pop(trip)
        backoff = trip.host.get_backoff()
        tries, left = self._retries.tries_for(trip, failure.status)
        blame = Blame.PAGE
        if self._retries.may_repeat(trip):
            try:
                blame = await self._wait_for_blame(trip, failure, tries, left, before_waiting)
            except Closing:  # the doubt is left to the job's next run
                blame = Blame.HOST
        if blame is Blame.PAGE and not left:
            backoff.forget(failure.page)
        # While the host may be down, a retry queues last. If it kept its priority, a few broken
        # pages could be all that we ever test the host with.
        goes_last = backoff.state is Health.DOWN
        goes_first = backoff.is_retried_at_once(failure) and not goes_last
        is_free = blame is Blame.HOST
        tally = backoff.tally(failure.page)
        self._retries.arrange(trip, failure.status, is_free, goes_first, goes_last, tally)
        self._events.blamed(trip, blame, is_retried=blame is Blame.HOST or left > 0)

    async def _wait_for_blame(
        self,
        trip: Trip,
        failure: Failure,
        tries: int,
        left: int,
        before_waiting: Callable[[], None],
    ) -> Blame:
        host = trip.host
        failed_at = self._clock.now()
        doubts = self.doubts.setdefault(host, _Doubts())
        doubts.trips[trip] = None
        try:
            while (blame := self._blame(trip, failure, tries, left, failed_at)) is Blame.UNKNOWN:
                before_waiting()
                await trip.sleep(_LOOK_AGAIN)
            return blame
        finally:
            del doubts.trips[trip]
            if not doubts.trips:
                del self.doubts[host]

    def _blame(
        self, trip: Trip, failure: Failure, tries: int, left: int, failed_at: float
    ) -> Blame:
        """Say whose fault a failure is, or else set about finding that out."""
        host = trip.host
        backoff = host.get_backoff()
        if not host.options.hold:
            return Blame.PAGE
        if failure.status is None and self._waits.is_away:
            return Blame.HOST
        canary = nearest(good_pages_of(host), failure.folder)
        now = self._clock.now()
        blame = backoff.blame(failure, tries, left, canary.sent if canary else None)
        if blame is Blame.PAGE and failure.status is None and not left:
            # If our network has just gone, a page can use up its tries before other hosts fail.
            is_early = now < failed_at + _LOOK_AGAIN and len(self._hosts) >= MANY_HOSTS
            is_open = is_early or self._waits.patience.may_have_failed(failure.sent, now)
            return Blame.UNKNOWN if is_open else blame
        if blame is not Blame.UNKNOWN:
            return blame
        # The host's other requests may settle the doubt, and then it needs no canary.
        doubts = self.doubts[host]
        has_others = host.users > len(doubts.trips)
        is_early = now < failed_at + _WAIT_FOR_OTHERS + 2 * _MANY_DOUBTS * host.usual_delay
        # Behind a limiter, each canary takes the place of a page.
        many = _MANY_DOUBTS * (2 if backoff.throttle.is_limited else 1)
        is_due = doubts.last_succeeded >= failed_at or len(doubts.trips) >= many
        if has_others and is_early and not (canary and is_due):
            return Blame.UNKNOWN
        if canary:
            self._canaries.ask(host, canary)
            return Blame.UNKNOWN
        before = backoff.pauses.state()
        backoff.go_down_on_a_guess(now, failure, self._stake(host))
        self._note_pause(trip, now, before, failure)
        for waiter in doubts.trips:
            waiter.wake()
        return backoff.blame(failure, tries, left, None)
