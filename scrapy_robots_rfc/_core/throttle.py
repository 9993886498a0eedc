"""Finding the rate that a host accepts, from its refusals alone.

When refusals become frequent, we take the rate of good answers as the host's *limit*. We go on a
little under it, and then climb ever faster until refusals come again or the host is at full speed,
much as TCP CUBIC does. From one such slowing to the next is a *cycle*. It begins and ends with a
refusal, so behind a rate limiter its good answers per second are that limiter's rate.

Random refusals and broken pages come at any rate. We call their share the *noise*, and measure it
in a *trial*: a few requests well below a rate that the host has just served. If the trial is
refused about as often as the cycle before it, slowing down does not help, and is undone. After
that, only refusals beyond the noise count.

benchmarks/backoff.py measures the constants.
"""

from dataclasses import dataclass
from math import inf

# We slow down once the host has refused `_EXCESS` requests more than the share that we tolerate.
# Both grow with the noise, so that chance alone seldom gets there.
_TOLERATED, _TOLERATED_PER_NOISE = 0.05, 0.4
_EXCESS, _EXCESS_OVER_THE_LIMIT, _EXCESS_AT_FULL_SPEED = 1.5, 0.5, 4.0
_EXCESS_PER_NOISE = 25.0
_FEW = 8  # answers, which say little about a rate. We spend as many refusals on waiting for more.
_PLAINLY_A_LIMIT, _ANSWERS_IN_A_RUN = 0.6, 3  # a share of refusals, and the answers among them

# A trial runs at this share of the rate served. It is due when the limit has fallen by as much.
_TRIAL_RATE = 0.8
_TRIAL_REQUESTS, _TRIAL_REFUSALS = 30, 12
_LITTLE_NOISE, _MOST_NOISE = 0.02, 0.9
# Each refusal makes the trials so far count for less, until it is time for a new one.
_FADING, _ENOUGH_TRIED = 0.98, 20

# The rate begins `_DIP` under the limit, and reaches it after one stage.
_DIP = 0.05
_STAGES = 6.0
_STAGES_PER_ANSWER, _STAGES_PER_NOISE, _STAGES_PER_ANSWER_IF_UNSURE = 0.012, 0.15, 0.1
_LONGEST_STAGE = 150.0

_FIRST_GUESS = 5.0  # requests a second, while nothing is known of a limit
_LOWEST_RATE = 1 / 60
_LONGEST_WINDOW, _QUOTA_SPREAD = 600.0, 3
_LONGEST_IDLE = 5.0  # a longer time between two answers is the crawl's doing, not the host's


@dataclass(slots=True)
class _Count:
    """The good answers and the refusals since a moment."""

    since: float = -inf
    answers: float = 0
    refusals: float = 0

    @property
    def requests(self) -> float:
        return self.answers + self.refusals

    @property
    def share(self) -> float:
        return self.refusals / (self.requests or 1)

    def rate(self, until: float) -> float:
        return self.answers / max(until - self.since, 1e-3)


