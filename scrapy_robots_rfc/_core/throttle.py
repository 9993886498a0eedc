"""Finding the rate that a host accepts, from its refusals alone.

When refusals become frequent, we take the rate of answers as the host's *limit*. We go on a
little under it, and then climb ever faster until refusals come again or the host is at full speed,
much as TCP CUBIC does. From one such slowing to the next is a *cycle*. It begins and ends with a
refusal, so behind a rate limiter its answers per second are that limiter's rate.

Random refusals and broken pages come at any rate. We call their share the *noise*, and measure it
in a *trial*: a few requests well below the rate that the host seems to serve. If the trial is
refused about as often as the cycle before it, slowing down does not help, and is undone. After
that, only refusals beyond the noise count.

Some limiters allow a quota of requests in each *window* of time, and look like an outage that comes
again and again. The answers per second from one such outage to the next are then the limit.

Time in which the crawl has no request for the host is *idle*, and counts for no cycle or window.

Runs of broken pages can pass for either kind of limiter. But a limiter serves the same rate however
fast we ask, so if the rate served keeps *falling* as we slow down, we go back to full speed.

So a throttle is in one of three states: at full speed (`gap` is 0), climbing from a limit, or in a
trial. An *answer* is any response but a refusal. benchmarks/backoff.py measures the constants.
"""

from dataclasses import dataclass
from math import inf

# We slow down once the host has refused `_EXCESS` requests more than the share that we tolerate.
# That number is smaller once we have climbed over the limit, where refusals are to be expected,
# and larger at full speed. The share and the number grow with the noise, so that chance alone
# seldom slows a host.
_TOLERATED, _TOLERATED_PER_NOISE = 0.05, 0.4
_EXCESS, _EXCESS_OVER_THE_LIMIT, _EXCESS_AT_FULL_SPEED = 1.5, 0.5, 4.0
_EXCESS_PER_NOISE = 25.0
# Fewer answers than this show no rate, so we accept this many refusals while we wait for more.
_FEW = 8
# If `_PLAINLY_TOO_FAST` of the requests since the refusals began were refused, the rate of their
# answers is the best guess at the limit, provided that there are `_ENOUGH_LATEST_ANSWERS`.
_PLAINLY_TOO_FAST, _ENOUGH_LATEST_ANSWERS = 0.6, 3

# A trial runs at this share of the rate that the host served. A new trial is due when the limit
# has fallen to this share of what it was after the last one.
_TRIAL_RATE = 0.8
_TRIAL_REQUESTS, _TRIAL_REFUSALS = 30, 12  # a trial ends when it reaches either
_NO_TRIAL, _TRIAL_AT_ONCE = 0.0, inf  # as values of `_limit_tried`
_LITTLE_NOISE, _MOST_NOISE = 0.02, 0.9
# The noise may change, so each refusal multiplies the counts of past trials by `_FADING`. When
# they hold fewer than `_ENOUGH_TRIED` requests, the next slowing begins with a new trial.
_FADING, _ENOUGH_TRIED = 0.98, 20

# The climb goes in stages. The rate begins `_DIP` under the limit, reaches it after one stage, and
# is free after `_STAGES`. Each answer is a step, which is longer if we are less sure of the limit.
_DIP = 0.05
_STAGES = 6.0
_STAGES_PER_ANSWER, _STAGES_PER_NOISE, _STAGES_PER_ANSWER_IF_UNSURE = 0.012, 0.15, 0.1
_LONGEST_STAGE = 150.0  # in seconds

_FIRST_GUESS = 5.0  # requests a second, while nothing is known of a limit
_LOWEST_RATE = 1 / 60
# Until a host is slowed, the rate that it serves counts as at least `_FIRST_GUESS`, or on a slower
# crawl as this share of the rate at which we can ask. A few unlucky requests then cost little.
_LEAST_SHARE_SERVED = 0.7
_FALL, _MOST_FALLS = 0.75, 3  # a rate has fallen if it is under this share of the lowest so far
_LONGEST_WINDOW = 600.0
_RATE_SPREAD = 2  # two windows are alike if their rates are within this factor
_QUOTA_SPREAD = 3  # one window may serve this many times fewer requests than the one before
_IDLE_AFTER = 1.0  # if a request could have left for this many seconds, the crawl had none to send


@dataclass(slots=True)
class _Count:
    """The answers and the refusals since a moment."""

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


@dataclass(slots=True)
class _Falls:
    """Counts how often the rate that a host serves has fallen to a new low."""

    lowest: float = inf
    count: int = 0

    @property
    def are_too_many(self) -> bool:
        return self.count >= _MOST_FALLS

    def note(self, rate: float) -> None:
        if rate < self.lowest * _FALL:
            if self.lowest < inf:  # the first rate has nothing to fall from
                self.count += 1
            self.lowest = rate


