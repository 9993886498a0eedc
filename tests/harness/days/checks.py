"""The judge of the promises, told of expiring copies and the shared store, and a fleet's checks."""

import logging
from itertools import accumulate

from tests.harness.days import internals
from tests.harness.days.sites import Moved
from tests.harness.judge import LONGEST_STEP, ROUNDING, End, Judge
from tests.harness.spiders import LOSS

# These figures are those of the docs.
LEASE = 20
LONGEST_REST = 300
LONGEST_WAIT_FOR_A_REFRESH = 5


def most_at_once(hits):
    steps = sorted([(hit.sent, 1) for hit in hits] + [(hit.landed, -1) for hit in hits])
    return max(accumulate(step for _, step in steps), default=0)


class Checks(Judge):
    def __init__(self, fleet):
        self.fleet = fleet
        self.orders = {(w, order.url): order for w in fleet.workers for order in w.orders}
        ends = [
            End(worker, fleet.sites.of(url), url, time, how)
            for (worker, url), order in self.orders.items()
            for time, how in order.ends
        ]
        super().__init__(fleet.hits, ends)
        self._files = {}

    def all(self):
        self.no_error_is_logged()
        self.a_stop_is_prompt()
        self.every_request_ends_once()
        self.nothing_is_left_held()
        self.keeps_the_first_three_promises()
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

    def nothing_is_left_held(self):
        assert self.fleet.tasks_left == []
        for worker in self.fleet.workers:
            assert worker.outside == 0
            assert internals.left_held(worker.crawler) == {}
        assert [hit for hit in self.fleet.hits if hit.sent > hit.worker.closed] == []

    def limits_hold(self):
        for worker in self.fleet.workers:
            own = [h for h in self.pages if h.worker is worker and h not in self.canaries]
            scheduled = [hit for hit in own if not self.orders[worker, hit.url].direct]
            assert most_at_once(scheduled) <= worker.settings["CONCURRENT_REQUESTS"]
            process = worker.process
            fetches = [h for h in self.fleet.hits if h.rules_of and h.worker.process is process]
            assert most_at_once(fetches) <= process.open_files // 4

    def _is_earned(self, end):
        if end.how == "abandoned":
            return self.orders[end.worker, end.url].direct and end.time >= end.worker.stopped
        return end.how == "cancelled" or super()._is_earned(end)

    def _agent_of(self, end):
        return self.orders[end.worker, end.url].agent

    def _current_files(self, hit):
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

        # While a refresh hangs, the last good copy serves.
        for refresh in self.fetches[hit.site]:
            hangs_from = refresh.sent + LONGEST_WAIT_FOR_A_REFRESH - ROUNDING
            if refresh.worker is worker and hangs_from <= now and since < refresh.landed:
                yield from good if hangs_from < refresh.landed else ()

        # In an outage the last good copy serves until the next attempt is due.
        failed = [fetch.landed for fetch in fetches if not fetch.is_file]
        rest = LONGEST_REST if has_store else LONGEST_STEP
        is_outage = failed and since < max(failed) + rest + lag
        if is_outage or (fetches and isinstance(fetches[-1].answer, Moved)):
            yield from good

    def _store_lag(self):
        hangs = sum(ends - begins for begins, ends in (w.store_hangs for w in self.fleet.workers))
        return 4 * self.fleet.store_latency + hangs + ROUNDING

    def _store_worked(self, begins, ends):
        if not self.fleet.workers[0].setting("STATE_FILE"):
            return False
        faults = [(a, b + 2 + 4 * self.fleet.store_latency) for a, b in self.fleet.store_outages]
        return not any(a < ends and begins - LEASE < b for a, b in faults)

    def _was_told(self, happened, now):
        spread = getattr(*internals.POLL_INTERVAL) + 5 * self.fleet.store_latency
        return now > happened + spread and self._store_worked(happened, now)
