"""Whether a failed page is broken, or its host is down or limiting us, and what to do about it.

A *failure* is a 429, a server error, a failed connection or a time-out. Any other response is a
*success*, unless a cache served it. We settle a doubt by asking for a *canary*, a page that the
host has served before (canaries.py). Two rules follow:

1. A page meets stock Scrapy's fate only once its host has been seen to work after its last failure.
2. A host is paused or slowed only once it has asked for that, or has failed a page that is known to
   be good: a canary, or a page that then worked on a retry.

A host is in one of these states:

    UP       Scrapy retries failed pages as usual. A page's last try waits for rule 1.
    ASKING   Too many pages have failed in a row for chance, so a canary goes, alone.
    DOWN     The canary failed. We pause, and test the host with one request at a time, pages and
             canaries by turns. Retries are free: they do not count against RETRY_TIMES.
    DEAD     We have waited for as long as we may (patience.py), so retries count again. Unless the
             failures may just be broken pages, we send only samples of the backlog (survey.py).
             If those fail too, and 100 pages in all, we drop the others for a rest.

A success puts the host back to UP. Without a canary we cannot tell whose fault a failure is. A 500
or a failed connection then gets Scrapy's tries. For any other failure we take the host to be DOWN,
and it may waste one hold in that way.

When another section ends a pause, the canary of the one that failed goes at once, to show whether
the whole host is back. A section that is down alone gets the same wait as a host, but only once,
and sections that fail together share it. It is then *written off*: the host is UP, and that
section's pages count as broken until one of them works.

A host that fails good pages now and then has random errors or a rate limit. Its pages get as many
tries as it takes to rule out chance, and throttle.py finds the rate. A section that fails alone
(sections.py) says nothing of that rate, and one that has long only failed gets only Scrapy's tries.
"""

from dataclasses import dataclass
from enum import Enum, auto
from math import ceil, inf, log
from typing import NamedTuple

from .._core.options import MOST_HOLDS
from .canaries import MOST_FOLDERS, Folder, GoodPage, elsewhere, nearest
from .counts import CHANCE
from .downtime import FIRST_PAUSE, Downtime
from .patience import FORGET_AFTER, Patience, Wait, holds_for, rest
from .pauses import Pauses
from .sections import Sections
from .survey import Fate, Survey
from .throttle import Throttle

PAGES_TO_GIVE_UP = 100
_MOST_BY_CHANCE = 16  # so many failures in a row are never bad luck, however flaky the host
_MOST_FAILURES = 2 * _MOST_BY_CHANCE  # of one page, with those that short outages have explained
_MORE_THAN_NOISE = 0.36  # a share of good pages that fail
_LONGEST_ASKING = 5.0  # a middleware may keep the canary until one of the host's pages has come
_PAGES_REMEMBERED = 100_000
_LONG_RUN = 100  # after so many failures in a row, a section's pages get no extra tries


class Health(Enum):
    UP = auto()
    ASKING = auto()
    DOWN = auto()
    DEAD = auto()


class Blame(Enum):
    HOST = "the page is tried again for free"
    PAGE = "the failure counts against the page's retries"
    UNKNOWN = "the page waits until the host has been seen to work, or to fail"


class Failure(NamedTuple):
    page: int  # a hash that is the same for each retry of a request
    folder: Folder
    sent: float
    status: int | None  # None if there was no response
    is_timeout: bool = False
    asked: float = 0.0  # the seconds of a pause that the site orders
    said: str = ""  # the header with that order, for the log
    is_for_one_proxy: bool = False  # that order may not concern the crawl's other proxies

    @property
    def is_often_for_good(self) -> bool:
        """Whether it is too usual for broken pages and dead hosts to be waited for on a guess."""
        return not self.asked and self.status in (None, 500) and not self.is_timeout


class FailureCount(NamedTuple):
    """A page's failures so far. In a fleet, each of its tries may be another worker's."""

    failures: int
    forgiven: int


class Stake(NamedTuple):
    """What the length of a wait depends on."""

    patience: Patience
    hold: float
    backlog: int


