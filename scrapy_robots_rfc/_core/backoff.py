"""What a host's refusals (429, 502, 503, 504) mean for its pace, and for the refused request.

`Retry-After` is an order, and pauses the host. Without it, a refusal may have three causes. We tell
them apart by the *streak*: the refusals since the last *answer*, which is any other response.

- A broken page or bad luck, if a request that was sent after it is answered. The page then gets a
  *strike*, and is *suspect*: its next refusals pause nothing, and use up its retries as in Scrapy.
- A rate limit, if refusals are frequent. throttle.py finds the rate, and spaces the requests.
- An outage, if the streak is too long to be chance. We pause the host, and then send one request
  alone, the *probe*. Each refused probe doubles the pause. For as long as the *hold* lasts
  (ROBOTSTXT_RFC_HOLD), retries are *free*: they do not count against RETRY_TIMES.

Say that a host has answered 100 pages, and gets one request at a time:

    A 503       A streak begins. One refusal may be chance, so nothing pauses. A's retry is free.
    B 200       The host works, so the streak ends and A gets a strike.
    A 503       A is suspect, so there is no pause. It pays for this retry and for the free one.
    C, D, E 503 Three in a row are too many for this host. We pause for 0.25 s.
    F 503       That was the probe, so this is an outage. We pause for 0.5 s, then for 1 s, ...
    G 200       The outage is over. Its length is charged to the hold.
    C 200       C was not broken, so the outage was real, and the hold gets that time back.

The last two steps are there because a run of broken pages looks just like an outage. With them, a
host's broken pages share one hold, and an outage that has proved real takes nothing from the next.

streaks.py has the records. After a change here, run benchmarks/backoff.py.
"""

from math import inf
from typing import NamedTuple

from .copies import DAY, REST_AFTER_GIVING_UP
from .options import Options
from .streaks import History, HoldAccount, RefusedPage, Streak
from .throttle import Throttle

# A streak past the hold gives its host up at this many pages. Retries from earlier do not count.
PAGES_TO_GIVE_UP = 100

# The first pause of a streak, and the longest, in seconds.
_PAUSES = 0.25, 30.0
_PAUSES_WITH_RETRY_AFTER = 1.0, 60.0
_REPEATS_BEFORE_A_PAUSE = 2  # stock Scrapy retries a page as often, with no pause
# An outage of fewer seconds than this may have been chance after all, so its pages get a strike.
_BRIEF_OUTAGE = 2.0

_WAIT_FOR_A_LIMITER, _REQUESTS_TO_WAIT = 0.5, 8  # see `_patience_for_a_limiter`
_MOST_STRIKES = 6  # a page with as many is never waited for

_QUIET = 60.0  # after this long without a pause, the next one is logged as a new episode
_REMEMBERED_FOR = 600.0  # after its last pause, a host's back-off is kept for this long


class Refusal(NamedTuple):
    """A response with one of the back-off codes, or another error with Retry-After."""

    page: int  # a hash that is the same for each retry of a request
    status: int
    sent: float
    retry_after: float | None = None
    handled: bool = False  # the spider takes this status itself, or it is no back-off code
    said: str = ""  # the Retry-After header, for the log


class Setback(NamedTuple):
    """What a refusal led to."""

    pause: float = 0.0  # from now
    retries_used: int = 1  # of RETRY_TIMES: 0 is a free retry, and more pays for earlier free ones
    new_episode: bool = False
    dropping: float = 0.0  # for how long the host is given up, if this refusal decided that
    goes_last: bool = False  # the retry queues last, so that another page can test the host


