"""Finding the rate that a host accepts, from its failures alone.

When failures become frequent, and one of those pages proves to be good, we take the rate of
successes as the host's *limit*. We go on a little under it, and then climb ever faster until
failures come again or the host is at full speed, much as TCP CUBIC does. From one such slowing to
the next is a *cycle*. It begins and ends with a failure, so behind a limiter its successes per
second are that limiter's rate. Time in which the crawl has no request for the host counts for no
cycle.

Random errors come at any rate. We call their share the *noise*, and measure it in a *trial*: a few
requests well below the rate that the host seems to serve. If the trial fails about as often as the
cycle before it, slowing down does not help, and is undone. After that, only failures beyond the
noise count.

Some limiters allow a quota of requests in each *window* of time, and look like an outage that comes
after the same number of successes each time. The rate from one such outage to the next is the
limit.

benchmarks/backoff.py measures the constants.
"""

from dataclasses import dataclass
from math import inf

# We slow down once the host has failed `_EXCESS` requests more than the share that we tolerate.
# That number is smaller once we have climbed over the limit, where failures are to be expected,
# and larger at full speed. The share and the number grow with the noise, so that chance alone
# seldom slows a host.
_TOLERATED = 0.05
_TOLERATED_PER_NOISE = 0.4
_EXCESS = 1.5
_EXCESS_PER_NOISE = 25.0
_FEW = 8  # fewer successes than this show no rate
_PLAINLY_TOO_FAST = 0.6  # with this share of failures, the latest successes show the limit
_EVERY_SECOND = 0.45
_TRIAL_RATE = 0.8  # of what the host has served
_TRIAL_REQUESTS = 30
_FADING = 0.98  # the noise may change, so each failure multiplies the counts of past trials by this
# The climb goes in stages. The rate begins `_DIP` under the limit, reaches it after one stage, and
# is free after `_STAGES`. Each success is a step, which is longer if we are not sure of the limit.
_DIP = 0.05
_STAGES = 6.0
_LONGEST_STAGE = 150.0
_STEP = 0.012
_STEP_PER_NOISE = 0.15
_STEP_IF_UNSURE = 0.1
_FIRST_GUESS = 5.0  # in requests a second
_LOWEST_RATE = 1 / 60


@dataclass(slots=True)
class _Count:
    """The successes and the failures since a moment."""

    since: float = -inf
    successes: float = 0
    failures: float = 0

    @property
    def requests(self) -> float:
        return self.successes + self.failures

    @property
    def share(self) -> float:
        return self.failures / (self.requests or 1)

    def rate(self, until: float) -> float:
        return self.successes / max(until - self.since, 1e-3)


