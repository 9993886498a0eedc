"""The checks that follow the rules' verdict, before a request is sent: hours and purposes."""

import hashlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from .._admission.trips import RobotsCopy, Trip
from .._clock import Clock
from .._core.answers import Answer
from .._core.copies import DAY, FIRST_DENIAL_LASTS, Copy, FileUrl
from .._core.decision import Decision, decide
from .._core.errors import GivenUp
from .._core.options import PREFIX
from .._core.text import printable
from .._crawl.parts import Parts
from .._fetch.files import LARGEST_ON_THE_LOOP, Files
from .._fetch.records import Fetch, FetchListener
from .._optouts.hours import TooSlow, VisitingHours
from .._optouts.opt_outs import PURPOSE, OptOut, first_opt_out, is_robots_txt
from .._optouts.tdmrep import PATH, SIZE_LIMIT, TdmRep, can_reserve, is_stand_in
from .._reporting.reasons import cause_of
from .._reporting.words import Once, about, max_delay_for
from .._rfc.internal import group_of, has_prepared_purposes, prepare_purposes, text_of
from .._rfc.origins import origin_of
from .._rfc.robots import Policy, RobotsTxt
from .._scrapy.sitemaps import is_for_sitemap

# One thread, so that the requests which meet a new file together do not each read it.
_THREAD = ThreadPoolExecutor(1, "robotstxt-usage")
_NO_RESERVATIONS = TdmRep([])


async def _read_from(clock: Clock, policy: Policy, read: Callable[[], None]) -> None:
    """Call `read`, which searches a policy's file, in a thread if the file is large."""
    if len(text_of(policy)) > LARGEST_ON_THE_LOOP:
        await clock.in_thread(read, _THREAD)
    else:
        read()


class HoursCheck:
    """Turns visiting hours into a time to leave, a delay, and a time to judge a request again."""

    def __init__(self, parts: Parts) -> None:
        self._clock = parts.clock
        self._say = parts.log.say
        self._first = Once().is_first
        self._hours: WeakKeyDictionary[RobotsTxt, dict[str | None, VisitingHours]]  # by group
        self._hours = WeakKeyDictionary()

    async def __call__(self, trip: Trip, decision: Decision, copy: RobotsCopy) -> Decision:
        options, policy = trip.host.options, decision.policy
        trip.not_before = trip.not_after = 0.0
        # An offline replay from HTTPCACHE visits nobody, so the time of day must not matter to it.
        if copy.replayed or not (options.obey_visit_time and copy.file and policy):
            return decision
        if not decision.passes:
            return decision
        hours = await self._hours_in(copy.file, policy)
        now, most, delay = self._clock.utc(), options.max_crawl_delay, 0.0
        if hours:
            too_slow = hours.too_slow(now, most, options.obey_crawl_delay)
            if too_slow and not options.clamp_crawl_delay:
                self._say_dropped(trip, too_slow)
                return decision.as_forbidden(options, "crawl_delay", too_slow)
            wait, rate = hours.next_visit(now)
            if wait > most:  # CLAMP_CRAWL_DELAY is on, so a closed site gets the longest delay
                delay, opens, ends = most, 0.0, now + wait - most
            else:
                delay, opens, ends = options.delay_for(rate), now + wait, hours.next_change(now)
            if options.enforces:
                trip.not_before, trip.not_after = opens if wait else 0.0, ends
            if trip.not_before:
                trip.sent_before_copy = None  # after so long a wait, an expired copy will not do
                self._say_waiting(trip)
        # This delay has a key of its own, beside the origin's Crawl-delay. A host lowers a delay
        # only for a new version, so the delay itself serves as the version.
        trip.host.learn_delay(f"{trip.origin.name} {group_of(policy)}", delay, delay)
        return decision

    async def _hours_in(self, robots: RobotsTxt, policy: Policy) -> VisitingHours:
        by_group, group = self._hours.setdefault(robots, {}), group_of(policy)

        def read() -> None:
            if group not in by_group:
                by_group[group] = VisitingHours.of(policy)

        if group not in by_group:
            await _read_from(self._clock, policy, read)
        return by_group[group]

    def _say_waiting(self, trip: Trip) -> None:
        if self._first(trip.host.name, opens := round(trip.not_before)):
            message = "%s asks for no visits until %s UTC. Its requests wait (%sOBEY_VISIT_TIME)."
            clock_time = time.strftime("%H:%M", time.gmtime(opens))
            self._say(logging.INFO, message, trip.host.name, clock_time, PREFIX)

    def _say_dropped(self, trip: Trip, asked: TooSlow) -> None:
        if trip.host.options.enforces and self._first(host := trip.host.name):
            self._say(
                logging.WARNING,
                "%s asks for a wait of %s with %s, more than %sMAX_CRAWL_DELAY (%g). Dropping its"
                " requests until the wait is shorter. To wait instead: %s",
                *(host, about(asked.seconds), cause_of("", asked.rule, asked.line)),
                *(PREFIX, asked.limit),
                max_delay_for(host, max(asked.seconds, DAY)),
            )