class PauseState:
    """Whether a host is paused, is being probed, or is given up. `Backoff` decides when."""

    def __init__(self) -> None:
        self.dropping_until = -inf  # while the host is given up
        self.probing = False  # the next request goes alone
        self._ordered_until = self._waiting_until = -inf  # the site's pause, and our own
        self._paused_at = -inf

    @property
    def paused_until(self) -> float:
        return max(self._ordered_until, self._waiting_until)

    @property
    def _stopped_until(self) -> float:
        return max(self._ordered_until, self._waiting_until, self.dropping_until)

    def is_stopped(self, now: float) -> bool:
        return now < self._stopped_until

    def is_forgettable(self, now: float) -> bool:
        return now > self._stopped_until + _REMEMBERED_FOR

    def pause(self, now: float, seconds: float, options: Options, probe: bool = True) -> None:
        """Keep a pause that the site asked for, of us or of another worker."""
        if seconds > options.max_crawl_delay:
            if options.clamp_crawl_delay:
                seconds = options.max_crawl_delay
            else:
                self.dropping_until = max(self.dropping_until, now + seconds)
        self._ordered_until = max(self._ordered_until, now + seconds)
        self.probing, self._paused_at = self.probing or probe, now

    def ended(self, sent: float) -> None:
        """Note that a request has ended in any way. If it was the probe, others may go again."""
        if sent > self._paused_at:
            self.probing = False

    def _wait(self, now: float, seconds: float) -> None:
        """Begin a pause of our own."""
        self._waiting_until, self._paused_at, self.probing = now + seconds, now, True

    def _stop_waiting(self, now: float) -> None:
        self._waiting_until = min(self._waiting_until, now)
        self.probing = self.probing and now < self._ordered_until