class Throttle:
    """One host's rate limit, as far as we know one.

    `is_late_retry` says that a request is for a page that failed long ago. Scrapy retries broken
    pages together at the end of a crawl, where they would pass for a limiter.
    """

    def __init__(self, successes: int = 0) -> None:
        """Take how many successes the host has given so far."""
        self.limit = self._rate = inf  # in requests a second
        self.delay = 0.0  # what requests wait even at full speed, as of the last failure
        self._stage = self._step = 0.0
        self._changed_at = -inf  # when a limit was last set, or a trial begun
        self.left_full_speed_at = -inf
        self.is_limited = False  # the limit was measured, and is no guess after an outage
        self._successes_in_a_row = 0
        self._last_response = inf  # before the first, no time counts as idle

        self._cycle = _Count(successes=successes)
        self._served = self._share_failed = 0.0  # in the last cycle
        self._excess = 0.0  # failures beyond the share that we tolerate
        self._latest = _Count()  # the responses since the excess began
        self._rate_failed = inf  # our rate when the excess began
        self._proofs = 0.0  # recent failures of good pages. Each success takes a little off.
        self._slowings_since_proof = inf

        self._window = _Count(successes=successes)  # since the last outage ended
        self._quota = 0.0  # the successes before the last outage
        self._window_rate = 0.0  # as first found, if there are windows

        self._trial: _Count | None = None
        self._tried = _Count()  # all trials together
        # A limit well below this calls for a new trial. If that shows that slowing down does not
        # help, we go back to this one.
        self._limit_tried = 0.0

    @property
    def gap(self) -> float:
        """The least time between the sending of two requests."""
        return 1 / self._rate

    @property
    def wants_proof(self) -> bool:
        """Whether we may soon slow down, provided that the pages which fail are good."""
        if self.is_limited:
            return self._excess > 0 and self._slowings_since_proof > 0
        return self._excess > _EXCESS and not self._has_proof

    @property
    def wants_canary(self) -> bool:
        """Whether retries are slow to bring that proof, under a delay of the user's or the site's.

        A retry takes the place that its failure has freed, so a limiter that rejects every second
        request may reject each retry too. A few canaries straight after a success show that. More
        would only add to the cost of a broken section.
        """
        seen = self._latest
        is_due = seen.share >= _EVERY_SECOND and _FEW < seen.failures <= 3 * _FEW
        is_due = is_due and self._successes_in_a_row == 1
        return is_due and self.delay > 0 and not self.gap and self.wants_proof

    @property
    def _has_proof(self) -> bool:
        """At full speed, a stray error among broken pages is not enough.

        Behind a limiter we slow down once on credit, since the proof takes a retry to come.
        """
        return self._slowings_since_proof <= 1 if self.is_limited else self._proofs > 2

    def prove(self, weight: int = 1) -> None:
        """Note that a page which has just failed is good. A canary or a 429 weighs double."""
        self._proofs = min(self._proofs + weight, _FEW / 2)
        self._slowings_since_proof = 0

    def begin_response(self, now: float, sent: float, paused_until: float) -> None:
        """Begin with this at each response. A host that was asked nothing has not been slow."""
        could_leave = max(self._last_response, paused_until) + max(self.gap, self.delay)
        idle = max(sent - could_leave - 1, 0.0)
        self._cycle.since += idle
        self._window.since += idle
        self._last_response = now

    def failed(self, now: float, sent: float, is_late_retry: bool, is_proven: bool) -> None:
        self._successes_in_a_row = 0
        if not self.is_limited:
            self._climb_to(self._stage + self._step)
        elif is_late_retry:  # it has few tries left, and those should not test the limit
            self._climb_to(0.0)
        if not self._is_evidence(sent, is_late_retry):
            return
        if not self._excess:
            self._latest = _Count(now)
            self._rate_failed = self._rate
        if is_proven:
            self.prove(2)
        self._latest.failures += 1
        self._cycle.failures += 1
        if self._trial:
            # The trial takes its failures from here at the next success, so that those of an outage
            # are never counted as noise.
            self._excess += 1
        else:
            self._excess += 1 - self._tolerated
            self._tried.failures *= _FADING
            self._tried.successes *= _FADING

    def succeeded(self, now: float, sent: float, is_late_retry: bool) -> None:
        """Note a success. The rate changes only then, so an outage does not lower it."""
        self.count_success()
        self._successes_in_a_row += 1
        if self.is_limited and (1 - self._noise) ** self._successes_in_a_row < _TOLERATED**2:
            self._tried = _Count(
                successes=self._successes_in_a_row
            )  # what we took for noise was not
        if not self._is_evidence(sent, is_late_retry):
            if sent >= self._changed_at:  # a cycle with these retries would make the host seem slow
                self._cycle = _Count(now)
        elif self._trial:
            self._go_on_with_trial(now, self._trial)
        elif self._has_proof and self._excess > self._most_excess and sent > self._latest.since:
            self._slow_down(now, now - sent)
        elif (
            not self._has_proof
            and self._latest.successes > _TRIAL_REQUESTS
            and self._excess > self._most_excess
        ):
            self._excess = 0.0  # those were broken pages
        else:
            self._excess = max(self._excess - self._tolerated, 0.0)
            self._climb_to(self._stage + max(self._step, self.gap / _LONGEST_STAGE))

    def count_success(self) -> None:
        for count in self._cycle, self._window, self._latest:
            count.successes += 1
        self._proofs = max(self._proofs - 1 / _FEW, 0.0)

    def recovered(self, now: float, last_failure: float) -> None:
        """Note the first success after an outage."""
        self.count_success()
        ended = (last_failure + now) / 2
        window = self._window
        is_same_quota = abs(window.successes - self._quota) <= 1 + self._quota / _FEW
        self._window = _Count(ended)
        self._cycle = _Count(now)
        self._quota = window.successes
        self._limit_tried = 0.0
        rate = window.rate(ended)
        # A limiter serves the same rate however slowly we ask. A flapping host does not.
        if rate < self._window_rate * _TRIAL_RATE**2:
            self._window_rate = 0.0
            self.limit = inf
            self.is_limited = False
        elif is_same_quota:
            self._window_rate = self._window_rate or rate
        if self._window_rate:
            self._served = rate
            self.is_limited = True
            self._set_limit(now, self._limit_found, is_sure=window.successes >= _FEW)
        else:
            self._set_limit(now, min(self.limit, _FIRST_GUESS), is_sure=False)

    @property
    def _noise(self) -> float:
        return min(self._tried.share, 0.9)

    @property
    def _limit_found(self) -> float:
        """The rate that the host lets through, with the requests that noise then fails."""
        return self._served / (1 - self._noise)

    @property
    def _tolerated(self) -> float:
        return self._noise + (_TOLERATED + _TOLERATED_PER_NOISE * self._noise) * (1 - self._noise)

    @property
    def _most_excess(self) -> float:
        while_slowed = _EXCESS if self._stage < 1 else _EXCESS / 3
        most = while_slowed if self.gap else _FEW / 2
        most += _EXCESS_PER_NOISE * self._noise * (1 - self._noise)
        seen = self._cycle if self.gap else self._latest
        return max(most, _FEW) if seen.successes < _FEW else most

    def _is_evidence(self, sent: float, is_late_retry: bool) -> bool:
        """Whether a request says something about the rate that holds now."""
        if is_late_retry and self._noise > _TOLERATED / 2:
            if self._trial:  # which would never end
                self._set_limit(sent, self.limit, is_sure=False)
            # Such retries go no faster than a limit that we have measured.
            self._climb_to(min(self._stage, 1.0) if self.is_limited else self._stage + self._step)
            return False
        return sent >= self._changed_at

    def _slow_down(self, now: float, response_took: float) -> None:
        """End the cycle, work out what rate the host served, and begin a trial or set a limit."""
        seen = self._latest
        self._slowings_since_proof += 1
        self.is_limited = True
        is_too_fast = seen.share >= _PLAINLY_TOO_FAST
        if not self.gap:
            self.left_full_speed_at = now
            self._limit_tried = 0.0 if is_too_fast else inf
            # A crawl that has had little work for this host has asked more slowly than it can. The
            # host would have served the same share of a faster one, unless it has a limit.
            share = 0.7 if is_too_fast else 1 - seen.share
            each_takes = self.delay + response_took + 1e-3
            least = min(_FIRST_GUESS, share / each_takes)
            # One that has asked as fast as its delay allows has measured the limit, however low.
            if is_too_fast and now - seen.since < 2 * seen.requests * self.delay:
                least = 0.0
            served = self._served = max(seen.rate(now), least)
        elif is_too_fast and seen.successes >= 3:
            served = self._served = seen.rate(now)
        else:
            # A limiter that allows bursts rejects late, and then the cycle's mean rate is its
            # limit. One that allows none rejects as soon as we pass it. We go between the two.
            seen = self._cycle
            served = seen.rate(now)
            beyond = self._rate_failed * (1 - self._noise) / served
            self._served = served * min(max(beyond, 1.0), 2.0) ** 0.4
        self._cycle = _Count(now)
        self._share_failed = seen.share
        has_fallen = self._limit_found < self._limit_tried * _TRIAL_RATE
        if has_fallen or (self.gap and self._tried.requests < _TRIAL_REQUESTS * 2 / 3):
            self._trial = _Count(now)
            self._changed_at = now
            self._excess = 0.0
            self._rate = max(min(served, self._rate) * _TRIAL_RATE, _LOWEST_RATE)
        else:
            self._set_limit(now, self._limit_found, is_sure=self.limit < inf)

    def _go_on_with_trial(self, now: float, trial: _Count) -> None:
        for count in trial, self._tried:
            count.successes += 1
            count.failures += self._excess
        self._excess = 0.0
        if trial.requests >= _TRIAL_REQUESTS or trial.failures >= _TRIAL_REQUESTS * 0.4:
            limit = self._limit_found
            if trial.share >= self._share_failed * 0.7:  # slowing down has not helped
                limit = max(limit, self.limit, self._limit_tried)
                self._cycle = _Count(now)
            self._limit_tried = limit
            self._set_limit(now, limit, is_sure=self.limit < inf)

    def _set_limit(self, now: float, limit: float, is_sure: bool) -> None:
        self.limit = max(limit, _LOWEST_RATE)
        self._trial = None
        self._changed_at = now
        self._excess = 0.0
        slowly = _STEP + _STEP_PER_NOISE * self._noise
        self._step = min(slowly if is_sure else inf, _STEP_IF_UNSURE)
        self._climb_to(0.0)

    def _climb_to(self, stage: float) -> None:
        if self._trial:
            return
        if stage > _STAGES or self.limit == inf:
            stage = 0.0
            self.limit = inf
            self.is_limited = False
        self._stage = stage
        self._rate = self.limit * (1 + _DIP * (stage**4 - 1))