class Throttle:
    """One host's rate limit, as far as we know one.

    `is_suspect` says that a request is for a page that has failed while others worked.
    """

    def __init__(self, answers: int = 0) -> None:
        """Take how many answers the host has given so far."""
        self.limit = self._rate = inf  # in requests a second
        self._stage = self._stages_per_answer = 0.0
        self._changed_at = -inf  # when a limit was last set, or a trial begun
        self._last_response = inf  # before the first, no time counts as idle
        self.delay = 0.0  # what requests wait even at full speed, as of the last refusal

        self._cycle = _Count(answers=answers)
        self._served = self._share_refused = 0.0  # the last cycle's rate and refused share
        self._excess = 0.0  # refusals beyond the share that we tolerate
        self._latest = _Count()  # the responses since the excess began
        self._rate_refused = inf  # our rate when the excess began
        self._falls = _Falls()  # from cycle to cycle, since we last left full speed

        self.has_windows = False  # the limit was found from outages that come again and again
        self._window = _Count(answers=answers)  # since the last outage ended
        self._quota = self.window_rate = 0.0  # the answers between the last two outages; their rate
        self._window_falls = _Falls()  # from window to window, since an outage last proved real

        self._trial: _Count | None = None
        self._tried = _Count()  # all trials together
        # The limit after the last trial. A limit well below it calls for a new trial, and if that
        # shows that slowing down does not help, we go back to this one.
        self._limit_tried = _NO_TRIAL

    @property
    def gap(self) -> float:
        """The least time between the sending of two requests."""
        return 1 / self._rate

    def leave_out_idle_time(self, now: float, sent: float, paused_until: float) -> None:
        """Begin with this at each response. A host that was asked nothing has not been slow."""
        could_leave = max(self._last_response, paused_until) + max(self.gap, self.delay)
        idle = max(sent - could_leave - _IDLE_AFTER, 0.0)
        self._cycle.since += idle
        self._window.since += idle
        self._last_response = now

    def refused(self, now: float, sent: float, is_suspect: bool) -> None:
        if not self._is_evidence(sent, is_suspect):
            return
        if not self._excess:
            self._latest, self._rate_refused = _Count(now), self._rate
        self._latest.refusals += 1
        self._cycle.refusals += 1
        if self._trial:
            # The trial takes its refusals from here at the next answer, so that those of an
            # outage are never counted as noise.
            self._excess += 1
        else:
            self._excess += 1 - self._tolerated
            self._tried.refusals *= _FADING
            self._tried.answers *= _FADING

    def answered(self, now: float, sent: float, is_suspect: bool) -> None:
        """Note an answer. The rate changes only then, so an outage does not lower it."""
        self._count_answer()
        if not self._is_evidence(sent, is_suspect):
            # Suspect pages are seldom answered at any rate. A cycle that included them would make
            # the host seem slow, so the cycle begins anew.
            if sent >= self._changed_at:
                self._cycle = _Count(now)
        elif self._trial:
            self._go_on_with_trial(now, self._trial)
        elif self._is_refused_too_often() and sent > self._latest.since:
            self._slow_down(now, now - sent)
        else:
            self._excess = max(self._excess - self._tolerated, 0.0)
            self._climb_to(self._stage + max(self._stages_per_answer, self.gap / _LONGEST_STAGE))

    def recovered(self, now: float, last_refusal: float, is_suspect: bool) -> None:
        """Note the first answer after an outage."""
        self._count_answer()
        if not self._is_evidence(now, is_suspect):
            self._excess = 0.0
            return
        ended = (last_refusal + now) / 2
        window, self._window, self._cycle = self._window, _Count(ended), _Count(now)
        quota, self._quota = self._quota, window.answers
        rate = window.rate(ended)
        before, self.window_rate = self.window_rate, rate
        if rate:  # it is 0 for the time before the first outage
            self._window_falls.note(rate)
        if self._window_falls.are_too_many:
            self._back_to_full_speed(now)
            return
        self._limit_tried = _NO_TRIAL
        # Outages may also come by chance, so it takes two windows that are alike to show a rate.
        is_window = self.has_windows or before / _RATE_SPREAD < rate < before * _RATE_SPREAD
        if not is_window or (not self.gap and now - window.since > _LONGEST_WINDOW):
            self.has_windows = False
            self._go_on_with_care(now)
            return
        is_sure = self.has_windows = window.answers >= max(_FEW, quota / _QUOTA_SPREAD)
        # A window of few answers shows little, so we go down by steps. Only a limiter serves the
        # same few each time, so only then does one step follow from the last.
        is_same_quota = abs(window.answers - quota) <= quota / 4
        step = min(self.limit if is_same_quota else inf, _FIRST_GUESS) / 3
        self._served = max(rate, 0.0 if is_sure else step)
        self._set_limit(now, self._limit_found, is_sure)

    def recovered_late(self, now: float) -> None:
        """Go on with care after an outage that outlasted our wait, and so tells of no rate."""
        self._window, self._cycle = _Count(now), _Count(now)
        if self.has_windows:  # a window would have ended in time, so this counts against them
            self._window_falls.count += 1
        if self._window_falls.are_too_many:
            self._back_to_full_speed(now)
        else:
            self._go_on_with_care(now)

    def outage_was_real(self) -> None:
        """Note that a page from an outage has been answered, so that was no run of broken pages."""
        self._window_falls = _Falls()

    def forget_refusals(self, now: float) -> None:
        """Begin a new cycle, since what looked like an outage was probably a few broken pages."""
        self._cycle, self._excess = _Count(now), 0.0

    def forget_windows(self, now: float) -> None:
        """Go back to full speed, since what looked like a limiter's windows was broken pages."""
        if self.has_windows:
            self._back_to_full_speed(now)

    def _go_on_with_care(self, now: float) -> None:
        """Set the limit after an outage that shows no rate."""
        self._set_limit(now, min(self.limit, _FIRST_GUESS), is_sure=False)

    def _back_to_full_speed(self, now: float) -> None:
        self.has_windows, self._cycle, self._falls = False, _Count(now), _Falls()
        self._set_limit(now, inf, is_sure=False)

    @property
    def _noise(self) -> float:
        return min(self._tried.share, _MOST_NOISE)

    @property
    def _limit_found(self) -> float:
        """The rate that the host lets through, with the requests that noise then refuses."""
        return self._served / (1 - self._noise)

    @property
    def _tolerated(self) -> float:
        return self._noise + (_TOLERATED + _TOLERATED_PER_NOISE * self._noise) * (1 - self._noise)

    def _count_answer(self) -> None:
        for count in self._cycle, self._window, self._latest:
            count.answers += 1

    def _is_evidence(self, sent: float, is_suspect: bool) -> bool:
        """Whether a request says something about the rate that holds now.

        Scrapy retries broken pages together at the end of a crawl, and they fail at any rate. So
        on a noisy host such retries count for nothing, and are sent no faster than the limit.
        """
        if is_suspect and self._noise > _LITTLE_NOISE:
            self._climb_to(min(self._stage, 1.0))
            return False
        return sent >= self._changed_at

    def _is_refused_too_often(self) -> bool:
        if self.gap:
            most, seen = _EXCESS if self._stage < 1 else _EXCESS_OVER_THE_LIMIT, self._cycle
        else:
            most, seen = _EXCESS_AT_FULL_SPEED, self._latest
        most += _EXCESS_PER_NOISE * self._noise * (1 - self._noise)
        return self._excess > (max(most, _FEW) if seen.answers < _FEW else most)

    def _slow_down(self, now: float, answer_took: float) -> None:
        """End the cycle, work out what rate the host served, and begin a trial or set a limit."""
        cycle, latest, self._cycle = self._cycle, self._latest, _Count(now)
        is_too_fast = latest.share >= _PLAINLY_TOO_FAST
        if not self.gap:
            seen, self._falls = latest, _Falls()
            self._limit_tried = _NO_TRIAL if is_too_fast else _TRIAL_AT_ONCE
            # A crawl that has had little work for this host has asked more slowly than it can.
            asked = latest.rate(now) / (1 - latest.share)
            can_ask = max(asked, 1 / max(self.delay + answer_took, 1e-3))
            least = min(_FIRST_GUESS, can_ask * _LEAST_SHARE_SERVED)
            served = self._served = max(latest.rate(now), least)
        elif is_too_fast and latest.answers >= _ENOUGH_LATEST_ANSWERS:
            seen = latest
            served = self._served = latest.rate(now)
        else:
            # A limiter that allows bursts refuses late, and then the cycle's mean rate is its
            # limit. One that allows none refuses as soon as we pass it. We go between the two.
            seen, served = cycle, cycle.rate(now)
            beyond = self._rate_refused * (1 - self._noise) / served
            self._served = served * min(max(beyond, 1.0), 2.0) ** 0.4
        self._share_refused = seen.share
        has_fallen = self._limit_found < self._limit_tried * _TRIAL_RATE
        if self.gap:
            self._falls.note(served)
        if self._falls.are_too_many:
            self._back_to_full_speed(now)
        elif has_fallen or (self.gap and self._tried.requests < _ENOUGH_TRIED):
            self._trial, self._changed_at, self._excess = _Count(now), now, 0.0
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
        self._changed_at, self._excess = now, 0.0
        slowly = _STAGES_PER_ANSWER + _STAGES_PER_NOISE * self._noise
        self._stages_per_answer = min(slowly if is_sure else inf, _STAGES_PER_ANSWER_IF_UNSURE)
        self._climb_to(0.0)

    def _climb_to(self, stage: float) -> None:
        if self._trial:
            return
        if stage > _STAGES:
            stage, self.limit = 0.0, inf
        self._stage, self._rate = stage, self.limit * (1 + _DIP * (stage**4 - 1))