class PurposeCheck:
    """Asks robots.txt, and then tdmrep.json, about each purpose of a request's host."""

    def __init__(self, parts: Parts) -> None:
        self._clock = parts.clock
        self._cache = parts.robots.cache
        self._tdmrep = TdmRepFiles(parts, _TdmRepReport(parts))

    async def __call__(self, trip: Trip, decision: Decision, copy: RobotsCopy) -> Decision:
        options = trip.host.options
        trip.has_checked_purposes, trip.tdmrep = False, None
        if not (options.purpose and decision.passes) or is_robots_txt(trip.url):
            return decision
        if is_for_sitemap(trip.request):  # a sitemap is no content, and lists allowed pages too
            return decision
        opt_out = await self._opt_out(trip, decision, copy)
        return decision.as_forbidden(options, PURPOSE, opt_out) if opt_out else decision

    async def _opt_out(self, trip: Trip, decision: Decision, copy: RobotsCopy) -> OptOut | None:
        purposes, trip.has_checked_purposes = trip.host.options.purpose, True
        if policy := decision.policy:
            if not has_prepared_purposes(policy, purposes):
                await _read_from(self._clock, policy, partial(prepare_purposes, policy, purposes))
                self._cache.recount(trip.origin, copy)
            if opt_out := decision.opt_out(purposes):
                return opt_out
        if file := await self._tdmrep.file_for(trip, copy):
            return first_opt_out(purposes, partial(file.statement, url=trip.url))
        return None

    async def tdmrep_for_lookup(
        self, hours: HoursCheck | None, trip: Trip, robots: RobotsCopy, may_fetch: bool
    ) -> TdmRep | None:
        """Return the tdmrep.json that a request would be judged by, and fetch it as one would."""
        if copy := self._tdmrep.cache.current(
            FileUrl(trip.origin.name + PATH), trip.agent, not robots.replayed
        ):
            return copy.file
        if hours and may_fetch:
            decision = _decide_on_file(trip, robots, trip.origin.name + PATH)
            may_fetch = (await hours(trip, decision, robots)).passes
        return await self._tdmrep.file_for(trip, robots) if may_fetch else None


