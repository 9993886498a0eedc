"""What a host's refusals (429, 502, 503, 504) mean for its pace, and for the refused request.

`Retry-After` is an order, and pauses the host. A bare refusal is only evidence, of one of these:

- A bad page or bad luck, if a request that was sent after it gets a good answer. That gives the
  page a strike. Its later refusals pause nothing, and use up its retries as in stock Scrapy.
- A rate limit, if refusals are frequent. `Throttle` finds that out, and spaces the requests.
- An outage, if a streak of refusals is too long to be chance. The host is then paused, and probed
  with one request at a time. Retries are free for as long as the hold lasts.

A broken page in a chain cannot be told from an outage. So the time of each outage is taken from
the host's hold, and is given back only when one of its pages answers well after all.
"""

from dataclasses import dataclass, field
from math import ceil, inf, log
from typing import NamedTuple

from .copies import DAY, REST_AFTER_GIVING_UP
from .options import Options
from .throttle import Throttle

PAGES_TO_GIVE_UP = 100

_CHANCE = 1.2e-4  # a streak that is less likely, at the host's usual share of refusals, counts
_LONGEST_BY_CHANCE = 20
_REPEATS_BEFORE_A_PAUSE = 2  # of the same pages, as in a chain: stock Scrapy sends as many
_BRIEF_OUTAGE = 2.0  # which may have been chance after all, so its pages get a strike

# The first pause of a streak and the longest. Each is twice the one before.
_STEPS = 0.25, 30.0
_STEPS_WITH_RETRY_AFTER = 1.0, 60.0

# Behind a rate limiter good pages get strikes too, so they are still waited for: these seconds,
# the time of this many requests, and twice the longest outage, which may be the limiter's window.
_WAIT_FOR_A_LIMITER, _REQUESTS_TO_WAIT = 0.5, 8
_STRIKES_TO_IGNORE, _MOST_STRIKES = 4, 6

# A rate limiter refuses at once. A refusal that takes this much longer than two good answers is a
# time-out at the site's gateway, and has already slowed the crawl by taking up one of its places.
_SLOW_REFUSAL = 1.0

_PAGES_REMEMBERED = 100_000
_QUIET = 60.0  # without a pause, after which the next one begins an episode
_REMEMBERED_FOR = 600.0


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
    goes_last: bool = False  # the retry must let another page show whether the host works


@dataclass(slots=True)
class _Streak:
    """Refusals with no good answer to a request that was sent after them."""

    began: float
    pages: dict[int, float] = field(default_factory=dict)  # and when each was first sent
    refusals: int = 0
    clean_pages: int = 0  # those without a strike
    last_clean_sent: float = -inf
    last_refusal: float = -inf
    step: float = 0.0  # its latest pause
    is_outage: bool = False  # it is too long to be chance, and a probe was refused too
    is_in_vain: bool = False  # a page was waited for as long as it may be
    cost: float = 0.0  # the seconds that it has taken from the hold


@dataclass(slots=True)
class _Page:
    """A page that was refused, and has had no good answer since."""

    free_retries: int = 0
    strikes: int = 0
    had_retry_after: bool = False
    outage: _Streak | None = None


