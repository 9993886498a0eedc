"""How fast a host is crawled after a pause. benchmarks/backoff.py measures these constants."""

from math import inf

# With no limit known, the rate grows with each good answer, until spacing is pointless.
_FIRST_RATE = 4.0
_GROWTH = 1.25
_ANSWERS_TO_FULL_SPEED = 18

# A second refusal shows a limit. The rate then starts just under it, lingers near it and only
# later climbs away, as TCP CUBIC does. A stage takes both this time and these answers.
_DIP = 0.15
_STAGE_SECONDS = 20.0
_STAGE_ANSWERS = 30
_STAGES = 4
_LONGEST = 600.0


class Easing:
    """The spacing of requests from the end of one pause until the next refusal."""

    __slots__ = ("_began", "_limit", "answers")

    def __init__(self, began: float, limit: float | None = None) -> None:
        self._began = began
        self._limit = limit
        self.answers = 0

    def rate(self, now: float) -> float:
        """Return the requests a second to keep to."""
        if now - self._began > _LONGEST:
            return inf
        if self._limit is None:
            over = self.answers >= _ANSWERS_TO_FULL_SPEED
            return inf if over else _FIRST_RATE * _GROWTH**self.answers
        stage = min(max(now - self._began, 0) / _STAGE_SECONDS, self.answers / _STAGE_ANSWERS)
        return inf if stage >= _STAGES else self._limit * (1 + _DIP * (stage - 1) ** 3)

    def after_refusal(self, now: float, resumes: float) -> "Easing":
        elapsed, rate = now - self._began, self.rate(now)
        if not self.answers:  # an outage says nothing about a rate
            return Easing(resumes, self._limit)
        if elapsed > _STAGES * _STAGE_SECONDS and (self._limit is None or rate == inf):
            return Easing(resumes)
        half = (self._limit or _FIRST_RATE) / 2
        if self.answers == 1:
            return Easing(resumes, half)
        # The crawl may have been idle for a part of the time, so the mean is trusted only so far.
        mean = self.answers / max(elapsed, 1e-3)
        return Easing(resumes, max(min(rate, mean), half))