class TdmRepFiles(Files[TdmRep]):
    """The copies of tdmrep.json. Unlike robots.txt, this file and its redirects need a verdict."""

    # Requests wait only for three attempts, since most sites have no such file, and some answer
    # every path that they do not know with an error.
    longest_hold = 3.0

    def __init__(self, parts: Parts, listener: FetchListener) -> None:
        config = parts.config
        super().__init__(parts.hosts, parts.attempts, listener, config.cache_size, config.cache_ttl)
        self._admission = parts.admission
        self._robots = parts.robots
        parts.files.append(self)

    async def file_for(self, trip: Trip, robots: RobotsCopy) -> TdmRep | None:
        """Return the origin's file, unless it is unreachable, of no use, or not ours to fetch."""
        if not can_reserve(trip.host.options.purpose):
            return None
        live = not robots.replayed
        copy = self.cache.current(FileUrl(trip.origin.name + PATH), trip.agent, live)
        if copy is None and _decide_on_file(trip, robots, trip.origin.name + PATH).passes:
            copy = await self._admission.wait_for(
                self, trip, live, FileUrl(trip.origin.name + PATH)
            )
        trip.tdmrep = (copy.file, copy.provenance) if copy else None
        return copy.file if copy else None

    def _parse(self, body: bytes | None) -> tuple[TdmRep, str | None]:
        file = TdmRep.parse(body) if body else _NO_RESERVATIONS
        return file, None if body is None else hashlib.sha256(body).hexdigest()

    def _size_of(self, file: TdmRep) -> int:
        return file.size()

    async def _ask(self, fetch: Fetch, timeout: float) -> Answer:
        url = fetch.origin.name + PATH
        answer = await self._attempts.make(fetch, url, timeout, self._may_follow)
        if answer.is_challenge:  # the site may well have a file, which the user should know
            problem = f"HTTP {answer.status}, a bot challenge"
            return replace(answer, body=None, problem=problem, retry_after=FIRST_DENIAL_LASTS)
        # We keep just enough to show that a file is too large, and keep it for the whole TTL.
        return replace(answer, body=answer.body and answer.body[: SIZE_LIMIT + 1], max_age=None)

    async def _may_follow(self, fetch: Fetch, url: str) -> bool:
        origin = origin_of(url)
        assert origin
        with self._admission.lookup(fetch.cause.request, origin) as trip:
            if trip.host.options.exempt:
                return True
            fetch.waits_in, trip.stopped = trip, fetch.stopped  # so that a stop ends this wait
            try:
                copy = self._robots.cache.current(origin, trip.agent, live=True)
                copy = copy or await self._robots.wait_for(trip, live=True)
            except GivenUp:
                return False
            finally:
                fetch.waits_in = None
            await self._robots.prepare(origin, copy, trip.tokens)
            return _decide_on_file(trip, copy, url).passes


def _decide_on_file(trip: Trip, robots: RobotsCopy, url: str) -> Decision:
    """Judge a request for tdmrep.json. ALSO_OBEY is left out, since it could hide an opt-out."""
    options = trip.host.options
    ours = replace(options, also_obey=()) if options.also_obey else options
    return decide(ours, robots.file, trip.tokens, url)


class _TdmRepReport(FetchListener):
    """The stats and log lines for tdmrep.json, which those for robots.txt must not count."""

    def __init__(self, parts: Parts) -> None:
        self._count = parts.stats.count
        self._say = parts.log.say
        self._events = parts.events
        self._audit = parts.audit
        self._stand_in_level = logging.WARNING

    def answered(self, fetch: Fetch, answer: Answer, copy: Copy[TdmRep]) -> None:
        if self._audit:
            self._audit.answered_for_tdmrep(fetch, answer, copy)
        if answer.source == "site":
            self._count("tdmrep/request_count")
        if not answer.problem and copy.file and copy.file.problem:
            self._count("tdmrep/unreadable")
            level = logging.WARNING
            message = (
                "%s cannot be read, because %s. The site's pages are crawled as if it had no such"
                " file."
            )
            if is_stand_in(answer.body or b""):  # a broad crawl meets thousands of these
                level, self._stand_in_level = self._stand_in_level, logging.INFO
                message += " Many sites serve a page for any unknown path, so only the first warns."
            self._say(level, message, fetch.origin.name + PATH, printable(copy.file.problem, 300))

    def settled(self, fetch: Fetch) -> None:
        copy = fetch.result
        if isinstance(copy, Copy) and copy.outage and copy.file is None:
            self._count("tdmrep/unreachable")
            message = "%s is unreachable (%s). Crawling on without it until the next attempt."
            self._say(logging.WARNING, message, fetch.origin.name + PATH, copy.outage.problem)

    def crashed(self, url: str, error: Exception) -> None:
        self._events.crashed(url, error)
