"""What a host's refusals (429, 503) mean for its pace."""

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
_URLS_REMEMBERED = 1000
_URLS_REMEMBERED_FOR = 600.0
# 429 is about the rate and not the page, so it takes more to lay the blame on a URL.
_STREAKS_TO_BLAME = {429: 10}


class Refusal(NamedTuple):
    """A response that asks us to slow down."""

    url: str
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
        self._streak: set[int] = set()  # of its URLs, two are enough to tell
        self._good = 0
        self._urls: dict[int, tuple[int, int]] = {}  # `_good` at its refusal, earlier streaks

    def gap(self, now: float) -> float:
        """Return the least time between the sending of two requests."""
        return 1 / self._easing.rate(now) if self._easing else 0.0

    def not_before(self, now: float) -> float:
        return max(self.paused_until, self.last_sent + self.gap(now))

    def is_slowing(self, now: float) -> bool:
        stopped = now < self.paused_until or now < self.dropping_until
        return stopped or self.probing or self.gap(now) > 0

    def is_forgettable(self, now: float) -> bool:
        return now > max(self.paused_until, self.dropping_until) + _URLS_REMEMBERED_FOR

    def refused(self, now: float, refusal: Refusal, options: Options) -> Setback:
        ended = max(self.paused_until, self.dropping_until)
        new_episode = now > ended + _QUIET and refusal.sent > ended + _QUIET
        asked = min(max(refusal.retry_after or 0, 0), DAY)
        if refusal.handled:
            asked = min(asked, options.max_crawl_delay)
            if asked:
                self.paused_until = max(self.paused_until, now + asked)
            return Setback(asked, new_episode=new_episode and asked > 0)

        was_dropping = now < self.dropping_until
        if new_episode:
            self._step = 0.0
            self._streak.clear()
        self._pause_as_asked(now, asked, options)
        if used := self._blame_on_url(refusal):
            self.paused_until = max(self.paused_until, now + _FIRST_STEP)
        else:
            self._blame_on_host(now, refusal, options.hold)
            used = int(now < self.dropping_until)
        dropping = 0.0 if was_dropping else max(self.dropping_until - now, 0.0)
        return Setback(self.paused_until - now, used, new_episode, dropping)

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
        self._good += 1
        self._streak.clear()

    def failed(self, sent: float) -> None:
        """Note a request with no response. Time-outs, probed one by one, would take for ever."""
        if sent > self._event:
            self.probing = False

    def _pause_as_asked(self, now: float, seconds: float, options: Options) -> None:
        if seconds > options.max_crawl_delay:
            if options.clamp_crawl_delay:
                seconds = options.max_crawl_delay
            else:
                self.dropping_until = max(self.dropping_until, now + seconds)
        self.paused_until = max(self.paused_until, now + seconds)

    def _blame_on_url(self, refusal: Refusal) -> int:
        """Return the retries to charge if this URL fails while others work, or else 0."""
        key = hash(refusal.url)
        good, streaks = self._urls.pop(key, (self._good, 0))
        streaks += good < self._good
        enough = _STREAKS_TO_BLAME.get(refusal.status, 1)
        charge = 0
        if streaks >= enough and not self._streak:
            charge = 2 if streaks == enough else 1  # its first refusal was let off
            streaks += 1
        self._urls[key] = self._good, streaks
        if len(self._urls) > _URLS_REMEMBERED:
            del self._urls[next(iter(self._urls))]
        return charge

    def _blame_on_host(self, now: float, refusal: Refusal, hold: float) -> None:
        is_event = refusal.sent > self._event
        if self._streak_began < self.dropping_until <= now:  # the rest is over: start afresh
            self._streak.clear()
            self._step = 0.0
        if not self._streak:
            self._streak_began = now
        elif is_event and now - self._streak_began >= hold:
            self.dropping_until = max(self.dropping_until, now + REST_AFTER_GIVING_UP)
        if len(self._streak) < 2:
            self._streak.add(hash(refusal.url))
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
