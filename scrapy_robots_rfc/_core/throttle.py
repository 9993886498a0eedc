"""Finding the rate that a host accepts, from its refusals alone.

When refusals become frequent, the host is slowed to the rate at which it gave good answers. Behind
a rate limiter that costs nothing, and the refusals stop. Random refusals and broken pages go on at
any rate, even well below one that the host has served. Then the throttle is undone.

benchmarks/backoff.py measures the constants.
"""

from math import inf
from typing import NamedTuple

# A host is throttled once it has refused `_EXCESS` requests more than `_TOLERATED` of all. Each
# time that throttling does not help, a larger share is tolerated.
_EXCESS = 5.0
_TOLERATED = 0.1
_NOISE_STEP, _MOST_NOISE = 0.3, 0.4

# The rate starts a little under the limit that was found, reaches it after one stage, and then
# climbs ever faster, much as in TCP CUBIC. A limit that rests on few answers has short stages.
_DIP = 0.05
_STAGES = 4.0
_STAGE_ANSWERS = 8, 60
_STAGE_SECONDS = 150.0

# We go no lower than this share of a rate that the host has served, and give up after this many
# refusals there.
_LOWEST = 0.75
_UNEXPLAINED = 3
_ANSWERS_TO_TRUST = 10

_RATE_AFTER_OUTAGE = 5.0  # one outage says nothing about a rate, so the host is only eased back
_LONGEST_WINDOW = 600.0
_GRACE = 10.0
_LONGEST_IDLE = 5.0  # a longer time between two answers is the crawl's doing, not the host's


class _Mark(NamedTuple):
    """A moment, and the number of good answers up to it."""

    time: float = -inf
    answers: int = 0


class Throttle:
    """One host's rate limit, as far as we know one.

    A cycle runs from one change of the rate to the next. It begins and ends with a refusal, so
    behind a rate limiter its good answers per second are that limiter's rate.
    """

    def __init__(self) -> None:
        self._answers = 0
        self._limit = inf  # in requests a second
        self._stage = 1.0  # in answers
        self._limited_since = 0.0
        self._cycle = _Mark()  # its beginning
        self._onset = _Mark()  # when the limit was last found anew
        self._outage = _Mark()  # when the last one ended
        self._run = _Mark()  # the first of the refusals that `_excess` counts
        self._excess = 0.0
        self._served = 0.0  # the highest mean rate of good answers since `_onset`
        self._unexplained = 0.0
        self._noise = 0.0

    def gap(self, now: float) -> float:
        """Return the least time between the sending of two requests."""
        if self._limit == inf:
            return 0.0
        answers, seconds = self._answers - self._cycle.answers, now - self._cycle.time
        stage = max(answers / self._stage, seconds / _STAGE_SECONDS, 0)
        if stage >= _STAGES:
            return 0.0
        return 1 / (self._limit * (1 + _DIP * (stage**4 - 1)))

    def age(self, now: float) -> float | None:
        """Return for how long the host has had a limit, or None if it seems to have none."""
        # Just after we have gone back to full speed, the limit may be about to show again.
        held = self._cycle.time - self._limited_since
        grace = _GRACE if self._limit < inf else min(1 + held / 4, _GRACE)
        if self.gap(now) or now - self._cycle.time < grace:
            return max(now - self._limited_since, 0.0)
        return None

    def undo(self) -> None:
        self._limit, self._excess = inf, 0.0

    def refused(self, sent: float) -> None:
        if sent < self._cycle.time:  # it says nothing about the rate that holds now
            return
        if not self._excess:
            self._run = _Mark(sent, self._answers)
        self._excess += 1

    def answered(self, now: float, sent: float) -> None:
        """Note a good answer. The first after a refusal is when the rate is changed."""
        self._answers += 1
        if not self._excess or sent < self._run.time:
            return
        if gap := self.gap(sent):
            self._slow_down(now, gap)
        elif self._excess >= _EXCESS * (1 + 2 * self._noise):
            mark = self._run if self.age(self._run.time) is None else self._cycle
            answers = self._answers - mark.answers
            self._begin(now, answers / max((now + sent) / 2 - mark.time, 1e-3), answers)
            self._served = self._limit / 2  # so few answers may show twice the true rate
        else:
            share = _TOLERATED + self._noise
            self._excess = max(self._excess - share / (1 - share), 0.0)

    def recovered(self, now: float, last_refusal: float) -> None:
        """Note the first good answer after an outage."""
        self._answers += 1
        before, self._outage = self._outage, _Mark((last_refusal + now) / 2, self._answers)
        if now - before.time > _LONGEST_WINDOW:
            gap = max(self.gap(self._run.time), 1 / _RATE_AFTER_OUTAGE)
            self._begin(now, 1 / gap, 0)
        else:  # outages that come again are a limit for each window of time
            rate = self._rate_since(before, self._outage.time)
            self._begin(now, rate, self._answers - before.answers)
            self._limited_since = min(self._limited_since, before.time)

    def _begin(self, now: float, limit: float, answers: int) -> None:
        if self.age(self._run.time) is None:
            self._limited_since = now
        self._onset, self._served, self._unexplained = _Mark(now, self._answers), 0.0, 0.0
        self._set(now, limit, answers)

    def _slow_down(self, now: float, gap: float) -> None:
        if (answers := self._answers - self._onset.answers) >= _ANSWERS_TO_TRUST:
            self._served = max(self._served, answers / max(now - self._onset.time, 1e-3))
        # A limiter that allows bursts refuses late, and then the cycle's mean rate is its limit.
        # One that allows none refuses at once, and then the latest rate is. We go between them.
        mean = min(self._rate_since(self._cycle, now), 1 / gap)
        limit, lowest = (mean / gap) ** 0.5, self._served * _LOWEST
        self._unexplained = self._unexplained + 1 if limit < lowest else self._unexplained / 2
        if self._unexplained < _UNEXPLAINED:
            self._set(now, max(limit, lowest), self._answers - self._cycle.answers)
        else:
            self._noise = min(self._noise + _NOISE_STEP, _MOST_NOISE)
            self._set(now, inf, 0)

    def _rate_since(self, mark: _Mark, end: float) -> float:
        answers = self._answers - mark.answers
        longest = answers * (_LONGEST_IDLE + self.gap(self._cycle.time))
        idle = max(self._run.time - mark.time - longest, 0.0)
        return answers / max(end - mark.time - idle, 1e-3)

    def _set(self, now: float, limit: float, answers: int) -> None:
        shortest, longest = _STAGE_ANSWERS
        self._stage = max(min(2 * answers, longest), self._stage / 2, shortest)
        self._limit, self._cycle, self._excess = limit, _Mark(now, self._answers), 0.0
