"""How long a fetch goes on trying a file that is unreachable, and how long each attempt may take.

_backoff/patience.py has the rules that pages and files share. This module adds what is particular
to a first contact with a site: a name that does not resolve, a closed port, and a slow server.
"""

from dataclasses import replace
from math import inf
from zlib import crc32

from cachetools import LRUCache

from .._backoff.patience import FORGET_AFTER, LEAST_FOR_AN_ERROR, LONGEST_REST, Wait, rest, step
from .._clock import Clock
from .._core.answers import Answer
from .._core.copies import DAY, Copy, File, Outage
from .._core.options import MOST_HOLDS
from .._pacing.waits import Waiting, Waits
from .records import Fetch
from .resolver import Resolver

_FIRST_STEP = 1.0
_MOST_SPREAD = 0.25
_TRIES = 3  # as stock Scrapy makes, which even a crawl that will not wait gives a file
# The time for those tries, which is all that we wait after a failure that is unlikely to pass.
_QUICK_HOLD = _TRIES * _FIRST_STEP * (1 - _MOST_SPREAD)
_OPTIONAL_TIMEOUTS = 3  # after a first time-out, these fill the rest of the default hold
_UNKNOWN_NAME_HOLD = 10.0
# One closed port may be a server that is restarting. Many mean that the crawl was given a list of
# dead hosts, so requests wait less long for each.
_MANY = 20
_DEAD_LIST_HOLD = 15.0
_ROUNDING = 0.25  # times that are shared with other processes come back slightly moved


