"""Finding the rate that a host accepts, from its failures alone.

When failures become frequent, and some of those pages prove to be good, we take the rate of
successes as the host's *limit*. We go on a little under it, and then climb ever faster until
failures come again or the host is at full speed, much as TCP CUBIC does. From one such slowing to
the next is a *cycle*. It begins and ends with a failure, so behind a limiter its successes per
second are that limiter's rate. Time in which the crawl has no request for the host counts for no
cycle.

Random errors and broken pages, the *noise*, come at any rate, so a limit is kept only while it is
seen to help. A new limit, or one that has moved, is put to a *trial*: a few requests well below it.
Their failures measure the noise. Unless the trial fails far less often than we did before we slowed
down, we go back to the limit of the last trial, or to full speed if there was none. `Trust` says
how far a limit has been tested.

After an outage we guess a low limit, unless the outages show a quota (counts.py).
benchmarks/backoff.py measures the constants.
"""

from enum import Enum, auto
from math import inf

from .counts import FEW, Count, Noise, Quota

# We slow down once the host has failed `_EXCESS` requests more than the share that we tolerate.
_EXCESS = 1.5
_EXCESS_AT_FULL_SPEED = 4.0
_EXCESS_OVER_A_SURE_LIMIT = 0.5
_EXCESS_PER_NOISE = 20.0
_PROOFS = 2  # more than this many recent failures must be those of good pages
_MOST_PROOFS_BY_CHANCE = 0.3  # for each success, however much noise there is
_PLAINLY_TOO_FAST = 0.6  # a share of failures
_EVERY_SECOND = 0.45

_TRIAL_RATE = 0.8  # of what the host has served
_TRIAL_REQUESTS = 30
_TRIAL_FAILURES = 12
_TRIAL_SECONDS = 100.0
_FALLEN = 0.85  # outside these multiples of the last trial's limit, a limit has moved
_RISEN = 2.0
_MOST_FALL = 5.0  # at one slowing. A broken section would otherwise get a very slow trial.
_MEMORY_PER_NOISE = 600.0  # earlier cycles weigh as so many requests beside the last one

# The climb goes in stages. The rate begins `_DIP` under the limit, reaches it after one stage, and
# is free after `_STAGES`. Each success is a step, which is longer the less we trust the limit.
_DIP = 0.05
_STAGES = 6.0
_FAR_OVER = 3.0  # at this stage the rate is five times the limit
_LONGEST_STAGE = 150.0
_STEP = 0.012
_STEP_PER_NOISE = 0.05
_STEP_IF_UNSURE = 0.06
_STEP_IF_GUESSED = 0.1
_FIRST_GUESS = 5.0  # in requests a second
_LEAST_SERVED = 0.5  # of the rate that a delay allows, when we first slow down
_LOWEST_RATE = 1 / 60


class Trust(Enum):
    NONE = auto()  # there is no limit, or only the guess after an outage
    ROUGH = auto()  # it was measured, but has had no trial
    TRIED = auto()  # it has had a trial, and we climb quickly to see whether failures come back
    SURE = auto()  # they came back near it, or its trial had none at all