class Throttle:
    """One host's rate limit, as far as we know one.

    `is_suspect` says that a request is for a page that has failed while others worked.
    """

    def __init__(self, answers: int = 0) -> None:
        """Take how many good answers the host has given so far."""
        self.has_windows = False  # its limit was found from outages that come again and again
        self._quota = 0.0  # the good answers before the last outage, and after the one before
        self.limit = self._rate = inf  # in requests a second
        self._stage = self._stages_per_answer = 0.0
        self._slowed = self._last_answer = -inf
        self._cycle = _Count(answers=answers)
        self._excess = 0.0
        self._run = _Count()  # since the first of the refusals that `_excess` counts
        self._refused_at = inf  # the rate at that refusal
        self._trial: _Count | None = None
        self._tried = _Count()  # all trials together
        # The limit after the last trial, to which an undoing goes back. A limit well below it calls
        # for a new trial, so infinity asks for one at once, and 0 for none.
        self._limit_tried = 0.0
        self._served = self._share_refused = 0.0  # in the last cycle

    @property
    def gap(self) -> float:
        """The least time between the sending of two requests."""
        return 1 / self._rate

    def refused(self, now: float, sent: float, is_suspect: bool) -> None:
        if not self._is_evidence(sent, is_suspect):
            return
        if not self._excess:
            self._run, self._refused_at = _Count(now), self._rate
        self._run.refusals += 1
        self._cycle.refusals += 1
        if self._trial:
            self._excess += 1  # the trial counts it at the next good answer, if this is no outage
        else:
            self._excess += 1 - self._tolerated
            self._tried.refusals *= _FADING
            self._tried.answers *= _FADING

    def answered(self, now: float, sent: float, is_suspect: bool) -> None:
        """Note a good answer. The rate changes only then, so an outage does not lower it."""
        self._count_answer(now)
        if not self._is_evidence(sent, is_suspect):
            if sent >= self._slowed:  # good answers are rare among such retries, at any rate
                self._cycle = _Count(now)
        elif self._trial:
            self._go_on_with_trial(now, self._trial)
        elif self._is_refused_too_often() and sent > self._run.since:
            self._slow_down(now)
        else:
            self._excess = max(self._excess - self._tolerated, 0.0)
            self._climb_to(self._stage + max(self._stages_per_answer, self.gap / _LONGEST_STAGE))

    def recovered(self, now: float, last_refusal: float, is_suspect: bool) -> None:
        """Note the first good answer after an outage."""
        self._count_answer(now)
        if not self._is_evidence(now, is_suspect):
            self._excess = 0.0
            return
        ended, self._limit_tried = (last_refusal + now) / 2, 0.0
        cycle, self._cycle = self._cycle, _Count(ended)
        quota, self._quota = self._quota, cycle.answers
        if not self.gap and now - cycle.since > _LONGEST_WINDOW:
            self.has_windows = False
            self._set_limit(now, _FIRST_GUESS, is_sure=False)  # one outage shows no rate
            return
        # Outages that come again may be a limit for each window of time. Such a limiter serves
        # about as many requests before each, unlike a host that merely goes down twice.
        is_sure = self.has_windows = cycle.answers >= max(_FEW, quota / _QUOTA_SPREAD)
        self._served = max(cycle.rate(ended), 0.0 if is_sure else min(self.limit, _FIRST_GUESS) / 3)
        self._set_limit(now, self._limit_found, is_sure)

    def forget_windows(self) -> None:
        """Go back to full speed, since what looked like a limiter's windows was broken pages."""
        if self.has_windows:
            self.has_windows, self._cycle = False, _Count()
            self._set_limit(self._slowed, inf, is_sure=False)

    @property
    def _noise(self) -> float:
        return min(self._tried.share, _MOST_NOISE)

    @property
    def _limit_found(self) -> float:
        return self._served / (1 - self._noise)

    @property
    def _tolerated(self) -> float:
        return self._noise + (_TOLERATED + _TOLERATED_PER_NOISE * self._noise) * (1 - self._noise)

    def _count_answer(self, now: float) -> None:
        if not self._excess and self._last_answer > -inf:
            self._cycle.since += max(now - self._last_answer - self.gap - _LONGEST_IDLE, 0)
        self._last_answer = now
        self._cycle.answers += 1
        self._run.answers += 1

    def _is_evidence(self, sent: float, is_suspect: bool) -> bool:
        """Whether a request says something about the rate that holds now.

        Scrapy retries broken pages together at the end of a crawl, and they fail at any rate. So
        on a noisy host such retries count for nothing, and are sent no faster than the limit.
        """
        if is_suspect and self._noise > _LITTLE_NOISE:
            self._climb_to(min(self._stage, 1.0))
            return False
        return sent >= self._slowed

    def _is_refused_too_often(self) -> bool:
        if self.gap:
            most, seen = _EXCESS if self._stage < 1 else _EXCESS_OVER_THE_LIMIT, self._cycle
        else:
            most, seen = _EXCESS_AT_FULL_SPEED, self._run
        most += _EXCESS_PER_NOISE * self._noise * (1 - self._noise)
        return self._excess > (max(most, _FEW) if seen.answers < _FEW else most)

    def _slow_down(self, now: float) -> None:
        cycle, run, self._cycle = self._cycle, self._run, _Count(now)
        is_outrun = run.share >= _PLAINLY_A_LIMIT
        if not self.gap:
            seen, self._limit_tried = run, 0.0 if is_outrun else inf
            served = self._served = max(run.rate(now), _FIRST_GUESS)
        elif is_outrun and run.answers >= _ANSWERS_IN_A_RUN:  # the cycle's end shows the rate best
            seen = run
            served = self._served = run.rate(now)
        else:
            # A limiter that allows bursts refuses late, and then the cycle's mean rate is its
            # limit. One that allows none refuses as soon as we pass it. We go between the two.
            seen, served = cycle, cycle.rate(now)
            beyond = self._refused_at * (1 - self._noise) / served
            self._served = served * min(max(beyond, 1.0), 2.0) ** 0.4
        self._share_refused = seen.share
        has_fallen = self._limit_found < self._limit_tried * _TRIAL_RATE
        if has_fallen or (self.gap and self._tried.requests < _ENOUGH_TRIED):
            self._trial, self._slowed, self._excess = _Count(now), now, 0.0
            self._rate = max(min(served, self._rate) * _TRIAL_RATE, _LOWEST_RATE)
        else:
            self._set_limit(now, self._limit_found, is_sure=self.limit < inf)

    def _go_on_with_trial(self, now: float, trial: _Count) -> None:
        for count in trial, self._tried:
            count.answers, count.refusals = count.answers + 1, count.refusals + self._excess
        self._excess = 0.0
        if trial.requests >= _TRIAL_REQUESTS or trial.refusals >= _TRIAL_REFUSALS:
            limit = self._limit_found
            if trial.share >= self._share_refused / 2:  # slowing down has not helped
                limit, self._cycle = max(limit, self.limit, self._limit_tried), _Count(now)
            self._limit_tried = limit
            self._set_limit(now, limit, is_sure=self.limit < inf)

    def _set_limit(self, now: float, limit: float, is_sure: bool) -> None:
        self.limit, self._trial = max(limit, _LOWEST_RATE), None
        self._slowed, self._excess = now, 0.0
        slowly = _STAGES_PER_ANSWER + _STAGES_PER_NOISE * self._noise
        self._stages_per_answer = min(slowly if is_sure else inf, _STAGES_PER_ANSWER_IF_UNSURE)
        self._climb_to(0.0)

    def _climb_to(self, stage: float) -> None:
        if self._trial:
            return
        if stage > _STAGES or self.limit == inf:
            stage, self.limit = 0.0, inf
        self._stage, self._rate = stage, self.limit * (1 + _DIP * (stage**4 - 1))