@dataclass
class Luck:
    """How often pages that are known to be good have failed."""

    successes: int = 0
    failures: int = 0
    hosts: int = 0  # that share this record
    retried: int = 0  # the successes that came after a failure

    def note_retried(self, failures: int) -> None:
        """Note that a page has worked after so many failures."""
        self.failures += failures
        self.retried += failures > 0

    @property
    def share(self) -> float:
        return self.failures / (self.failures + self.successes or 1)

    @property
    def tries(self) -> int:
        """How often a page must fail before that is no longer bad luck."""
        return _beyond_chance(self.share) if self.failures else 0

    @property
    def tries_behind_limiter(self) -> int:
        """The same where first tries test a limit, and so fail more often than retries do."""
        if not self.failures:
            return 0
        # The 10 makes retries count as failing like any other try, until we have seen some.
        again = (self.failures - self.retried + 10 * self.share) / (self.failures + 10)
        return 1 + ceil(log(CHANCE / self.share) / log(again))


@dataclass(slots=True)
class _FailedPage:
    first: float  # when its first failure came back, apart from those that are forgiven
    last: float = -inf
    failures: int = 0  # that came while we took the host to be up
    forgiven: int = 0  # those of its failures that an outage or a rate limit has explained
    met_outage: bool = False
    is_excused: bool = False  # its first try was in flight when the host ordered a pause
    is_retried_at_once: bool = False
    was_hurried: bool = False  # it has failed such a retry behind a limiter


def _beyond_chance(share: float) -> int:
    """Return how many failures in a row are too many, if that share of requests fails anyway."""
    return min(ceil(log(CHANCE) / log(min(share, 0.9))), _MOST_BY_CHANCE)