class Throttle:
    """Owns one host's rate limit, as far as we know one."""

    def __init__(self, successes: int = 0) -> None:
        """Take how many successes the host has given so far."""
        self.delay = 0.0  # what requests wait even at full speed, as of the last failure
        self.left_full_speed_at = -inf
        self._limit = self._rate = inf  # in requests a second
        self._limit_tried = inf  # the outcome of the last trial
        self._trust = Trust.NONE
        self._stage = 0.0
        self._trial: Count | None = None
        self._changed_at = -inf  # a request that left earlier says nothing about the present rate

        self._noise = Noise()
        self._quota = Quota(successes)
        self._cycle = Count()
        self._last_cycle = Count()
        self._served = self._share_failed = 0.0  # in the last cycle
        self._excess = 0.0  # failures beyond the share that we tolerate
        self._latest = Count()  # the responses since the excess began
        self._rate_failed = inf  # our rate when it began
        self._proofs = 0.0  # recent failures of good pages. Each success takes a little off.
        # A host that fails from the start is likely to have a limiter, so one proof is enough.
        self._proofs_granted = max(_PROOFS - successes / FEW, 0.0)
        self._successes_in_a_row = 0
        self._last_response = inf  # before the first, no time counts as idle

    @property
    def gap(self) -> float:
        """The least time between the sending of two requests."""
        return 1 / self._rate

    @property
    def is_limited(self) -> bool:
        """Whether we have measured a limit."""
        return self._trust is not Trust.NONE

    @property
    def is_sure(self) -> bool:
        """Whether the limit has stood its tests, and so is hardly the work of broken pages."""
        return self._trust is Trust.SURE

    @property
    def is_in_doubt(self) -> bool:
        """Whether we have slowed down, to a rate that is not sure and that no trial is testing."""
        return self.gap > 0 and not (self.is_sure or self._trial)

    @property
    def has_slowed_in_vain(self) -> bool:
        return self.left_full_speed_at > -inf and not self.gap

    @property
    def wants_proof(self) -> bool:
        """Whether we may soon slow down, provided that the pages which fail are good."""
        return self._excess > _EXCESS and not self.is_limited and self._proofs <= _PROOFS

    @property
    def wants_canary(self) -> bool:
        """Whether retries are slow to bring that proof, under a delay of the user's or the site's.

        A retry takes the place that its failure has freed, so a limiter that rejects every second
        request may reject each retry too. A few canaries straight after a success show that. More
        would only add to the cost of a broken section.
        """
        seen = self._latest
        is_due = seen.share >= _EVERY_SECOND and FEW < seen.failures <= 3 * FEW
        is_due = is_due and self._successes_in_a_row == 1
        return is_due and self.delay > 0 and not self.gap and self.wants_proof

    # Responses

    def prove(self, weight: int = 1) -> None:
        """Note that a page which has just failed is good. A canary or a 429 weighs double."""
        self._proofs = min(self._proofs + weight, 2 * _PROOFS)

    def begin_response(self, now: float, sent: float, paused_until: float) -> None:
        """Begin with this at each response. A host that was asked nothing has not been slow."""
        could_leave = max(self._last_response, paused_until) + max(self.gap, self.delay)
        idle = max(sent - could_leave - 1, 0.0)
        self._cycle.since += idle
        self._quota.window.since += idle
        self._last_response = now

    def failed(self, now: float, sent: float, is_late_retry: bool, is_proven: bool) -> None:
        """A *late retry* is for a page that failed long ago. A *proven* page is a good one."""
        self._successes_in_a_row = 0
        if is_late_retry and self._expects_broken_pages:
            self.pass_over(now)
            return
        if sent < self._changed_at:
            return
        if not (self._excess or self.gap):  # older proofs show only that there are random errors
            self._proofs = self._proofs_granted
        if is_proven:
            self.prove(2)
        if is_proven and self.is_limited and not (self._stage or self._trial):
            # Late retries keep us at the foot of the climb, and even there a good page has failed.
            self._limit = max(self._limit * (1 - _DIP), min(self._served, self._limit))
            self._climb_to(0.0)
        if not (self._excess or self._trial):
            self._latest = Count(now)
            self._rate_failed = self._rate
        self._latest.failures += 1
        self._cycle.failures += 1
        # A trial takes its failures from here at the next success, so an outage is never noise.
        self._excess += 1 if self._trial else 1 - self._noise.tolerated

    def failed_anyway(self) -> None:
        """Note the failure of a page that fails at any rate.

        It has used up its part of a limit if it was let through. We take it to have fared as the
        last request did that we could judge.
        """
        if not self._successes_in_a_row:
            return
        self._count_as_served()
        if self.gap and not self._trial:
            self._climb()

    def _count_as_served(self) -> None:
        for count in self._cycle, self._quota.window, self._latest:
            count.successes += 1

    def count_success(self) -> None:
        self._count_as_served()
        by_chance = 1 / FEW + min(self._noise.share, _MOST_PROOFS_BY_CHANCE)
        self._proofs = max(self._proofs - by_chance, 0.0)
        self._proofs_granted = max(self._proofs_granted - 1 / FEW, 0.0)

    def succeeded(self, now: float, sent: float) -> None:
        """Note a success. We slow down only then, so an outage does not pass for a low limit."""
        self.count_success()
        self._successes_in_a_row += 1
        self._noise.note_run(self._successes_in_a_row)
        if sent < self._changed_at:
            return
        if self._trial:
            self._go_on_with_trial(now, self._trial)
        elif self._excess <= self._most_excess or sent <= self._latest.since:
            self._excess = max(self._excess - self._noise.tolerated, 0.0)
            self._climb()
        elif not self.wants_proof:
            self._slow_down(now)
        elif self._latest.successes > _TRIAL_REQUESTS:
            self._excess = 0.0  # no proof has come, so those were broken pages
        else:
            self._climb()

    def recovered(self, now: float, last_failure: float) -> None:
        """Note the first success after an outage."""
        self.count_success()
        self._cycle = Count(now)
        had_quota = self._quota.first_rate > 0
        if served := self._quota.end_window(now, last_failure):
            self._served = served
            limit = self._with_noise(served)
            if self.is_sure:  # what a window leaves unused is lost, so its mean is low
                limit = _towards(limit, self._rate, 0.2)
            self._limit_tried = limit
            self._set_limit(now, limit, Trust.SURE if self._quota.size >= FEW else Trust.TRIED)
            return
        guess = max(_FIRST_GUESS, self._with_noise(self._latest.rate(now)))
        if had_quota or guess < self._limit:
            self._set_limit(now, guess, Trust.NONE)
        else:
            trust = Trust.TRIED if self.is_sure else self._trust
            self._set_limit(now, self._limit, trust)

    # Late retries. Scrapy retries broken pages together at the end of a crawl, where they would
    # pass for a limiter.

    @property
    def _expects_broken_pages(self) -> bool:
        return not self.gap or not (self._noise.is_slight or self._trust is Trust.ROUGH)

    @property
    def _has_outrun_limit(self) -> bool:
        """Whether we are far over a new limit, and noise could not hide a limiter's failures."""
        is_far_over = self._trust is Trust.TRIED and self._stage > _FAR_OVER
        return is_far_over and self._noise.share < _EVERY_SECOND

    def pass_over(self, now: float) -> None:
        """Count a failure as let through. A page that may be good must not have to test a limit."""
        for count in self._cycle, self._quota.window:
            count.successes += 1 - self._noise.share
        if self._trial:  # which would measure only these pages
            self._set_limit(now, self._limit, self._trust)
        if self.is_limited and not self._has_outrun_limit:
            self._climb_to(0.0)
        elif self.gap:
            self._climb()
        else:
            self._excess = 0.0

    # Slowing down

    @property
    def _most_excess(self) -> float:
        most = _EXCESS if self.gap else _EXCESS_AT_FULL_SPEED
        if self.is_sure and self._stage >= 1:
            most = _EXCESS_OVER_A_SURE_LIMIT
        most += _EXCESS_PER_NOISE * self._noise.share * (1 - self._noise.share)
        seen = self._cycle if self.gap else self._latest
        return max(most, FEW) if seen.successes < FEW else most

    def _with_noise(self, served: float) -> float:
        """Return the rate that the host lets through, with the requests that noise then fails."""
        return served / (1 - self._noise.share)

    @property
    def _limit_found(self) -> float:
        """The limit that the last cycle shows.

        A limiter that allows bursts rejects late, and then the cycle's mean rate is its limit. One
        that allows none rejects as soon as we pass it. We go between the two.
        """
        mean = self._with_noise(self._served)
        if self._rate_failed == inf:
            return mean
        return min(_towards(mean, self._rate_failed, 0.4), self._rate_failed)

    def _slow_down(self, now: float) -> None:
        """End the cycle, and begin a trial or set a limit."""
        seen = self._cycle if self.gap else self._latest
        served = seen.rate(now)
        # A limiter serves the same rate however slowly we ask. Broken pages fail the same share.
        is_futile = served < self._served / 2 and seen.share >= self._share_failed * 0.9
        is_futile = is_futile and self._trust is Trust.ROUGH and self._proofs <= _PROOFS
        is_too_fast = self._latest.share >= _PLAINLY_TOO_FAST
        if is_too_fast and self._latest.successes > 1:
            self._rate_failed = inf  # it was far over the limit, and so tells nothing of it
        if self._limit_tried < inf:
            served = max(served, self._limit_tried / _MOST_FALL)
        if self.is_sure:  # a run of broken pages ends a cycle early
            weight = seen.requests / (seen.requests + _MEMORY_PER_NOISE * self._noise.share)
            served = served**weight * self._served ** (1 - weight)
        self._served = served
        self._last_cycle = seen
        # A rough limit has had no trial, so that must also beat the share which led to the limit.
        earlier = self._share_failed if self._trust is Trust.ROUGH else 0.0
        self._share_failed = max(seen.share, earlier)
        self._cycle = Count(now)
        self._proofs = 0.0
        if not self.gap:
            self._leave_full_speed(now, is_too_fast)
        elif is_futile:
            self._noise.learn(seen)
            self._set_limit(now, inf, Trust.NONE)
        elif _FALLEN < self._limit_found / self._limit_tried < _RISEN:
            self._set_limit(now, self._limit_found, Trust.SURE if self._stage >= 1 else self._trust)
        else:
            self._begin_trial(now)

    def _leave_full_speed(self, now: float, is_too_fast: bool) -> None:
        self.left_full_speed_at = now
        # A crawl that has had little work for this host has asked more slowly than it can. The host
        # would have served the same share of a faster one, unless it has a limit. A long run of
        # failures may be a broken section, so it counts for no more than a short one.
        least = min(_FIRST_GUESS, max(1 - self._share_failed, _LEAST_SERVED) / (self.delay + 1e-3))
        served = max(self._served, least)
        if is_too_fast:  # those few successes may be a burst, so a trial could be too fast as well
            self._set_limit(now, self._with_noise(served), Trust.ROUGH)
        else:
            self._served = served
            self._begin_trial(now)

    def _begin_trial(self, now: float) -> None:
        if self._trust is Trust.NONE:
            self._trust = Trust.ROUGH
        self._trial = Count(now)
        self._changed_at = now
        self._excess = 0.0
        self._rate = max(min(self._served, self._rate) * _TRIAL_RATE, _LOWEST_RATE)

    def _go_on_with_trial(self, now: float, trial: Count) -> None:
        trial.successes += 1
        trial.failures += self._excess
        has_met_broken_run = self._excess >= _TRIAL_FAILURES
        self._excess = 0.0
        is_enough = trial.requests >= _TRIAL_REQUESTS or trial.failures >= _TRIAL_FAILURES
        if not (is_enough or (trial.requests >= FEW and now > trial.since + _TRIAL_SECONDS)):
            return
        # That run is over, and so much noise would hide any limiter from then on.
        if not has_met_broken_run:
            self._noise.learn(trial)
        trust = Trust.TRIED
        if trial.share < self._share_failed / 2:
            self._limit_tried = self._limit_found
            if self._limit < inf and not trial.failures:
                trust = Trust.SURE
        else:  # slowing down has not helped
            self._limit_tried = max(self._limit_tried, self._limit)
            if self.is_sure:  # the limit fell because we had put the noise too low
                self._noise.learn(self._last_cycle)
            self._cycle = Count(now)
        self._set_limit(now, self._limit_tried, trust)

    # Climbing

    def _set_limit(self, now: float, limit: float, trust: Trust) -> None:
        self._limit = max(limit, _LOWEST_RATE)
        self._trust = trust
        self._trial = None
        self._changed_at = now
        self._excess = 0.0
        self._climb_to(0.0)

    def _climb(self) -> None:
        step = _STEP_IF_UNSURE if self.is_limited else _STEP_IF_GUESSED
        if self.is_sure:
            step = _STEP + _STEP_PER_NOISE * self._noise.share
        self._climb_to(self._stage + max(step, self.gap / _LONGEST_STAGE))

    def _climb_to(self, stage: float) -> None:
        if stage > _STAGES or self._limit == inf:
            stage = 0.0
            self._limit = inf
            self._trust = Trust.NONE
        if self._trust is Trust.NONE:
            self._limit_tried = inf
        self._stage = stage
        self._rate = self._limit * (1 + _DIP * (stage**4 - 1))


def _towards(rate: float, other: float, weight: float) -> float:
    """Return a weighted geometric mean, in which `other` counts as one to two times `rate`."""
    return rate * float(min(max(other / rate, 1.0), 2.0) ** weight)
