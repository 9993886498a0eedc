"""What back-off remembers of one host: its streak of refusals, its refused pages, and its hold.

A *refusal* is a response such as 429 or 503, and an *answer* is any other. A page is known by a
hash that stays the same across its retries. It gets a *strike* when it is refused while the host
serves other pages. The *hold* is the time for which we wait for a host that refuses everything.
backoff.py decides what to make of these records.
"""

from dataclasses import dataclass, field
from math import ceil, inf, log

_CHANCE = 1.2e-4  # a streak that is less likely than this is no longer taken for bad luck
_LONGEST_BY_CHANCE = 20  # so many refusals in a row are never bad luck, however flaky the host
_SLOW_REFUSAL = 1.0  # a refusal is slow if it takes this many seconds longer than two answers
_PAGES_REMEMBERED = 100_000


@dataclass(slots=True)
class Streak:
    """Refusals with no answer to any request that was sent after them."""

    began: float  # when the first refusal came back
    pages: dict[int, float] = field(default_factory=dict)  # each with when it was first sent
    refusals: int = 0
    last_refusal: float = -inf
    clean_pages: int = 0  # pages that had no strike, whose refusals point to the host itself
    last_clean_sent: float = -inf
    new_pages: int = 0  # pages that are no retries from an earlier streak
    pause: float = 0.0  # the length of our latest pause for it
    is_outage: bool = False  # it is too long to be chance, and went on after a pause
    is_in_vain: bool = False  # we have waited for as long as we may, and it has not ended
    cost: float = 0.0  # the seconds that it has taken from the hold

    @property
    def first_sent(self) -> float:
        return min(self.pages.values(), default=-inf)

    @property
    def last_sent(self) -> float:
        return max(self.pages.values(), default=-inf)

    @property
    def repeats(self) -> int:
        """How many of the refusals were for a page that the streak already had."""
        return self.refusals - len(self.pages)

    def add(self, now: float, page: int, sent: float, is_clean: bool, is_new: bool) -> None:
        self.refusals, self.last_refusal = self.refusals + 1, now
        self.new_pages += is_new
        if page not in self.pages:
            self.pages[page] = sent
            if is_clean:
                self.clean_pages, self.last_clean_sent = self.clean_pages + 1, sent

    def rest_after(self, now: float, sent: float) -> "Streak | None":
        """Return a new streak of the pages that left after `sent`, if there are any."""
        pages = {page: at for page, at in self.pages.items() if at > sent}
        if not pages:
            return None
        count, last = len(pages), max(pages.values())
        return Streak(
            now, pages, refusals=count, clean_pages=count, last_clean_sent=last, new_pages=count
        )


@dataclass(slots=True)
class RefusedPage:
    """A page that was refused, and has had no answer since."""

    strikes: int = 0  # how often it was refused while the host was serving other pages
    free_retries: int = 0
    had_retry_after: bool = False
    outage: Streak | None = None  # the last outage in which this page was refused

    def charge(self, is_free: bool) -> int:
        """Return how many of RETRY_TIMES a retry uses. One that is not free pays for the others."""
        used = 0 if is_free else 1 + self.free_retries
        self.free_retries = self.free_retries + 1 if is_free else 0
        return used


class History:
    """How a host has answered so far, and which of its pages are still refused."""

    def __init__(self, answers: int, last_answer: float) -> None:
        self.answers, self.last_answer = answers, last_answer
        self.strikes = 0  # of all pages together
        self.pages: dict[int, RefusedPage] = {}
        self.retry_after_has_helped = False  # a page that got the header has worked afterwards
        self._answer_took = self._refusal_took = 0.0  # the latest of each, in seconds

    @property
    def answers_are_slow(self) -> bool:
        """Whether pages take so much longer than refusals that refusals overtake them."""
        return self._answer_took > 2 * self._refusal_took

    def is_beyond_chance(self, refusals: int) -> bool:
        """Whether so many refusals in a row are too many, at the host's usual share of them."""
        # The 1 and the 10 make a host that we know little of count as refusing one in ten.
        share = (self.strikes + 1) / (self.strikes + self.answers + 10)
        return refusals >= min(max(ceil(log(_CHANCE) / log(share)), 2), _LONGEST_BY_CHANCE)

    def answered(self, now: float, key: int, sent: float) -> RefusedPage | None:
        """Note an answer. If its page had been refused, forget and return that record."""
        self.answers, self.last_answer, self._answer_took = self.answers + 1, now, now - sent
        page = self.pages.pop(key, None)
        if page and page.had_retry_after:
            self.retry_after_has_helped = True
        return page

    def refused(self, now: float, key: int, sent: float, has_retry_after: bool) -> RefusedPage:
        """Note a refusal, and return its page's record."""
        page, self._refusal_took = self._page(key), now - sent
        page.had_retry_after |= has_retry_after
        # A gateway's time-out comes late. If other pages were answered while it was on its way,
        # the host was working, so the page gets its strike at once.
        is_slow = self._refusal_took > 2 * self._answer_took + _SLOW_REFUSAL
        if is_slow and sent < self.last_answer:
            page.strikes, self.strikes = page.strikes + 1, self.strikes + 1
        return page

    def strike(self, streak: Streak, sent: float, answered: int) -> None:
        """Give a strike to a streak's pages that left before a request which has been answered."""
        for key in (key for key, at in streak.pages.items() if at <= sent):
            self.strikes += 1
            if key != answered:
                self._page(key).strikes += 1

    def _page(self, key: int) -> RefusedPage:
        if key not in self.pages:
            if len(self.pages) >= _PAGES_REMEMBERED:
                del self.pages[next(iter(self.pages))]
            self.pages[key] = RefusedPage()
        return self.pages[key]


@dataclass(slots=True)
class HoldAccount:
    """How much of the hold (ROBOTSTXT_RFC_HOLD) went on outages that may have been broken pages."""

    used: float = 0.0
    has_waited_in_vain: bool = False

    def charge(self, now: float, outage: Streak) -> None:
        outage.cost = now - outage.began
        self.used += outage.cost

    def refund(self, outage: Streak) -> None:
        """One of an outage's pages has been answered, so the host was really down."""
        self.used, outage.cost = self.used - outage.cost, 0.0
        if outage.is_in_vain:
            self.has_waited_in_vain = False