class Holds:
    """Decides what follows a failed attempt, for all of one crawler's kinds of file."""

    def __init__(
        self,
        clock: Clock,
        waits: Waits,
        resolver: Resolver,
        download_timeout: float,
        is_attended: bool,
    ) -> None:
        """`is_attended` says that a person waits for the result, as in `scrapy fetch`."""
        self._clock = clock
        self._waits = waits
        self._download_timeout = download_timeout
        self.is_attended = is_attended
        self._closed_ports: LRUCache[str, bool] = LRUCache(50 * _MANY)  # by origin
        self._slow_hosts: LRUCache[str, bool] = LRUCache(50 * _MANY)  # they needed a long attempt
        self._resolver = resolver

    def timeout_for(self, fetch: Fetch, copy: Copy[File], is_optional: bool) -> float:
        """A site that timed out may just be slow, so it gets one attempt as long as a page's.

        Pages go on without an optional file. If the site has served its other files in time, the
        long attempt for that one is shorter, so that a path which hangs costs about one hold.
        """
        timeout = fetch.options.timeout
        if not (copy.outage and copy.outage.timeouts == 1) or fetch.options.has_own_timeout:
            return timeout
        meta = fetch.cause.request.meta
        longest = float(meta.get("download_timeout") or self._download_timeout)
        if is_optional and fetch.origin.host not in self._slow_hosts:
            longest = min(longest, _OPTIONAL_TIMEOUTS * timeout)
        return max(timeout, longest)

    async def before_attempt(self, fetch: Fetch, copy: Copy[File]) -> None:
        if self._waits.is_away and fetch.hold:
            await self._waits.hold_while_away(fetch, is_first_try=copy.outage is None)

    def note(self, fetch: Fetch, answer: Answer, copy: Copy[File], began: float) -> None:
        """Learn from an attempt what it says of our own network."""
        if answer.is_port_closed:
            self._closed_ports[fetch.address.name] = True
        elif self._closed_ports:
            self._closed_ports.pop(fetch.address.name, None)
        if copy.outage and copy.outage.timeouts == 1 and answer.status:
            self._slow_hosts[fetch.origin.host] = True
        if copy.file is None and not answer.may_be_our_side:
            if answer.is_unknown_name:
                self._resolver.failed(self._clock.now() - began, is_new_name=copy.outage is None)
            elif answer.status and (copy.outage is None or copy.outage.is_unknown_name):
                self._resolver.resolved(fetch.origin.hostname)
        if answer.is_silent and fetch.options.enforces:
            since = copy.outage.since if copy.outage else self._clock.now()
            self._waits.no_response(fetch.origin.host, since)
        elif answer.status and not answer.may_be_our_side and self._waits.wants_responses:
            self._waits.response(began)

    def after_failure(
        self, fetch: Fetch, copy: Copy[File], answer: Answer, began: float
    ) -> Copy[File]:
        """Keep the last good file, and choose whether and when to try again."""
        assert answer.problem
        now = self._clock.now()
        before = copy.outage
        is_recent = began - copy.until < FORGET_AFTER and not self.is_attended
        if not (copy.file is not None or fetch.wait or is_recent):
            before = None
        outage = Outage.after(before, answer, now)
        # Hosts behind one limiter would otherwise try at the same moments, and all fail together.
        spread = crc32(f"{fetch.address.name} {outage.attempts}".encode()) / 2**32
        until = now + step(_FIRST_STEP, outage.attempts) * (1 - _MOST_SPREAD * spread)
        asked_until = now + min(answer.retry_after or 0, DAY)
        if copy.file is None:
            ends = self._hold_ends(fetch, answer, outage.since)
            is_waiting = fetch.is_outage and now < ends  # any other failure gets only its tries
            is_over = not is_waiting and self._has_had_its_tries(fetch, outage, now)
            is_given_up = is_over or asked_until > max(ends, now) + _ROUNDING
            outage = outage._replace(hold_ends=ends, is_given_up=is_given_up)
            # The last attempt comes at the very end of the hold, so that all of the hold counts.
            until = now + self._rest(fetch, now - ends) if is_over else min(until, max(ends, now))
        outage = outage._replace(asked_until=asked_until)
        return replace(copy, until=max(until, asked_until), outage=outage, has_new_login=False)

    def told_by_store(self, fetch: Fetch, answer: Answer, outage: Outage, due: float) -> Outage:
        """Return another worker's outage as we see it. Its next attempt is `due` at that time."""
        ends = self._hold_ends(fetch, answer, outage.since)
        is_given_up = due > max(ends, self._clock.now()) + _ROUNDING
        return outage._replace(hold_ends=ends, is_given_up=is_given_up, asked_until=due)

    async def until_next_attempt(self, fetch: Fetch, copy: Copy[File]) -> None:
        """Sleep, but not past the moment at which the crawl will wait no longer."""
        assert fetch.wait

        def cut_short() -> None:
            copy.make_due(self._clock.now())
            fetch.wake()

        self._waits.begin(fetch.wait, Waiting(fetch.waiters.__len__, cut_short))
        while (left := copy.until - self._clock.now()) > 0:
            await fetch.sleep(left)

    def ended(self, fetch: Fetch, has_file: bool) -> None:
        if fetch.wait:
            self._waits.end(fetch.wait)
            if has_file:
                self._waits.patience.ended_in_pages(fetch.wait)

    def _hold_ends(self, fetch: Fetch, answer: Answer, since: float) -> float:
        patience = self._waits.patience
        wait = fetch.wait = fetch.wait or Wait(
            since, fetch.hold, 0.0, stalled_before=patience.stalled
        )
        wait.since = since
        # The limiter that rejects this request may be serving pages on the domain's other hosts.
        may_be_limited = answer.status in (429, 503) and fetch.cause.host.has_limited_domain()
        may_be_our_dns = answer.is_unknown_name and self._resolver.may_be_away
        holds = MOST_HOLDS if may_be_limited or may_be_our_dns else 1
        wait.seconds = min(fetch.hold * holds, self._longest_for(fetch, answer))
        wait.is_silent = answer.is_silent
        wait.least = 0.0 if answer.status is None else LEAST_FOR_AN_ERROR
        return patience.ends(wait, self._clock.now())

    def _longest_for(self, fetch: Fetch, answer: Answer) -> float:
        if answer.is_permanent or not fetch.is_outage:
            return _QUICK_HOLD
        if answer.is_unknown_name and not self._resolver.may_be_away:
            return _UNKNOWN_NAME_HOLD
        if answer.is_port_closed and len(self._closed_ports) > _MANY:
            return inf if answer.may_be_our_side else _DEAD_LIST_HOLD
        return inf

    def _has_had_its_tries(self, fetch: Fetch, outage: Outage, now: float) -> bool:
        assert fetch.wait
        if not fetch.hold:
            options = fetch.options
            is_worth_trying = self.is_attended and options.enforces and options.needs_rules
            return outage.attempts >= _TRIES or not is_worth_trying
        if outage.timeouts in (1, 2) and not fetch.options.has_own_timeout:
            return False  # the long attempt is to come, or has outlasted what may have been a blip
        if outage.is_unknown_name:
            # A look-up that fails slowly leaves time for few attempts. If nothing shows that our
            # resolver works, we try as often as stock Scrapy does for robots.txt and a page.
            return outage.attempts >= _TRIES * (2 - self._waits.patience.has_had_a_response)
        return outage.attempts >= _TRIES or now >= outage.since + fetch.wait.seconds

    def _rest(self, fetch: Fetch, overdue: float) -> float:
        """Requests wait for each attempt, which is worth it only if they are dropped otherwise."""
        if fetch.options.allows_unreachable or not fetch.options.enforces:
            return LONGEST_REST
        return 0.0 if self.is_attended else rest(overdue)
