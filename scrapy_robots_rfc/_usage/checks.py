"""The checks that follow the rules' verdict, before a request is sent: hours and purposes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from weakref import WeakKeyDictionary

from .._admission.events import Listener
from .._admission.trips import RobotsCopy, Trip
from .._admission.verdicts import Findings
from .._admission.waiting import WaitingTrips
from .._clock import Clock
from .._core.copies import Cache, Copy, FileUrl
from .._core.decision import Decision
from .._core.readings import said_in_robots
from .._fetch.files import LARGEST_ON_THE_LOOP
from .._optouts.hours import VisitingHours
from .._optouts.opt_outs import is_robots_txt
from .._optouts.rule import first_opt_out
from .._optouts.sources import FILE_SOURCES, Document, Reading, Said, files_for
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

    def __init__(self, clock: Clock, events: Listener) -> None:
        self._clock = clock
        self._events = events
        self._hours: WeakKeyDictionary[RobotsTxt, dict[str | None, VisitingHours]]  # by group
        self._hours = WeakKeyDictionary()

    async def run(self, trip: Trip, found: Findings, copy: RobotsCopy) -> Findings:
        options = trip.host.options
        decision = found.decision
        policy = decision.policy
        trip.not_before = 0.0
        # An offline replay from HTTPCACHE visits nobody, so the time of day must not matter to it.
        if copy.replayed or not (options.obey_visit_time and copy.file and policy):
            return found
        if not decision.passes:
            return found
        delay = 0.0
        if hours := await self._hours_in(copy.file, policy):
            now = self._clock.utc()
            most = options.max_crawl_delay
            too_slow = hours.too_slow(now, most, options.obey_crawl_delay)
            if too_slow and not options.clamp_crawl_delay:
                self._events.hours_too_slow(trip, too_slow)
                dropped = decision.as_forbidden(options, "crawl_delay", too_slow)
                return found._replace(decision=dropped)
            wait, rate = hours.next_visit(now)
            is_clamped = wait > most  # so a closed site gets the longest delay
            delay = most if is_clamped else options.delay_for(rate)
            if options.enforces:
                ends = now + wait - most if is_clamped else hours.next_change(now)
                found = found._replace(not_after=ends)
                if wait and not is_clamped:
                    trip.not_before = now + wait
                    self._events.outside_hours(trip)
        # This delay has a key of its own, beside the origin's Crawl-delay. A host lowers a delay
        # only for a new version, so the delay itself serves as the version.
        trip.host.learn_delay(f"{trip.origin.name} {group_of(policy)}", delay, delay)
        return found

    async def _hours_in(self, robots: RobotsTxt, policy: Policy) -> VisitingHours:
        by_group = self._hours.setdefault(robots, {})
        group = group_of(policy)

        def read() -> None:
            if group not in by_group:
                by_group[group] = VisitingHours.of(policy)

        if group not in by_group:
            await _read_from(self._clock, policy, read)
        return by_group[group]


class PurposeCheck:
    """Reads robots.txt and the site's other files, and applies the rule for purposes to them."""

    def __init__(
        self,
        clock: Clock,
        cache: Cache[RobotsTxt],
        waiting: WaitingTrips,
        files: OptOutFiles,
        hours: HoursCheck | None,
    ) -> None:
        self._clock = clock
        self._cache = cache
        self._wait_for = waiting.for_copy
        self._files = files
        self._hours = hours

    async def run(self, trip: Trip, found: Findings, copy: RobotsCopy) -> Findings:
        options = trip.host.options
        purposes = options.purpose
        decision = found.decision
        url = trip.url
        # A trip has a response already if a browser was redirected, and we judge the final URL.
        in_response = tuple(one for one in trip.ruling.said if one.in_response)
        # A sitemap is no content, and lists allowed pages too.
        if not purposes or is_robots_txt(url) or is_for_sitemap(trip.request):
            return found._replace(said=in_response)
        if policy := decision.policy:
            if not decision.passes:
                return found._replace(said=in_response)
            if not has_prepared_purposes(policy, purposes):
                await _read_from(self._clock, policy, partial(prepare_purposes, policy, purposes))
                self._cache.recount(trip.origin, copy)
        said = said_in_robots(decision, copy)
        opt_out_in = partial(first_opt_out, purposes=purposes, url=url)
        if decision.passes and not opt_out_in(said):
            wanted = files_for(trip.origin, decision.groups, purposes)
            in_files = await self._files.read(wanted, trip, copy, self._wait_for, opt_out_in)
            said += in_files + (_NO_LINKS if policy and not opt_out_in(in_files) else ())
        said += in_response
        return found._replace(decision=decision.with_purposes(options, said), said=said)

    async def files_for_lookup(
        self, trip: Trip, robots: RobotsCopy, decision: Decision, purpose: str, may_fetch: bool
    ) -> Said:
        """Read the files that a request would be judged by, and fetch them as one would."""

        async def wait(
            files: SourceFiles, trip: Trip, live: bool, address: FileUrl
        ) -> Copy[Document] | None:
            if self._hours and may_fetch:
                on_file = decide_on_file(trip, robots, trip.origin.robots_url)
                if not (await self._hours.run(trip, Findings(on_file), robots)).decision.passes:
                    return None
            return await files.wait_for(trip, live, address) if may_fetch else None

        of_crawl, asked = (
            files_for(trip.origin, decision.groups, purposes)
            for purposes in (trip.host.options.purpose, (purpose,))
        )
        wanted = [] if is_robots_txt(trip.url) else [one for one in asked if one in of_crawl]
        opt_out_in = partial(first_opt_out, purposes=(purpose,), url=trip.url)
        return await self._files.read(wanted, trip, robots, wait, opt_out_in)
