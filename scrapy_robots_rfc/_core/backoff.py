"""What a host's refusals (429, 503) mean for its pace."""

from collections.abc import Hashable
from math import inf
from typing import NamedTuple

from .easing import Easing
from .lifetime import DAY
from .options import Options
from .refresh import REST_AFTER_GIVING_UP

_FIRST_STEP = 1.0
_LONGEST_STEP = 60.0
_QUIET = 60.0  # without a refusal, after which the step is forgotten and the episode is over
_ANSWERS_TO_FORGET_STEP = 5
_PAGES_REMEMBERED = 1000
_PAGES_REMEMBERED_FOR = 600.0
# 429 is about the rate and not the page, so it takes more to lay the blame on one.
_STRIKES_TO_BLAME = {429: 10}
_FEW = 3  # a streak of more pages than this was an outage, and says nothing against them
_LOOK_AGAIN = 0.1


class Refusal(NamedTuple):
    """A response that asks us to slow down."""

    page: Hashable  # the same for each retry of a request
    status: int
    sent: float
    retry_after: float | None
    handled: bool = False  # the spider takes this status itself


class Setback(NamedTuple):
    """What a refusal led to."""

    pause: float  # from now; 0 if there is none
    retries_used: int = 1  # of the request's RETRY_TIMES
    new_episode: bool = False
    dropping: float = 0.0  # for how long the host is given up, if this refusal decided that
    goes_last: bool = False  # the retry must let another page show whether the host works


class Backoff:
    """One host's pause, the probe that follows it, and the way back to full speed.

    A streak is a run of refusals with no good answer. An event is the refusal that starts a
    pause, with the answers to the requests that were already in flight.
    """

    def __init__(self) -> None:
        self.paused_until = -inf
        self.dropping_until = -inf
        self.probing = False
        self.last_sent = -inf
        self._easing: Easing | None = None
        self._step = 0.0
        self._event = -inf
        self._streak_began = -inf
        self._streak: set[int] = set()  # of its pages
        self._strikes: dict[int, int] = {}  # by page: how often it failed while others worked
        # Responses with a Retry-After whose status is not yet known, and until when they ask.
        self.warnings: dict[object, float] = {}

    def gap(self, now: float) -> float:
        """Return the least time between the sending of two requests."""
        return 1 / self._easing.rate(now) if self._easing else 0.0

    def not_before(self, now: float) -> float:
        due = max(self.paused_until, self.last_sent + self.gap(now))
        return max(due, now + _LOOK_AGAIN) if self._is_warned(now) else due

    def is_stopped(self, now: float) -> bool:
        return now < self.paused_until or now < self.dropping_until or self._is_warned(now)

    def is_slowing(self, now: float) -> bool:
        return self.is_stopped(now) or self.probing or self.gap(now) > 0

    def is_forgettable(self, now: float) -> bool:
        ended = max(self.paused_until, self.dropping_until)
        return now > ended + _PAGES_REMEMBERED_FOR and not self.warnings

    def refused(self, now: float, refusal: Refusal, options: Options) -> Setback:
        ended = max(self.paused_until, self.dropping_until)
        new_episode = now > ended + _QUIET and refusal.sent > ended + _QUIET
        asked = min(max(refusal.retry_after or 0, 0), DAY)
        if refusal.handled:
            asked = min(asked, options.max_crawl_delay)
            if asked:
                self.paused_until = max(self.paused_until, now + asked)
                self._event, self.probing = now, True
            else:
                self.failed(refusal.sent)
            return Setback(asked, new_episode=new_episode and asked > 0)

        was_dropping = now < self.dropping_until
        if new_episode:
            self._step = 0.0
            self._streak.clear()
        self._pause_as_asked(now, asked, options)
        goes_last = hash(refusal.page) in self._streak
        if used := self._blame_on_page(refusal):
            self.paused_until = max(self.paused_until, now + _FIRST_STEP)
        else:
            self._blame_on_host(now, refusal, options.hold)
            used = int(now < self.dropping_until)
        dropping = 0.0 if was_dropping else max(self.dropping_until - now, 0.0)
        return Setback(self.paused_until - now, used, new_episode, dropping, goes_last)

    def told(self, now: float, seconds: float, options: Options) -> None:
        """Keep a pause that another process was asked for."""
        self._pause_as_asked(now, seconds, options)
        self.probing = True
        self._event = now
        if not self.gap(now):
            self._easing = Easing(self.paused_until)

    def answered(self, sent: float) -> None:
        """Note a response that is no refusal."""
        if sent > self._event:
            self.probing = False
            if self._easing:
                self._easing.answers += 1
        elif len(self._streak) > 1:  # it slipped in before an outage
            return
        for page in self._streak if len(self._streak) <= _FEW else ():
            self._strike(page)
        self._streak.clear()

    def failed(self, sent: float) -> None:
        """Note a request with no response. Time-outs, probed one by one, would take for ever."""
        if sent > self._event:
            self.probing = False

    def _is_warned(self, now: float) -> bool:
        return now < max(self.warnings.values(), default=-inf)

    def _pause_as_asked(self, now: float, seconds: float, options: Options) -> None:
        if seconds > options.max_crawl_delay:
            if options.clamp_crawl_delay:
                seconds = options.max_crawl_delay
            else:
                self.dropping_until = max(self.dropping_until, now + seconds)
        self.paused_until = max(self.paused_until, now + seconds)

    def _blame_on_page(self, refusal: Refusal) -> int:
        """Return the retries to charge if this page fails while others work, or else 0."""
        page, enough = hash(refusal.page), _STRIKES_TO_BLAME.get(refusal.status, 1)
        strikes = self._strikes.get(page, 0)
        if self._streak or strikes < enough:
            return 0
        self._strike(page)
        return 2 if strikes == enough else 1  # its first refusal was let off

    def _strike(self, page: int) -> None:
        self._strikes[page] = self._strikes.pop(page, 0) + 1
        if len(self._strikes) > _PAGES_REMEMBERED:
            del self._strikes[next(iter(self._strikes))]

    def _blame_on_host(self, now: float, refusal: Refusal, hold: float) -> None:
        is_event = refusal.sent > self._event
        if self._streak_began < self.dropping_until <= now:  # the rest is over: start afresh
            self._streak.clear()
            self._step = 0.0
        if not self._streak:
            self._streak_began = now
        elif is_event and now - self._streak_began >= hold:
            self.dropping_until = max(self.dropping_until, now + REST_AFTER_GIVING_UP)
        self._streak.add(hash(refusal.page))
        if not is_event:
            return
        easing = self._easing
        if easing and easing.answers >= _ANSWERS_TO_FORGET_STEP:
            self._step = 0.0
        self._step = min(2 * self._step or _FIRST_STEP, _LONGEST_STEP)
        self.paused_until = resumes = max(self.paused_until, now + self._step)
        self._easing = easing.after_refusal(now, resumes) if easing else Easing(resumes)
        self._event = now
        self.probing = True