class Backoff:
    """One host's state, its failed pages, its pauses and its rate."""

    def __init__(self, successes: int, last_success: tuple[float, float], domain: Luck) -> None:
        """`last_success` is when that request left and came back. Subdomains share `domain`."""
        self.state = Health.UP
        self.pauses = Pauses()
        self.throttle = Throttle(successes)
        self._luck = Luck(successes)
        self._domain_luck = domain
        domain.successes += successes
        domain.hosts += 1
        self._last_success = last_success
        self._last_failure = -inf
        self._pages: dict[int, _FailedPage] = {}
        self._stray_failures = 0  # of new pages, which a success followed before any outage began
        self._streak = 0  # new pages that have failed since the last success
        self._streak_began = inf
        self._asked_at = -inf
        self._came_back_at = -inf  # from the last outage that was not just bad luck
        self._outage: Downtime | None = None
        self.survey: Survey | None = None  # while the host is past hope
        self.sections = Sections()
        self._wasted = 0.0  # the seconds that we have waited without a canary, and to no use

    @property
    def has_worked(self) -> bool:
        return self._luck.successes > 0

    @property
    def is_down(self) -> bool:
        return self.state in (Health.DOWN, Health.DEAD)

    @property
    def is_past_hope(self) -> bool:
        """Whether our wait is over, and the failures cannot just be those of broken pages."""
        is_known = self._outage is not None and self._outage.section is not None
        return self.state is Health.DEAD and (is_known or not self.has_worked)

    @property
    def wait(self) -> Wait | None:
        return self._outage.wait if self._outage and self.state is Health.DOWN else None

    def not_before(self, last_sent: float, is_canary: bool) -> float:
        """Return when the next request may leave, if the one before it left at `last_sent`."""
        waits_for_canary = self.state is Health.ASKING and not is_canary
        asking = self._asked_at + _LONGEST_ASKING if waits_for_canary else -inf
        return max(self.pauses.until, last_sent + self.throttle.gap, asking)

    def is_slowing(self, now: float) -> bool:
        """Whether requests have to take turns."""
        if self.survey or (self.state is Health.ASKING and now < self._asked_at + _LONGEST_ASKING):
            return True
        return self.pauses.is_probing or now < self.pauses.stopped_until or self.throttle.gap > 0

    def fate(self, now: float, page: int, folder: Folder, delay: float) -> Fate:
        """Say what becomes of the page that is next in line. We may be asked again about it."""
        if self.survey and not self.survey.in_flight:
            self._forget_old_outage(now, delay)
        survey = self.survey
        if survey is None:
            return Fate.SEND
        assert self._outage
        # One section may be dead while the others work. The failure of many is enough.
        tried = [section.path for section in self._outage.tried]
        is_new_section = len(tried) <= MOST_FOLDERS and folder.section.path not in tried
        if fate := survey.fate(page, page in self._pages, is_new_section):
            return fate
        if self._streak >= PAGES_TO_GIVE_UP and survey.in_flight:
            return Fate.WAIT
        if now >= self.pauses.dropping_until:
            return Fate.SEND
        self.forget(page)
        return Fate.DROP

    # Responses

    def page_failed(self, now: float, failure: Failure, delay: float, stake: Stake) -> bool:
        """Note a failure, and return whether the host should be tested with a canary now.

        `delay` is what the host's requests wait anyway, as for a Crawl-delay.
        """
        section = failure.folder.section
        if self.sections.is_written_off(section):
            self.forget(failure.page)
            return False
        self._note_failure(now, failure, delay)
        is_new = failure.page not in self._pages
        page = self._remember(now, failure.page)
        run = self.sections.record_of(section, now)
        if page.last < self.throttle.left_full_speed_at:
            page.forgiven = page.failures
        if is_clean := page.failures == page.forgiven:
            page.first = now
        page.was_hurried |= page.is_retried_at_once and self.throttle.gap > 0
        if self.sections.fails_alone(section):
            self.throttle.failed_anyway()
        elif (
            self.throttle.is_in_doubt
            and self.state is Health.UP
            and run.failures >= _MOST_BY_CHANCE
        ):
            # This section only fails although we have slowed down, so it says nothing of the rate.
            self.throttle.pass_over(now)
        elif (is_new or self.state is not Health.DOWN) and not failure.is_for_one_proxy:
            is_hopeless = self._is_in_long_run(page, failure)
            is_late = is_hopeless or self._is_late_retry(page)
            is_proven = is_new and failure.status == 429 and not is_hopeless
            self.throttle.failed(now, failure.sent, is_late, is_proven)
        page.last = now
        # Broken pages that order pauses are retried together, and would excuse each other for ever.
        page.is_excused = is_new and now < self.pauses.ordered_until
        page.is_retried_at_once = is_new and self.throttle.wants_proof and self.state is Health.UP
        self._streak += is_new or (is_clean and self.state is Health.UP)
        if self.state is Health.DOWN:
            page.met_outage = True
            return self._attempt_failed(now, failure, stake)
        if self.state is Health.DEAD:
            page.met_outage = True
            return self._fail_when_dead(now, failure, stake)
        if page.is_excused:
            return False
        page.failures += 1
        run.failures += 1
        # The 1 and the 10 make a host that we know little of count as failing one page in ten.
        share = (self._stray_failures + 1) / (self._stray_failures + self._luck.successes + 10)
        is_long = self._streak >= _beyond_chance(share)
        is_ordered_again = failure.asked > 0 and self._streak > 1
        is_due = is_ordered_again or (is_clean and is_long)
        return is_due and self.state is Health.UP

    def ask_alone(self, now: float) -> None:
        if self.state is Health.UP:
            self.state = Health.ASKING
            self._asked_at = now

    def choose_canary(self, pages: dict[Folder, GoodPage], failed: Folder) -> GoodPage | None:
        """Return the page to test the host with. Once our wait is over, it is another section's."""
        return self.witness(pages, failed) or nearest(pages, failed)

    def witness(self, pages: dict[Folder, GoodPage], failed: Folder) -> GoodPage | None:
        """Return a page whose success would write off a section that has had its wait."""
        outage = self._outage
        if not (outage and (outage.is_overdue or self.state is Health.DEAD)):
            return None
        untried = {one: page for one, page in pages.items() if one.section not in outage.tried}
        return elsewhere(untried, failed) or elsewhere(pages, failed)

    @property
    def section_to_check(self) -> Folder | None:
        """The section whose canary should go at once, since another has just ended its pause."""
        return self._outage.section if self._outage and self._outage.is_checking else None

    def stop_asking(self) -> None:
        if self.state is Health.ASKING:
            self.state = Health.UP

    def canary_failed(self, now: float, failure: Failure, delay: float, stake: Stake) -> bool:
        """Note that a canary has failed, and return whether to ask for it again at once."""
        section = failure.folder.section
        if self.sections.is_written_off(section):
            return False
        self._note_failure(now, failure, delay)
        if self._outage and self._outage.is_checking:  # the host has just worked, so no pause
            self._outage.is_checking = False
            return False
        if not self.sections.fails_alone(section):
            self.throttle.failed(now, failure.sent, is_late_retry=False, is_proven=True)
        if self.state is not Health.DEAD:
            self._go_down(now, failure, section, stake)
        return self.state is Health.DOWN and not (self._outage and self._outage.is_real)

    def go_down_on_a_guess(self, now: float, failure: Failure, stake: Stake) -> None:
        """Take the host to be down, since there is no canary to ask."""
        if self.state in (Health.UP, Health.ASKING):
            self._go_down(now, failure, None, stake)

    def succeeded(
        self, now: float, sent: float, key: int, folder: Folder, patience: Patience
    ) -> None:
        self.throttle.begin_response(now, sent, self.pauses.until)
        page = self._pages.pop(key, None)
        self._luck.successes += 1
        self._domain_luck.successes += 1
        if page:
            self._domain_luck.failures += page.failures
            if self.throttle.has_slowed_in_vain and not page.met_outage:
                self._luck.note_retried(page.failures)  # what we forgave then was bad luck too
            elif page.last >= self.throttle.left_full_speed_at:
                self._luck.note_retried(page.failures - page.forgiven)
            if page.is_retried_at_once or page.failures > 1 or page.met_outage:
                self.throttle.prove()
            if page.met_outage:
                self._wasted = 0.0
        section = folder.section
        self.sections.worked(section)
        outage = self._outage
        if outage:
            outage.tried.pop(section, None)
        if sent < self._doubted_since:
            # This request is older than the doubt, so it does not show that the host works now.
            self._last_success = self._last_success[0], now
            self.throttle.count_success()
            return
        self._last_success = max(sent, self._last_success[0]), now
        if outage is None:
            self._pass_over_failures(now, sent)
        elif outage.is_ended_by(section, is_retry=page is not None):
            self._end_outage(now, outage, page, patience)
        else:
            self._worked_elsewhere(now, sent, outage)
        self._go_up(now)

    def _pass_over_failures(self, now: float, sent: float) -> None:
        """Note a success which shows that the failures before it were no outage of the host."""
        self._stray_failures += self._streak
        self.throttle.succeeded(now, sent)

    def served_by_cache(self, now: float, page: int) -> None:
        """Note a page that a cache served. Even if the host is dead, others may be had so too."""
        self.forget(page)
        if self.survey:
            self.survey = Survey(0)
            self.pauses.stop_dropping(now)
            self._streak = 0

    @property
    def _doubted_since(self) -> float:
        """Only a request that has left since this time can show that the host works."""
        began = self._streak_began if self._streak_began < inf else -inf
        if self.state is Health.DOWN:
            return max(began, self.pauses.began)
        return self._asked_at if self.state is Health.ASKING else began

    def _go_up(self, now: float) -> None:
        if self.survey:
            self.survey = None
            self.pauses.stop_dropping(now)
        self.state = Health.UP
        self.pauses.stop_waiting(now)
        self._streak = 0
        self._streak_began = inf

    # Whose fault it is

    def blame(self, failure: Failure, tries: int, left: int, canary_sent: float | None) -> Blame:
        """Say whose fault a page's latest failure is.

        Scrapy gives such a failure `tries` in all, of which `left` remain. `canary_sent` is when we
        last got the page that would be its canary, or None if it has none.
        """
        page = self._pages.get(failure.page)
        if page is None or page.failures >= _MOST_FAILURES or self.state is Health.DEAD:
            return Blame.PAGE
        if self.sections.is_written_off(failure.folder.section):  # while this page waited
            return Blame.PAGE
        if self.state is Health.DOWN or page.is_excused:
            page.met_outage = True
            return Blame.HOST
        enough = tries
        if self._is_in_long_run(page, failure):
            enough -= page.forgiven
        elif tries > 1 or self.throttle.gap:
            shared = self._domain_luck.tries if self._domain_luck.hosts > 1 else 0
            own = self._luck.tries
            if self.throttle.is_limited:  # one try may have been spent on testing the limit
                own = max(tries + 1, self._luck.tries_behind_limiter)
            enough = max(tries, own, shared)
            # A retry that follows at once meets the same excess of requests, so it proves little.
            enough += page.was_hurried
            enough = min(enough, max(tries, _MOST_BY_CHANCE))
        to_come = max(left, enough - (page.failures - page.forgiven))
        blame = Blame.HOST if to_come and not left else Blame.PAGE
        # The last try but one waits too. Otherwise the last two could meet one short outage, which
        # may be over before a canary can show it.
        if to_come > 1:
            return blame
        if canary_sent is not None:
            if canary_sent < page.last:
                return Blame.UNKNOWN
        elif not (self._has_worked_beside(page, failure) or failure.is_often_for_good):
            return Blame.UNKNOWN
        return blame

    def is_retried_at_once(self, failure: Failure) -> bool:
        """Whether a retry should go first, since the throttle must know if the page is good."""
        page = self._pages.get(failure.page)
        return page is not None and page.is_retried_at_once

    def tally(self, key: int) -> FailureCount | None:
        page = self._pages.get(key)
        return FailureCount(page.failures, page.forgiven) if page and page.failures else None

    def catch_up(self, now: float, key: int, tally: FailureCount) -> None:
        """Count the failures of a page that other workers, or an earlier run, have seen."""
        page = self._remember(now, key)
        page.failures = max(page.failures, tally.failures)
        page.forgiven = max(page.forgiven, tally.forgiven)
        if page.last == -inf:
            page.last = now

    def _remember(self, now: float, key: int) -> _FailedPage:
        if key not in self._pages and len(self._pages) >= _PAGES_REMEMBERED:
            del self._pages[next(iter(self._pages))]
        return self._pages.setdefault(key, _FailedPage(now))

    def forget(self, page: int) -> None:
        """Note that a page will not be tried again."""
        self._pages.pop(page, None)
        if self.survey:
            self.survey.put_back.discard(page)

    def _has_worked_beside(self, page: _FailedPage, failure: Failure) -> bool:
        """Whether the host has served a page since a page first failed, or only that page fails."""
        sent, came_back = self._last_success
        return sent >= page.first or (self._streak == 1 and came_back > self._streak_began)

    def _forgive(self, since: float) -> None:
        """Give new tries to the pages that have failed since a time, as the host was to blame."""
        for page in self._pages.values():
            if page.last >= since:
                page.forgiven = page.failures

    def _is_in_long_run(self, page: _FailedPage, failure: Failure) -> bool:
        """Whether a page's section has done nothing but fail, too often for bad luck."""
        run = self.sections.get(failure.folder.section)
        return run is not None and run.since <= page.first and run.failures >= _LONG_RUN

    def _is_late_retry(self, page: _FailedPage) -> bool:
        """Whether a failure is likely a broken page's. It is not if many good pages fail too."""
        is_late = page.failures > 0 and not page.is_retried_at_once
        return is_late and self._luck.share < _MORE_THAN_NOISE

    # Outages

    def _forget_old_outage(self, asked_again_at: float, delay: float) -> None:
        idle = asked_again_at - max(self._last_failure, self.pauses.stopped_until)
        idle -= 2 * max(delay, self.throttle.gap)  # our own slow pace is no idleness
        if idle > FORGET_AFTER and self._last_failure > -inf:
            self.state = Health.UP
            if self._outage and self._outage.is_partial:
                self._close_outage()
            self._outage = None
            self.survey = None
            self._streak = 0
            self._streak_began = inf

    def _note_failure(self, now: float, failure: Failure, delay: float) -> None:
        self._forget_old_outage(failure.sent, delay)
        self._last_failure = now
        self.sections.failed(failure.folder.section, now)
        self._streak_began = min(self._streak_began, failure.sent)
        if self._outage and len(self._outage.tried) <= MOST_FOLDERS:
            self._outage.note_failure(failure.folder.section, now)
        self.throttle.delay = delay
        self.throttle.begin_response(now, failure.sent, self.pauses.until)

    def _go_down(self, now: float, failure: Failure, section: Folder | None, stake: Stake) -> None:
        if self._outage is None:
            since = min(self._streak_began, now)
            wait = Wait(since, stake.hold, 0.0, stalled_before=stake.patience.stalled)
            # Behind a limiter, it is the limiter that has failed good pages, and not chance.
            by_chance = 1 if self.throttle.is_sure else max(self._luck.tries - 1, 1)
            self._outage = Downtime(wait, section, by_chance, self._count_suspects())
        if section:
            self._outage.section = section
            self._outage.wait.since = self._outage.note_failure(section, now)
        was_down = self.state is Health.DOWN
        self.state = Health.DOWN
        self._attempt_failed(now, failure, stake, is_probe=not was_down)

    def _attempt_failed(
        self, now: float, failure: Failure, stake: Stake, is_probe: bool = False
    ) -> bool:
        """Pause for longer, or give up waiting. Return whether there is a further attempt."""
        if not (is_probe or failure.sent > self.pauses.began):
            return False  # one pause covers all the requests that were in flight
        assert self._outage
        outage = self._outage
        wait = outage.wait
        wait.is_silent = failure.status is None
        wait.is_speculative = not (outage.section or (self.has_worked and failure.status == 429))
        holds = MOST_HOLDS if failure.asked else holds_for(stake.backlog - outage.suspects)
        if wait.is_speculative:
            wait.seconds = stake.hold - self._wasted
        else:
            wait.seconds = max(wait.seconds, stake.hold * holds)
        left = stake.patience.ends(wait, now) - now
        if stake.hold and not (outage.attempts or wait.is_speculative):
            left = max(left, FIRST_PAUSE)  # the backlog can be counted only once the host pauses
        outage.waited = max(wait.seconds - left, 0.0)
        section = outage.section or failure.folder.section
        waited_before = self.sections.record_of(section, now).waited
        outage.is_overdue = 0 < left <= waited_before and outage.section is not None
        if left <= 0 and outage.is_partial and not wait.is_speculative:
            self._write_off(now, section)
            self._go_up(now)
            return False
        if left <= 0:
            self.state = Health.DEAD
            self.survey = Survey(self._streak) if self.is_past_hope else None
            self.pauses.stop_waiting(now)
            return False
        outage.attempts += 1
        if self.throttle.is_limited and outage.attempts == 1:
            # Each window of a quota may end so, and broken pages must still run out of tries.
            self._forgive(since=self._streak_began)
        elif not self.throttle.is_limited and outage.attempts == outage.by_chance + 1:
            self._forgive(since=-inf)
        # A host that says that it limits us does not come back the sooner for our asking.
        time_up = inf if failure.status == 429 else wait.since - self._came_back_at
        self.pauses.wait(now, min(outage.next_pause(now, time_up), left))
        return True

    def _count_suspects(self) -> int:
        """Count the pages that were failing while the host still worked. They may be broken."""
        worked = self._last_success[0]
        pages = self._pages.values()
        return sum(one.first <= worked and one.failures > 0 and not one.forgiven for one in pages)

    def _fail_when_dead(self, now: float, failure: Failure, stake: Stake) -> bool:
        assert self._outage
        if survey := self.survey:
            survey.put_back.discard(failure.page)  # so that its retry is put last
            if self._streak >= PAGES_TO_GIVE_UP and survey.is_at_far_end:
                self.pauses.drop(now, rest(now - stake.patience.ends(self._outage.wait, now)))
        return self._streak == PAGES_TO_GIVE_UP - 2 * _MOST_BY_CHANCE

    def _close_outage(self) -> None:
        assert self._outage
        self._outage.credit(self.sections)
        self._outage = None

    def _write_off(self, now: float, section: Folder) -> None:
        """Stop waiting for a section that is dead while others work."""
        self._close_outage()
        self.sections.record_of(section, now).is_written_off = True
        # Its failures said nothing of the rate, but a limit found without them still stands.
        if not (self.throttle.is_limited and self.sections.fails_alone(section)):
            self.throttle = Throttle(self._luck.successes)

    def _worked_elsewhere(self, now: float, sent: float, outage: Downtime) -> None:
        """Note the success of another section than the one whose canary has failed."""
        assert outage.section
        outage.is_checking = self.is_down
        if not outage.is_checking:  # that canary has just failed again, between two successes
            if outage.is_overdue:
                self._write_off(now, outage.section)
            else:
                outage.worked_at = now
                self._pass_over_failures(now, sent)
            return
        outage.is_overdue |= self.state is Health.DEAD
        # We guess that the whole host is back, unless a check has said otherwise. Under a limit,
        # the check goes too late to tell.
        is_likely = self._came_back_at < outage.wait.since or self.throttle.is_limited
        if outage.is_real and is_likely and not outage.is_partial:
            self._note_return(now, outage.section)
            outage.credit(self.sections)
            outage.restart(now)
        else:
            self._stray_failures += self._streak
            self.throttle.count_success()

    def _end_outage(
        self, now: float, outage: Downtime, page: _FailedPage | None, patience: Patience
    ) -> None:
        self._close_outage()
        if outage.wait.is_speculative and not page:
            self._wasted += now - outage.wait.since
        else:
            patience.ended_in_pages(outage.wait)
        if outage.is_real and (outage.section or page):
            self._note_return(now, outage.section)
            return
        if outage.section and not self.throttle.is_limited:  # its canary has had bad luck
            self._luck.note_retried(outage.attempts)
        self.throttle.succeeded(now, self._last_success[0])

    def _note_return(self, now: float, section: Folder | None) -> None:
        """Note that the host is back after a real outage, in which that section's canary failed."""
        has_been_told = self._came_back_at > self.pauses.began  # by another section's success
        if has_been_told or self.sections.fails_alone(section):
            self.throttle.count_success()
            return
        self._came_back_at = now
        self.throttle.recovered(now, self._last_failure)
