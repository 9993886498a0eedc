"""The checks that follow the rules' verdict, before a request is sent: hours and purposes."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from weakref import WeakKeyDictionary

from .._admission.admission import Admission
from .._admission.trips import RobotsCopy, Trip
from .._clock import Clock
from .._core.copies import DAY, Copy, FileUrl
from .._core.decision import Decision
from .._core.options import PREFIX
from .._core.readings import said_in_robots
from .._crawl.parts import Parts
from .._fetch.files import LARGEST_ON_THE_LOOP, RobotsFiles
from .._optouts.hours import TooSlow, VisitingHours
from .._optouts.opt_outs import is_robots_txt
from .._optouts.rule import first_opt_out
from .._optouts.sources import FILE_SOURCES, Document, Reading, Said, files_for
from .._reporting.reasons import cause_of
from .._reporting.words import Once, about, max_delay_for
from .._rfc.internal import group_of, has_prepared_purposes, prepare_purposes, text_of
from .._rfc.robots import Policy, RobotsTxt
from .._scrapy.sitemaps import is_for_sitemap
from .files import OptOutFiles, SourceFiles, decide_on_file

# One thread, so that the requests which meet a new file together do not each read it.
_THREAD = ThreadPoolExecutor(1, "robotstxt-usage")
# These record that we have looked for links, so that a site without any has said nothing.
_NO_LINKS = tuple(Reading(source) for source in FILE_SOURCES if source.is_linked)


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
    """Reads robots.txt and the site's other files, and applies the rule for purposes to them."""

    def __init__(
        self,
        clock: Clock,
        robots: RobotsFiles,
        admission: Admission,
        files: OptOutFiles,
        hours: HoursCheck | None,
    ) -> None:
        self._clock = clock
        self._cache = robots.cache
        self._wait_for = admission.wait_for
        self._files = files
        self._hours = hours

    async def __call__(self, trip: Trip, decision: Decision, copy: RobotsCopy) -> Decision:
        options, url = trip.host.options, trip.url
        purposes = options.purpose
        # A trip has a response already if a browser was redirected, and we judge the final URL.
        in_response = tuple(one for one in trip.said if one.in_response)
        trip.said = in_response
        # A sitemap is no content, and lists allowed pages too.
        if not purposes or is_robots_txt(url) or is_for_sitemap(trip.request):
            return decision
        if policy := decision.policy:
            if not decision.passes:
                return decision
            if not has_prepared_purposes(policy, purposes):
                await _read_from(self._clock, policy, partial(prepare_purposes, policy, purposes))
                self._cache.recount(trip.origin, copy)
        said = said_in_robots(decision, copy)
        refusal = partial(first_opt_out, purposes=purposes, url=url)
        if decision.passes and not refusal(said):
            wanted = files_for(trip.origin, decision.groups, purposes)
            said += await self._files.read(wanted, trip, copy, self._wait_for, refusal)
            said += _NO_LINKS if policy and not refusal(said) else ()
        trip.said = said + in_response
        return decision.with_purposes(options, trip.said)

    async def files_for_lookup(
        self, trip: Trip, robots: RobotsCopy, decision: Decision, purpose: str, may_fetch: bool
    ) -> Said:
        """Read the files that a request would be judged by, and fetch them as one would."""

        async def wait(
            files: SourceFiles, trip: Trip, live: bool, address: FileUrl
        ) -> Copy[Document] | None:
            if self._hours and may_fetch:
                on_file = decide_on_file(trip, robots, trip.origin.robots_url)
                if not (await self._hours(trip, on_file, robots)).passes:
                    return None
            return await files.wait_for(trip, live, address) if may_fetch else None

        of_crawl, asked = (
            files_for(trip.origin, decision.groups, purposes)
            for purposes in (trip.host.options.purpose, (purpose,))
        )
        wanted = [] if is_robots_txt(trip.url) else [one for one in asked if one in of_crawl]
        refusal = partial(first_opt_out, purposes=(purpose,), url=trip.url)
        return await self._files.read(wanted, trip, robots, wait, refusal)