class Backoff:
    """One host's pause, the probe that follows it, its throttle, and its refused pages."""

    def __init__(self, answers: int = 0, last_answer: float = -inf) -> None:
        """Take how many good answers the host has given so far, and when it gave the last."""
        self.dropping_until = -inf  # while the host is given up
        self.probing = False  # the next request goes alone
        self.is_down = False  # it has never worked, or has refused everything for a whole hold
        self._ordered_until = self._waiting_until = -inf  # the site's pause, and our own
        self._paused_at = -inf
        self._throttle = Throttle(answers)
        self._answers, self._last_answer = answers, last_answer
        self._round_trip = self._refusal_trip = 0.0  # of the last good answer, and refusal
        self._strikes = 0  # of all pages together
        self._pages: dict[int, _Page] = {}
        self._streak: _Streak | None = None
        self._last_outage = self._longest_outage = 0.0  # their lengths
        self._hold_used = 0.0
        self._has_waited_in_vain = False
        self._orders_pass = False  # a page that got Retry-After has worked afterwards

    @property
    def paused_until(self) -> float:
        return max(self._ordered_until, self._waiting_until)

    def not_before(self, now: float, last_sent: float) -> float:
        """Return when the next request may leave, if the one before it left at `last_sent`."""
        return max(self.paused_until, last_sent + self._throttle.gap)

    def is_stopped(self, now: float) -> bool:
        return now < self.paused_until or now < self.dropping_until

    def is_slowing(self, now: float) -> bool:
        """Whether requests have to take turns."""
        return self.probing or self.is_stopped(now) or self._throttle.gap > 0

    def is_forgettable(self, now: float) -> bool:
        return now > max(self.paused_until, self.dropping_until) + _REMEMBERED_FOR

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
        """Let more requests go, if this one was the probe. A time-out ends the probing too."""
        if sent > self._paused_at:
            self.probing = False

    def answered(self, now: float, page: int, sent: float) -> None:
        """Note a response that is no refusal."""
        self._answers, self._last_answer = self._answers + 1, now
        self._round_trip = now - sent
        self.ended(sent)
        streak = self._streak
        known = self._pages.pop(page, None)
        self._orders_pass |= bool(known and known.had_retry_after)
        if known and (outage := known.outage):
            self._hold_used, outage.cost = self._hold_used - outage.cost, 0.0
            self._has_waited_in_vain &= not outage.is_in_vain
        is_suspect = bool(known and known.strikes)
        is_slower_than_refusals = self._round_trip > 2 * self._refusal_trip
        if streak and sent < min(streak.pages.values(), default=-inf):
            # It slipped in before the refusals began. Where pages take far longer than refusals,
            # most answers do, and without them the host would seem to serve almost nothing.
            if is_slower_than_refusals:
                self._throttle.answered(now, sent, is_suspect)
            return
        # Requests overtake each other, so only one that left after the first refusal ends a pause.
        # For a slow page, it is enough to have left after the first refused request.
        if streak and streak.step and sent < streak.began and not is_slower_than_refusals:
            streak = None
        else:
            self.is_down = False
        if streak and sent < max(streak.pages.values(), default=-inf):
            streak.is_outage = False  # the host was at work on this page between two refusals
        if streak and (streak.is_outage or streak.is_in_vain):
            self._end_outage(now, streak, is_proven=page in streak.pages)
        else:
            self._throttle.answered(now, sent, is_suspect)
            if streak:
                self._strike_pages(now, streak, sent, page)

    def refused(self, now: float, refusal: Refusal, options: Options) -> Setback:
        was_quiet = refusal.sent > max(self.paused_until, self.dropping_until) + _QUIET
        was_dropping = now < self.dropping_until
        asked = min(max(refusal.retry_after or 0, 0), DAY)
        if refusal.handled:
            self.ended(refusal.sent)
            if asked := min(asked, options.max_crawl_delay):
                self.pause(now, asked, options)
            return Setback(asked, new_episode=was_quiet and asked > 0)

        if self._streak and self._streak.began < self.dropping_until <= now:  # it has had its rest
            self._streak, self._hold_used, self._has_waited_in_vain = None, 0.0, False
        streak = self._streak = self._streak or _Streak(now)
        is_repeat = refusal.page in streak.pages
        is_free = self._weigh(now, streak, refusal, options.hold)
        if asked:
            self.pause(now, asked, options, probe=is_free)
        page = self._pages[refusal.page]
        page.had_retry_after |= asked > 0
        if now < self.dropping_until:
            used = 1  # its retry is dropped with the host's other requests
        elif is_free:
            used, page.free_retries = 0, page.free_retries + 1
        else:
            used, page.free_retries = 1 + page.free_retries, 0
        pause = max(self.paused_until - now, 0.0)
        dropping = 0.0 if was_dropping else max(self.dropping_until - now, 0.0)
        # If retries kept their priority, a few broken pages could be all that we ever probe with.
        is_long = not self._answers or streak.refusals >= self._length_beyond_chance()
        goes_last = not used and (is_repeat or is_long)
        return Setback(pause, used, was_quiet and pause > 0, dropping, goes_last)

    def _weigh(self, now: float, streak: _Streak, refusal: Refusal, hold: float) -> bool:
        """Take a refusal as evidence, and pause if that is enough. Return if its retry is free."""
        is_first = refusal.page not in self._pages
        page = self._page(refusal.page)
        self._refusal_trip = now - refusal.sent
        is_slow = self._refusal_trip > 2 * self._round_trip + _SLOW_REFUSAL
        if is_slow and refusal.sent < self._last_answer:  # other pages worked meanwhile
            page.strikes, self._strikes = page.strikes + 1, self._strikes + 1
        is_suspect = bool(page.strikes) or self._is_among_the_last(streak, refusal.page)
        patience = self._patience(streak, refusal, page, is_suspect, hold) - (now - streak.began)
        if patience <= 0 and streak.step and not streak.is_in_vain:
            streak.is_in_vain = self._has_waited_in_vain = True
        if is_suspect and patience <= 0:
            self.ended(refusal.sent)
            return False

        if refusal.page not in streak.pages:
            streak.pages[refusal.page] = refusal.sent
            if page.strikes < _STRIKES_TO_IGNORE and not (streak.is_in_vain or is_slow):
                self._throttle.refused(now, refusal.sent, is_suspect=bool(page.strikes))
            if not page.strikes:
                streak.clean_pages, streak.last_clean_sent = streak.clean_pages + 1, refusal.sent
        streak.refusals, streak.last_refusal = streak.refusals + 1, now
        has_outlasted_hold = now - streak.began >= hold
        # A page that stays refused when its host has come back does not show that the host is down.
        self.is_down |= (has_outlasted_hold and not page.outage) or not self._answers
        if has_outlasted_hold and streak.clean_pages >= PAGES_TO_GIVE_UP:
            if now >= self.dropping_until:
                self.dropping_until = now + REST_AFTER_GIVING_UP
        elif refusal.sent > self._paused_at:  # and was not on its way when the last pause began
            self.probing = False
            if patience > 0:
                self._wait(now, min(self._next_step(now, streak, refusal), patience))
            elif is_first and streak.refusals >= self._length_beyond_chance():
                # The hold is over. At this pace, giving the host up takes at most as long again.
                streak.step = min(hold / PAGES_TO_GIVE_UP, 1.0)
                self._wait(now, streak.step)
        return patience > 0 or (is_first and not has_outlasted_hold)

    def _patience(
        self, streak: _Streak, refusal: Refusal, page: _Page, is_suspect: bool, hold: float
    ) -> float:
        """Return for how long, from the beginning of a streak, a page may be waited for."""
        if page.strikes >= _MOST_STRIKES:
            return 0.0
        for_a_limiter = 0.0
        if self._throttle.gap and not self._has_waited_in_vain:
            seconds = _REQUESTS_TO_WAIT / self._throttle.limit + 2 * self._longest_outage
            for_a_limiter = min(_WAIT_FOR_A_LIMITER + seconds, hold)
        others_fail_too = streak.clean_pages >= self._length_beyond_chance()
        is_about_the_host = refusal.retry_after and (refusal.status == 429 or self._orders_pass)
        if is_suspect and not (others_fail_too or is_about_the_host):
            return for_a_limiter
        return max(hold - self._hold_used, for_a_limiter)

    def _is_among_the_last(self, streak: _Streak, page: int) -> bool:
        """Whether a page fails while others work, though no later request can show that.

        A crawl's last pages were in flight beside good ones. If several of them fail on a host
        that has had no bad page, an outage is as likely.
        """
        if page not in streak.pages or streak.clean_pages >= self._length_beyond_chance():
            return False
        may_be_bad_pages = streak.clean_pages < 2 or self._strikes > 0
        return may_be_bad_pages and streak.last_clean_sent < self._last_answer

    def _next_step(self, now: float, streak: _Streak, refusal: Refusal) -> float:
        """Return the streak's next pause, or 0 while it may be chance."""
        is_long = streak.refusals >= self._length_beyond_chance()
        is_stuck = streak.refusals - len(streak.pages) >= _REPEATS_BEFORE_A_PAUSE
        if not (is_long or is_stuck or refusal.retry_after):
            return 0.0
        streak.is_outage |= is_long and streak.step > 0 and streak.clean_pages > 0
        first, longest = _STEPS_WITH_RETRY_AFTER if refusal.retry_after else _STEPS
        step = max(2 * streak.step, first)
        if streak.is_outage and self._throttle.has_windows and not refusal.retry_after:
            # A limiter's windows are equally long, so there is no use in asking much sooner.
            step = max(step, self._last_outage / 2 - (now - streak.began))
        streak.step = min(step, longest)
        return streak.step

    def _wait(self, now: float, seconds: float) -> None:
        if seconds:
            self._waiting_until, self._paused_at, self.probing = now + seconds, now, True

    def _length_beyond_chance(self) -> int:
        share = (self._strikes + 1) / (self._strikes + self._answers + 10)
        return min(max(ceil(log(_CHANCE) / log(share)), 2), _LONGEST_BY_CHANCE)

    def _end_outage(self, now: float, streak: _Streak, is_proven: bool) -> None:
        self._streak, self._last_outage = None, streak.last_refusal - streak.began
        streak.cost = 0.0 if is_proven else now - streak.began
        self._hold_used += streak.cost
        self._has_waited_in_vain &= not (is_proven and streak.is_in_vain)
        for key in streak.pages.keys() & self._pages.keys():
            self._pages[key].outage = streak
            self._pages[key].strikes += self._last_outage < _BRIEF_OUTAGE
        is_suspect = streak.clean_pages < len(streak.pages) / 2
        if not streak.is_in_vain:
            self._longest_outage = max(self._longest_outage, now - streak.began)
            self._throttle.recovered(now, streak.last_refusal, is_suspect)
        elif not is_suspect and now - streak.began > 2 * self._longest_outage:
            self._throttle.forget_windows()  # a window would have ended by now

    def _strike_pages(self, now: float, streak: _Streak, sent: float, worked: int) -> None:
        """End a streak that was no outage, since a request that was sent at `sent` has worked."""
        later = {page: at for page, at in streak.pages.items() if at > sent}
        for page in streak.pages.keys() - later.keys():
            self._strikes += 1
            if page != worked:
                self._page(page).strikes += 1
        self._streak = None
        if later:
            self._streak = _Streak(now, later, len(later), len(later), max(later.values()))
        self._waiting_until = min(self._waiting_until, now)
        self.probing = self.probing and now < self._ordered_until

    def _page(self, key: int) -> _Page:
        page = self._pages.get(key)
        if page is None:
            if len(self._pages) >= _PAGES_REMEMBERED:
                del self._pages[next(iter(self._pages))]
            page = self._pages[key] = _Page()
        return page