class Backoff(PauseState):
    """Decides what each of one host's responses means. `refused` and `answered` take them in."""

    def __init__(self, answers: int = 0, last_answer: float = -inf) -> None:
        """Take how many answers the host has given so far, and when it gave the last."""
        super().__init__()
        self.is_down = False  # it has never worked, or has refused everything for a whole hold
        self._streak: Streak | None = None
        self._history = History(answers, last_answer)
        self._hold = HoldAccount()
        self._throttle = Throttle(answers)
        # A limiter with a quota for each window of time looks like an outage that comes again and
        # again. The lengths of past outages then tell how long the next one will last.
        self._last_outage = self._longest_outage = 0.0

    def not_before(self, last_sent: float) -> float:
        """Return when the next request may leave, if the one before it left at `last_sent`."""
        return max(self.paused_until, last_sent + self._throttle.gap)

    def is_slowing(self, now: float) -> bool:
        """Whether requests have to take turns."""
        return self.probing or self.is_stopped(now) or self._throttle.gap > 0

    # A refusal

    def refused(self, now: float, refusal: Refusal, options: Options, delay: float = 0) -> Setback:
        """Note a refusal. `delay` is what the host's requests wait anyway, as for a Crawl-delay."""
        self._throttle.delay = delay
        self._throttle.leave_out_idle_time(now, refusal.sent, self.paused_until)
        was_quiet = refusal.sent > self._stopped_until + _QUIET
        was_dropping = now < self.dropping_until
        asked = min(refusal.retry_after or 0, DAY)
        if refusal.handled:  # such a response says nothing of the host, except in its Retry-After
            self.ended(refusal.sent)
            if asked := min(asked, options.max_crawl_delay):
                self.pause(now, asked, options)
            return Setback(asked, new_episode=was_quiet and asked > 0)

        streak, history = self._current_streak(now), self._history
        is_repeat = refusal.page in streak.pages
        is_free = self._back_off(now, streak, refusal, options.hold)
        if asked:
            self.pause(now, asked, options, probe=is_free)
        if now < self.dropping_until:  # the retry is dropped with the host's other requests
            used, dropping = 1, 0.0 if was_dropping else self.dropping_until - now
        else:
            used, dropping = history.pages[refusal.page].charge(is_free), 0.0
        pause = max(self.paused_until - now, 0.0)
        # While the host may be down, a free retry queues last. If it kept its priority, a few
        # broken pages could be all that we ever probe with.
        needs_probe = is_repeat or not history.answers or history.is_beyond_chance(streak.refusals)
        return Setback(pause, used, was_quiet and pause > 0, dropping, not used and needs_probe)

    def _current_streak(self, now: float) -> Streak:
        """Return the streak that a refusal belongs to. A host that was given up starts afresh."""
        if self._streak and self._streak.began < self.dropping_until <= now:
            for page in self._streak.pages:
                self._history.pages.pop(page, None)
            self._streak, self._hold = None, HoldAccount()
        self._streak = self._streak or Streak(now)
        return self._streak

    def _back_off(self, now: float, streak: Streak, refusal: Refusal, hold: float) -> bool:
        """Blame the page or the host, and act on it. Return whether the retry is free."""
        history = self._history
        is_new_page = refusal.page not in history.pages
        page = history.refused(now, refusal.page, refusal.sent, bool(refusal.retry_after))
        is_suspect = page.strikes > 0 or self._fails_beside_good_pages(streak, refusal.page)
        time_left = self._patience(streak, refusal, page, is_suspect, hold) - (now - streak.began)
        if time_left <= 0 and streak.pause:
            streak.is_in_vain = self._hold.has_waited_in_vain = True
        if time_left <= 0 and is_suspect:
            self.ended(refusal.sent)
            return False

        # A page's repeated refusals tell no more of the rate than its first. Nor does a streak
        # that has outlasted our wait, since a limiter would have let something through by then.
        if refusal.page not in streak.pages and not streak.is_in_vain:
            self._throttle.refused(now, refusal.sent, is_suspect=page.strikes > 0)
        streak.add(now, refusal.page, refusal.sent, is_clean=not page.strikes, is_new=is_new_page)
        has_outlasted_hold = now - streak.began >= hold
        # A page left over from an outage that has ended may just be broken, so its refusals do not
        # show that the host is down.
        self.is_down |= (has_outlasted_hold and not page.outage) or not history.answers

        # Retries queue last, so the broken pages of a working host can come in one long row.
        if has_outlasted_hold and streak.new_pages >= PAGES_TO_GIVE_UP:
            if now >= self.dropping_until:
                self.dropping_until = now + REST_AFTER_GIVING_UP
        elif refusal.sent > self._paused_at:  # one pause covers all requests that were in flight
            self.probing = False
            may_be_a_window = now - streak.began < self._longest_outage
            is_spaced = hold and (is_new_page or may_be_a_window)
            if time_left > 0:
                self._pause_longer(now, streak, refusal, time_left)
            elif is_spaced and history.is_beyond_chance(streak.refusals):
                # The hold is over, but the host still refuses everything. We space its new pages so
                # that enough of them to give it up take at most one more hold. Retries are spaced
                # only while this may be a limiter's window, in which they would all be used up.
                streak.pause = min(hold / PAGES_TO_GIVE_UP, 1.0)
                self._wait(now, streak.pause)
        return time_left > 0

    def _is_wide(self, streak: Streak) -> bool:
        """Whether so many different pages were refused that they are unlikely all to be broken."""
        return self._history.is_beyond_chance(streak.clean_pages)

    def _fails_beside_good_pages(self, streak: Streak, page: int) -> bool:
        """Whether a page is refused again, while those that were in flight with it have worked.

        At a crawl's end, no later request can give a broken page its strike, so this does instead.
        But if several pages fail on a host that has had no strike, an outage is as likely.
        """
        history = self._history
        if page not in streak.pages or self._is_wide(streak):
            return False
        may_be_broken = streak.clean_pages < 2 or history.strikes > 0
        return may_be_broken and streak.last_clean_sent < history.last_answer

    def _patience(
        self, streak: Streak, refusal: Refusal, page: RefusedPage, is_suspect: bool, hold: float
    ) -> float:
        """Return for how long, from the beginning of the streak, a page may be waited for."""
        if page.strikes >= _MOST_STRIKES:
            return 0.0
        for_a_limiter = min(self._patience_for_a_limiter(), hold)
        if is_suspect and not self._is_about_the_host(streak, refusal):
            return for_a_limiter
        # One long window can use up the hold, and it takes three to find their rate. The second
        # is waited for only if its streak is wide, or two broken pages would cost two holds.
        expects_windows = self._throttle.window_rate or self._is_wide(streak)
        for_a_window = min(self._two_windows, hold) if expects_windows else 0.0
        return max(hold - self._hold.used, for_a_limiter, for_a_window)

    def _patience_for_a_limiter(self) -> float:
        """Return how long any page is waited for behind a limiter, where good ones get strikes too.

        That is a moment, the time of a few requests, and two of what may be the limiter's windows.
        """
        if not self._throttle.gap:
            return 0.0
        return _WAIT_FOR_A_LIMITER + _REQUESTS_TO_WAIT / self._throttle.limit + self._two_windows

    @property
    def _two_windows(self) -> float:
        """Twice the longest outage that has ended in time. It may be a window, and come again."""
        return 0.0 if self._hold.has_waited_in_vain else 2 * self._longest_outage

    def _is_about_the_host(self, streak: Streak, refusal: Refusal) -> bool:
        """Whether even a suspect page's refusal is the host's doing.

        Some sites send Retry-After with each 503 of a broken page, so the header alone is no proof.
        """
        if refusal.retry_after and (refusal.status == 429 or self._history.retry_after_has_helped):
            return True
        return self._is_wide(streak)

    def _pause_longer(self, now: float, streak: Streak, refusal: Refusal, most: float) -> None:
        """Begin the streak's next pause, unless it may still be chance."""
        is_long = self._history.is_beyond_chance(streak.refusals)
        if not (is_long or refusal.retry_after or streak.repeats >= _REPEATS_BEFORE_A_PAUSE):
            return
        streak.is_outage |= is_long and streak.pause > 0 and streak.clean_pages > 0
        first, longest = _PAUSES_WITH_RETRY_AFTER if refusal.retry_after else _PAUSES
        pause = max(2 * streak.pause, first)
        if streak.is_outage and self._throttle.has_windows and not refusal.retry_after:
            # A limiter's windows are equally long, so there is no use in asking much sooner.
            pause = max(pause, self._last_outage / 2 - (now - streak.began))
        streak.pause = min(pause, longest)
        self._wait(now, min(streak.pause, most))

    # An answer

    def answered(self, now: float, page: int, sent: float) -> None:
        """Note a response that is no refusal."""
        self._throttle.leave_out_idle_time(now, sent, self.paused_until)
        self.ended(sent)
        streak, history = self._streak, self._history
        refused = history.answered(now, page, sent)
        if refused and refused.outage:
            self._hold.refund(refused.outage)
            self._throttle.outage_was_real()
        is_suspect = bool(refused and refused.strikes)

        if streak and sent < streak.first_sent:
            # This request left before the refused ones, so it does not show that the host works
            # now. Where pages are slow, most answers are of this kind. The throttle then has to
            # count them, or it would think that the host serves almost nothing.
            if history.answers_are_slow:
                self._throttle.answered(now, sent, is_suspect)
            return
        if streak and streak.pause and sent < streak.began and not history.answers_are_slow:
            # This request was in flight beside the refused ones, and may have reached the host
            # before them. So it does not show that the host is back, and the pause goes on.
            self._throttle.answered(now, sent, is_suspect)
            return

        self.is_down = False
        # An answer ends an outage only if its request left after the refused ones. If it left
        # between two of them, the host was working all along, and those before it get a strike.
        # A streak that we waited for in vain always ends as an outage, so that the hold is charged.
        if streak and (streak.is_in_vain or (streak.is_outage and sent >= streak.last_sent)):
            self._end_outage(now, streak, page)
            return
        self._throttle.answered(now, sent, is_suspect)
        if streak:
            history.strike(streak, sent, page)
            self._streak = streak.rest_after(now, sent)
            self._stop_waiting(now)

    def _end_outage(self, now: float, outage: Streak, answered: int) -> None:
        self._streak, self._last_outage = None, outage.last_refusal - outage.began
        if answered in outage.pages:
            self._hold.refund(outage)
        else:
            self._hold.charge(now, outage)
        for page in filter(None, map(self._history.pages.get, outage.pages)):
            page.outage = outage
            if self._last_outage < _BRIEF_OUTAGE:
                page.strikes += 1

        if answered not in outage.pages and self._may_be_a_few_broken_pages(outage):
            self._throttle.forget_refusals(now)
            return
        is_suspect = outage.clean_pages < len(outage.pages) / 2
        if not outage.is_in_vain:
            self._longest_outage = max(self._longest_outage, now - outage.began)
            self._throttle.recovered(now, outage.last_refusal, is_suspect)
            return
        self._throttle.recovered_late(now)
        if not is_suspect and now - outage.began > 2 * self._longest_outage:
            # A limiter's window would have ended long ago, so the earlier outages were no windows.
            self._throttle.forget_windows(now)

    def _may_be_a_few_broken_pages(self, outage: Streak) -> bool:
        """Whether an outage that another page has ended should leave the host's rate alone.

        A broken page makes a long streak if the crawl has nothing else for its host. A brief streak
        is more likely a limiter's doing, unless it is brief because we stopped waiting.
        """
        if self._throttle.has_windows:  # each outage tells the throttle whether that still holds
            return False
        is_brief = self._last_outage < _BRIEF_OUTAGE and not outage.is_in_vain
        return not is_brief and not self._history.is_beyond_chance(len(outage.pages))
