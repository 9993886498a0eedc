"""The one judge of the four promises. It knows what the sites saw and how each request ended.

The fault days and the paired worlds both hand it their records. A worker is one crawler, with its
`process` and its `setting(name)`. A site is one origin, with its `host`. A robots.txt is an object
with `allows(url)` and `delay(agent)`.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import chain, pairwise
from math import inf

ROUNDING = 0.005

# These figures are those of the docs.
ATTEMPTS = 3  # that Scrapy makes at a page
RETRIED = {None, 408, 429, 500, 502, 503, 504, 522, 524}  # by Scrapy; None is no answer
NOT_WAITED_FOR = {None, 500}  # when there is no canary to ask
LONGEST_STEP = 30  # between two attempts at a site that is down
MOST_HOLDS = 8
LEAST_WAIT = 15  # for a robots.txt that answers with an error
MANY_CLOSED_PORTS = 20

HANGS, DEAD, NO_SUCH_NAME = "hangs", "refuses connections", "has no such name"


@dataclass(frozen=True)
class Page:
    after: float = 0
    is_cached: bool = False


@dataclass(frozen=True)
class Refuse:
    status: int = 503
    retry_after: int | None = None
    after: float = 0


@dataclass(eq=False)
class Hit:
    """One download, whether or not it reached its site."""

    worker: object
    site: object = field(repr=False)
    url: str
    agent: str | None
    sent: float
    rules_of: object = field(repr=False)  # the site whose robots.txt it asks for; None for a page
    arrived: float = inf
    landed: float = inf  # when its crawler had the whole answer, or gave up
    answer: object = None
    is_read: bool = False
    method: str = "GET"
    callback: object = field(default=None, repr=False)

    @property
    def is_file(self):
        return hasattr(self.answer, "allows") and self.is_read

    @property
    def is_page(self):
        return isinstance(self.answer, Page) and self.is_read

    @property
    def has_failed(self):
        return not isinstance(self.answer, Page) and not self.is_file

    @property
    def status(self):
        """That of a failure, or None if no answer came."""
        return getattr(self.answer, "status", None)


@dataclass
class End:
    """How a request ended for its spider: "ok", "failed", or our reason for dropping it."""

    worker: object
    site: object = field(repr=False)
    url: str
    time: float
    how: str


def delay_to_keep(worker, asked):
    longest = worker.setting("MAX_CRAWL_DELAY") or inf
    return asked if asked <= longest else longest if worker.setting("CLAMP_CRAWL_DELAY") else 0


class Judge:
    """For crawlers with no shared store, whose copies last. `hits` are in sending order."""

    def __init__(self, hits, ends):
        self.hits, self.ends = hits, ends
        self.by_host, self.fetches = defaultdict(list), defaultdict(list)
        for hit in hits:
            self.by_host[hit.site.host].append(hit)
            if hit.rules_of:
                self.fetches[hit.rules_of].append(hit)
        self.pages = [hit for hit in hits if not hit.rules_of]
        self.canaries = set(self._repeats_of_good_pages())

    def keeps_the_first_three_promises(self):
        self.nothing_leaves_without_a_current_verdict()
        self.no_gap_is_short()
        self.no_retry_after_is_broken()
        self.nothing_is_sent_more_often_than_needed()
        self.nothing_is_lost_to_a_short_outage()

    # No request leaves without a verdict.

    def nothing_leaves_without_a_current_verdict(self):
        for hit in self.pages:
            assert any(file.allows(hit.url) for file in self._current_files(hit)), hit

    def _current_files(self, hit):
        """Return the files that a request could rightly have been judged by."""
        own = [fetch for fetch in self.fetches[hit.site] if fetch.worker is hit.worker]
        return {fetch.answer for fetch in own if fetch.is_file and fetch.landed <= hit.sent}

    # No site is hit faster than it asked.

    def no_gap_is_short(self):
        for hits in self.by_host.values():
            arrivals = [hit for hit in hits if hit.arrived < inf]
            pages = [hit for hit in arrivals if not hit.rules_of]
            for before, hit in dict.fromkeys(chain(pairwise(arrivals), pairwise(pages))):
                self._gap_is_kept(before, hit)

    def _gap_is_kept(self, before, hit):
        is_apart = before.worker.process is not hit.worker.process
        if is_apart and not self._store_worked(before.sent, hit.sent):
            return
        asked, asked_before = self._asked(hit), self._asked(before)
        # One that left with no delay known is counted from its sending, and only at home.
        if asked and asked_before:
            assert hit.arrived - before.arrived >= asked - ROUNDING, (before, hit)
        elif asked and before.worker is hit.worker:
            assert hit.arrived - before.sent >= asked - ROUNDING, (before, hit)
        # Among one crawler's agents, the largest delay holds.
        same_file = before.site is hit.site and len(self._files_between(before, hit)) == 1
        if asked_before and same_file and before.worker is hit.worker:
            assert hit.arrived - before.arrived >= asked_before - ROUNDING, (before, hit)

    def no_retry_after_is_broken(self):
        for refused in self.pages:
            if not (isinstance(refused.answer, Refuse) and refused.is_read):
                continue
            asked = refused.answer.retry_after or 0
            if refused.worker.setting("CLAMP_CRAWL_DELAY"):
                asked = delay_to_keep(refused.worker, asked)
            # The seconds may be counted from the headers, which come before the body.
            for hit in self.by_host[refused.site.host]:
                if refused.landed + ROUNDING < hit.sent < refused.arrived + asked:
                    assert hit.worker.process is not refused.worker.process, (refused, hit)
                    assert not self._was_told(refused.landed, hit.sent), (refused, hit)

    def nothing_is_sent_more_often_than_needed(self):
        """A canary follows a failure, and a POST is sent no more often than by stock Scrapy."""
        for canary in self.canaries:
            assert canary.method == "GET", canary
            own = (hit for hit in self.hits if hit.worker.process is canary.worker.process)
            assert any(hit.has_failed and hit.landed <= canary.sent for hit in own), canary
        posts = Counter(hit.url for hit in self.pages if hit.method == "POST")
        assert [url for url, times in posts.items() if times > ATTEMPTS] == []

    def _repeats_of_good_pages(self):
        got = set()
        for hit in self.pages:
            if (hit.worker, hit.url) in got:
                yield hit
            elif hit.is_page:
                got.add((hit.worker, hit.url))

    def _asked(self, hit):
        if hit.rules_of:
            return 0
        # A newer file may lift the delay while the older one's verdict still stands.
        files = self._files_between(hit, hit)
        return min(delay_to_keep(hit.worker, file.delay(hit.agent)) for file in files)

    def _files_between(self, before, hit):
        if before.rules_of:
            return set()
        fetched = [f for f in self.fetches[before.site] if f.is_file and f.landed <= hit.sent]
        later = set() if hit.rules_of else self._current_files(hit)
        return self._current_files(before) | later | {fetch.answer for fetch in fetched[-1:]}

    def _store_worked(self, begins, ends):
        """Whether crawlers of different processes could tell each other meanwhile."""
        return False

    def _was_told(self, happened, now):
        """Whether other processes must know by `now` of something that happened earlier."""
        return False

    # No allowed URL is lost to a short outage.

    def nothing_is_lost_to_a_short_outage(self):
        for end in self.ends:
            assert self._is_earned(end), (end, self._tries(end)[-4:])

    def _is_earned(self, end):
        """Whether the site did something that explains how a request ended."""
        files = [hit.answer for hit in self._before(end, self.fetches[end.site]) if hit.is_file]
        match end.how:
            case "ok":
                return any(isinstance(hit.answer, Page) for hit in self._tries(end))
            case "rule":
                return any(not file.allows(end.url) for file in files)
            case "crawl_delay":
                longest = end.worker.setting("MAX_CRAWL_DELAY") or inf
                return any(file.delay(self._agent_of(end)) > longest for file in files)
            case "unreachable":
                return self._robots_txt_was_waited_for(end)
            case "backoff":
                return self._was_told_to_go(end) or self._host_was_waited_for(end)
            case "failed":
                was_waited_for = self._was_told_to_go(end) or self._host_was_waited_for(end)
                return was_waited_for or self._is_the_pages_fault(end)
        return False

    def _robots_txt_was_waited_for(self, end):
        # What the site itself said may come from another process, but a failed connection may not.
        failed = [
            hit
            for hit in self._before(end, self.fetches[end.site])
            if hit.has_failed and (hit.is_read or hit.worker.process is end.worker.process)
        ]
        if not failed:
            return False
        first, last = failed[0], failed[-1]
        if end.time - last.landed > max(LONGEST_STEP, last.landed - first.sent):
            return False  # the rest after giving up may grow only as the outage does
        if last.answer == NO_SUCH_NAME:
            return True
        wait = end.worker.setting("HOLD")
        if self._many_refuse():
            wait = min(wait, LEAST_WAIT)
        if self._budget_may_be_spent(end):
            wait = min(wait, LEAST_WAIT if last.status else 0)
        return end.time - first.sent >= wait - 0.3

    def _was_told_to_go(self, end):
        worker = end.worker
        longest = worker.setting("MAX_CRAWL_DELAY") or MOST_HOLDS * worker.setting("HOLD")
        hits = self._before(end, self.by_host[end.site.host])
        return any((getattr(hit.answer, "retry_after", 0) or 0) > longest for hit in hits)

    def _host_was_waited_for(self, end):
        """Whether the host has failed for a whole hold since the site last gave a page."""
        worked = max((hit.sent for hit in self._good_pages(end)), default=-inf)
        failed = [hit for hit in self._failed_pages(end) if hit.landed > worked]
        if not failed:
            return False
        is_spent = self._budget_may_be_spent(end)
        return is_spent or end.time - failed[0].sent >= end.worker.setting("HOLD") - 0.3

    def _is_the_pages_fault(self, end):
        """Whether a page had stock's tries, and its host was seen to work after the last."""
        tries = self._tries(end)
        if not tries or len(tries) < (ATTEMPTS if tries[-1].status in RETRIED else 1):
            return False
        last = tries[-1]
        if last.method == "POST":
            return True
        failed_at = last.sent if last.arrived == inf else last.arrived
        for hit in self.by_host[end.site.host]:
            if hit.is_page and not hit.answer.is_cached and failed_at < hit.landed <= end.time:
                return True
        if self.had_a_canary(last):
            return False
        # With no canary, a page that has failed while others worked is taken to be broken.
        # Otherwise each CDN with a broken page would cost a hold, since retries come last.
        hits = [
            hit for hit in self.by_host[end.site.host] if hit.is_page and not hit.answer.is_cached
        ]
        if any(tries[0].sent < hit.landed <= end.time for hit in hits):
            return True
        # We cannot tell, so a host may waste one hold.
        has_wasted = end.time - self._failed_pages(end)[0].sent >= end.worker.setting("HOLD") - 0.3
        return last.status in NOT_WAITED_FOR or has_wasted

    def had_a_canary(self, failed):
        """Whether a recent page of the same site and callback could be asked for again."""
        hits = self.by_host[failed.site.host]
        own = [hit for hit in hits if hit.site is failed.site and hit.worker is failed.worker]
        good = [hit for hit in own if hit.is_page and hit.method == "GET"]
        if any(hit.answer.is_cached for hit in good):
            return False
        since = failed.sent - failed.worker.setting("HOLD")
        return any(since < h.landed <= failed.sent and h.callback == failed.callback for h in good)

    def _budget_may_be_spent(self, end):
        """Hosts that never gave a page share one hold, which began with some host's failure."""
        failed = (hit.sent for hit in self.hits if hit.worker is end.worker and hit.has_failed)
        has_run_out = end.time - min(failed, default=inf) >= end.worker.setting("HOLD") - 0.3
        return has_run_out and not self._good_pages(end)

    def _many_refuse(self):
        dead = [site for site, hits in self.fetches.items() if any(h.answer == DEAD for h in hits)]
        return len(dead) > MANY_CLOSED_PORTS

    def _agent_of(self, end):
        return None

    def _before(self, end, hits):
        return [hit for hit in hits if hit.sent <= end.time]

    def _own(self, end):
        hits = self._before(end, self.by_host[end.site.host])
        return [hit for hit in hits if hit.worker is end.worker and not hit.rules_of]

    def _tries(self, end):
        return [hit for hit in self._own(end) if hit.url == end.url]

    def _good_pages(self, end):
        good = (hit for hit in self._own(end) if hit.is_page and not hit.answer.is_cached)
        return [hit for hit in good if hit.site is end.site and hit.landed <= end.time]

    def _failed_pages(self, end):
        hits = self._before(end, self.by_host[end.site.host])
        return [hit for hit in hits if hit.has_failed and not hit.rules_of]

    # Whatever stock Scrapy fetches and the site allows, we fetch too, in comparable time.

    def we_fetch_in_time(self, due, deadline):
        """`due` holds URLs. The caller works out both from its crawl with stock Scrapy."""
        got = {end.url for end in self.ends if end.how == "ok"}
        assert sorted(due - got) == []
        own = [hit for hit in self.pages if hit.url in due and hit not in self.canaries]
        assert [hit for hit in own if hit.sent > deadline][-1:] == [], f"due by {deadline}"
