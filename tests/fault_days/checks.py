"""The promises, judged by what the sites saw and what the spiders got."""

import logging
from collections import defaultdict
from itertools import accumulate, pairwise

from tests.fault_days import internals
from tests.fault_days.sites import DEAD, OK, Moved, Page, Refuse
from tests.spiders import LOSS

ROUNDING = 0.005

# These figures are those of the docs.
LEASE = 20
LONGEST_STEP = 30  # between two attempts at robots.txt
REST_AFTER_GIVING_UP = 300
MANY_CLOSED_PORTS, DEAD_LIST_HOLD = 20, 15
ATTEMPTS = 3  # that Scrapy makes at a page


def most_at_once(hits):
    steps = sorted([(hit.sent, 1) for hit in hits] + [(hit.landed, -1) for hit in hits])
    return max(accumulate(step for _, step in steps), default=0)


def delay_to_keep(worker, asked):
    longest = worker.setting("MAX_CRAWL_DELAY")
    return asked if asked <= longest else longest if worker.setting("CLAMP_CRAWL_DELAY") else 0


class Checks:
    def __init__(self, fleet):
        self.fleet = fleet
        self.by_host, self.fetches = defaultdict(list), defaultdict(list)
        for hit in fleet.hits:
            self.by_host[hit.site.host].append(hit)
            if hit.rules_of:
                self.fetches[hit.rules_of].append(hit)
        self.pages = [hit for hit in fleet.hits if not hit.rules_of]
        self.orders = {(w, order.url): order for w in fleet.workers for order in w.orders}
        self._files = {}

    def all(self):
        self.no_error_is_logged()
        self.a_stop_is_prompt()
        self.every_request_ends_once()
        self.nothing_is_left_held()
        self.nothing_leaves_without_a_current_verdict()
        self.no_gap_is_short()
        self.no_retry_after_is_broken()
        self.nothing_is_lost_to_a_short_outage()
        self.limits_hold()

    def no_error_is_logged(self):
        for record in self.fleet.records:
            is_loss = LOSS.match(record.getMessage()) or record.msg.startswith("Gave up retrying")
            assert record.levelno < logging.ERROR or is_loss, logging.Formatter().format(record)

    def a_stop_is_prompt(self):
        """Only direct downloads, pages in a slot and the store's flush may hold up a stop."""
        for worker in self.fleet.workers:
            slot = 1.5 * max(s.get("delay", 0) for s in worker.settings["DOWNLOAD_SLOTS"].values())
            slot = max(slot, 1.5 * worker.settings.get("DOWNLOAD_DELAY", 0))
            busy_until = worker.stopped
            for hit in (hit for hit in self.pages if hit.worker is worker):
                if not self.orders[worker, hit.url].direct:
                    assert hit.sent < busy_until + slot + 1, (worker.stopped, hit)
                busy_until = max(busy_until, hit.landed)
            for order in worker.orders:
                if order.direct and order.ends:
                    busy_until = max(busy_until, order.ends[0][0])
            if not any(worker.store_hangs):
                assert worker.closed < busy_until + slot + 3 + self.fleet.store_latency, worker

    def every_request_ends_once(self):
        for worker in self.fleet.workers:
            given = [order for order in worker.orders if order.given is not None]
            assert [order for order in given if len(order.ends) > 1] == []
            unended = [order for order in given if not order.ends]
            assert len(unended) == worker.queued, unended
            assert not unended or worker.stat("finish_reason") != "finished", unended
        got = [(hit.worker, hit.url) for hit in self.pages if hit.answer == OK and hit.is_read]
        assert len(got) == len(set(got))

    def nothing_is_left_held(self):
        assert self.fleet.tasks_left == []
        for worker in self.fleet.workers:
            assert worker.outside == 0
            assert internals.left_held(worker.crawler) == {}
        assert [hit for hit in self.fleet.hits if hit.sent > hit.worker.closed] == []

    def nothing_leaves_without_a_current_verdict(self):
        for hit in self.pages:
            assert any(file.allows(hit.url) for file in self._current_files(hit)), hit

    def no_gap_is_short(self):
        for hits in self.by_host.values():
            for before, hit in pairwise(hits):
                is_apart = before.worker.process is not hit.worker.process
                if is_apart and not self._store_worked(before.sent, hit.sent):
                    continue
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
        spread = getattr(*internals.POLL_INTERVAL) + 5 * self.fleet.store_latency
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
                    if hit.sent > refused.landed + spread:
                        assert not self._store_worked(refused.landed, hit.sent), (refused, hit)

    def nothing_is_lost_to_a_short_outage(self):
        for (worker, _), order in self.orders.items():
            for time, end in order.ends:
                assert self._is_earned(worker, order, time, end), f"{end}: {worker} {order}"

    def limits_hold(self):
        for worker in self.fleet.workers:
            own = [hit for hit in self.pages if hit.worker is worker]
            scheduled = [hit for hit in own if not self.orders[worker, hit.url].direct]
            assert most_at_once(scheduled) <= worker.settings["CONCURRENT_REQUESTS"]
            process = worker.process
            fetches = [h for h in self.fleet.hits if h.rules_of and h.worker.process is process]
            assert most_at_once(fetches) <= process.open_files // 4

    def _is_earned(self, worker, order, time, end):
        """Whether the site did something that explains how a request ended."""
        site = self.fleet.sites.of(order.url)
        longest, hold = worker.setting("MAX_CRAWL_DELAY"), worker.setting("HOLD")
        fetches = [hit for hit in self.fetches[site] if hit.sent <= time]
        files = [hit.answer for hit in fetches if hit.is_file]
        pages = [hit for hit in self.by_host[site.host] if hit.sent <= time and not hit.rules_of]
        own = [hit for hit in pages if hit.url == order.url and hit.worker is worker]
        refused = [hit for hit in pages if isinstance(hit.answer, Refuse)]
        told_to_go = any((hit.answer.retry_after or 0) > longest for hit in refused)
        was_held = bool(refused) and time - refused[0].sent >= hold
        match end:
            case "ok":
                return isinstance(own[-1].answer, Page)
            case "rule":
                return any(not file.allows(order.url) for file in files)
            case "crawl_delay":
                return any(file.delay(order.agent) > longest for file in files)
            case "unreachable":
                failed = [hit for hit in fetches if not hit.is_file]
                hold = min(hold, DEAD_LIST_HOLD) if self._many_refuse() else hold
                return bool(failed) and time - failed[0].sent >= hold - 0.3
            case "backoff":
                return told_to_go or (was_held and len({hit.url for hit in refused}) >= 100)
            case "failed":  # only a network error or a page's own fault uses up its retries
                others = [hit for hit in pages if hit.landed > own[0].sent]
                is_own_fault = any(not isinstance(hit.answer, Refuse) for hit in others)
                return told_to_go or (len(own) >= ATTEMPTS and (is_own_fault or was_held))
            case "abandoned":
                return order.direct and time >= worker.stopped
        return end == "cancelled"

    def _current_files(self, hit):
        """Return the files that a request could rightly have been judged by."""
        if hit not in self._files:
            self._files[hit] = {fetch.answer for fetch in self._current_fetches(hit)}
        return self._files[hit]

    def _current_fetches(self, hit):
        worker, now = hit.worker, hit.sent
        has_store = bool(worker.setting("STATE_FILE"))
        fetches = [f for f in self.fetches[hit.site] if f.worker is worker or has_store]
        fetches = [fetch for fetch in fetches if fetch.landed <= now]
        good = [fetch for fetch in fetches if fetch.is_file]
        lag = self._store_lag() if has_store else ROUNDING

        # A copy that expired within the wait serves the one request that comes next. It came
        # from the site or the store after the crawler's last request to the host.
        earlier = [one for one in self.by_host[hit.site.host] if one.sent < now]
        since = max((one.sent for one in earlier if one.worker is worker), default=0)
        since = max(since, self.orders[worker, hit.url].given)
        for fetch in good:
            expires = fetch.landed + worker.setting("CACHE_TTL") + lag
            if now < expires or since < (expires if has_store else fetch.landed + lag):
                yield fetch

        # In an outage the last good copy serves until the next attempt is due.
        failed = [fetch.landed for fetch in fetches if not fetch.is_file]
        rest = REST_AFTER_GIVING_UP if has_store else LONGEST_STEP
        is_outage = failed and since < max(failed) + rest + lag
        if is_outage or (fetches and isinstance(fetches[-1].answer, Moved)):
            yield from good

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

    def _store_lag(self):
        hangs = sum(ends - begins for begins, ends in (w.store_hangs for w in self.fleet.workers))
        return 4 * self.fleet.store_latency + hangs + ROUNDING

    def _store_worked(self, begins, ends):
        """Whether crawlers of different processes could tell each other meanwhile."""
        if not self.fleet.workers[0].setting("STATE_FILE"):
            return False
        faults = [(a, b + 2 + 4 * self.fleet.store_latency) for a, b in self.fleet.store_outages]
        return not any(a < ends and begins - LEASE < b for a, b in faults)

    def _many_refuse(self):
        dead = [site for site, hits in self.fetches.items() if any(h.answer == DEAD for h in hits)]
        return len(dead) > MANY_CLOSED_PORTS
