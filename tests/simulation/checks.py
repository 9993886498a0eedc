"""The promises, judged by what the sites saw and not by what the workers believed."""

from collections import defaultdict
from itertools import pairwise

from scrapy_robots_rfc._core import refresh
from scrapy_robots_rfc._stores import client as pauses
from scrapy_robots_rfc._stores.protocol import LEASE
from tests.simulation.web import DEAD, Moved, Refuse

ROUNDING = 0.002


class Checks:
    def __init__(self, world):
        self.world = world
        self.by_host, self.fetches = defaultdict(list), defaultdict(list)
        for hit in world.web.hits:
            self.by_host[hit.site.host].append(hit)
            if hit.for_origin:
                self.fetches[hit.for_origin.origin].append(hit)
        self.pages = [hit for hit in world.web.hits if not hit.for_origin]
        self._files = {}

    def all(self):
        self.the_crawl_ends()
        self.every_request_ends_once()
        self.nothing_is_left_held()
        self.nothing_leaves_without_a_current_verdict()
        self.no_gap_is_short()
        self.no_pause_is_broken()
        self.nothing_is_lost_to_a_short_outage()
        self.limits_hold()

    def the_crawl_ends(self):
        for worker in self.world.workers:
            assert worker.closed, f"stuck with {len(worker.active)} + {len(worker.queued)}"
            assert worker.crashes == []
            if not self.world.stalls:  # a page in its slot, its download, and the store's flush
                assert worker.closed - worker.stopped < 3 + 4.5 + 2 + self.world.store_latency

    def every_request_ends_once(self):
        queued = {worker: worker.queued for worker in self.world.workers}
        for worker, request in self.world.requests:
            assert len(request.ends) + queued[worker].count(request) == 1, request

    def nothing_is_left_held(self):
        for worker in self.world.workers:
            parts, capacity = worker.parts, worker.parts.room.capacity
            sockets, paces = worker.process.sockets, worker.process.paces.values()
            held = [
                *(parts.trips.by_request, parts.jobs, parts.leases, sockets, sockets.next_up),
                *(capacity.excused, capacity.downloading, capacity._line),
                *(pace._taken or pace._line or pace.users for pace in paces),
            ]
            assert not any(held), held

    def nothing_leaves_without_a_current_verdict(self):
        for hit in self.pages:
            assert any(file.allows(hit.url) for file in self.current_files(hit)), hit

    def no_gap_is_short(self):
        for hits in self.by_host.values():
            for before, hit in pairwise(hits):
                if before.worker.process is not hit.worker.process and not self._store_held(
                    before.sent, hit.sent
                ):
                    continue
                asked, asked_before = self._asked(hit), self._asked(before)
                # One that left with no delay known is counted from its sending, and only at home.
                if asked and asked_before:
                    assert hit.arrived - before.arrived >= asked - ROUNDING, (before, hit, asked)
                elif asked and before.worker is hit.worker:
                    assert hit.arrived - before.sent >= asked - ROUNDING, (before, hit, asked)
                same_file = before.site is hit.site and len(self._only_file(before, hit)) == 1
                if (
                    asked_before and same_file and before.worker is hit.worker
                ):  # the largest among agents
                    assert hit.arrived - before.arrived >= asked_before - ROUNDING, (before, hit)

    def no_pause_is_broken(self):
        spread = pauses.ASK_EVERY + 5 * self.world.store_latency
        for refused in self.pages:
            if not isinstance(refused.reply, Refuse):
                continue
            options, asked = refused.worker.setup.options, refused.reply.retry_after or 0
            asked = min(asked, options.max_crawl_delay) if options.clamp_crawl_delay else asked
            for hit in self.by_host[refused.site.host]:
                if refused.landed < hit.sent < refused.landed + asked - ROUNDING:
                    assert hit.worker.process is not refused.worker.process, (refused, hit)
                    late = hit.sent > refused.landed + spread
                    assert not (late and self._store_held(refused.landed, hit.sent)), (refused, hit)

    def nothing_is_lost_to_a_short_outage(self):
        for worker, request in self.world.requests:
            site = next(s for s in self.world.web.sites.values() if f"{s.url}/" in request.url)
            options = worker.setup.options
            for time, end in request.ends:
                fetches = [hit for hit in self.fetches[site.origin] if hit.sent <= time]
                files = [hit.reply for hit in fetches if hit.is_file]
                pages = [h for h in self.by_host[site.host] if h.sent <= time and not h.for_origin]
                refused = [hit for hit in pages if isinstance(hit.reply, Refuse)]
                if end == "rule":
                    assert any(not file.allows(request.url) for file in files), request
                elif end == "crawl_delay":
                    assert any(f.delay(request.agent) > options.max_crawl_delay for f in files)
                elif end == "unreachable":
                    failed = [hit for hit in fetches if not hit.is_file]
                    hold = min(options.hold, refresh.DEAD_LIST_HOLD if self._is_broad else 1e9)
                    assert time - failed[0].sent >= hold - 0.3, request
                elif end == "backoff":
                    longest = max(hit.reply.retry_after or 0 for hit in refused)
                    lasted = refused[-1].landed - refused[0].landed
                    assert longest > options.max_crawl_delay or lasted >= options.hold, request
                elif end == "failed":  # only a network error or a page's own fault uses retries
                    own = [hit for hit in pages if hit.url == request.url]
                    others = [hit for hit in pages if hit.landed > own[0].sent]
                    blamed = any(not isinstance(hit.reply, Refuse) for hit in others)
                    lasted = own[-1].landed - refused[0].landed if refused else 0
                    too_long = any((hit.reply.retry_after or 0) > 60 for hit in refused)
                    assert blamed or too_long or lasted >= options.hold, request

    def limits_hold(self):
        for worker in self.world.workers:
            assert worker.most["pages"] <= worker.concurrency
            assert worker.most["sockets"] <= worker.process.sockets._limit

    def current_files(self, hit):
        """Return the files that a request could rightly have been judged by."""
        if hit not in self._files:
            self._files[hit] = set(self._current_files(hit))
        return self._files[hit]

    def _current_files(self, hit):
        worker, now = hit.worker, hit.sent
        fetches = [
            fetch
            for fetch in self.fetches[hit.site.origin]
            if fetch.landed <= now and (fetch.worker is worker or worker.has_store)
        ]
        good = [fetch for fetch in fetches if fetch.is_file]
        lag = self._lag() if worker.has_store else 0
        yield from (fetch.reply for fetch in good if now < fetch.landed + worker.setup.ttl + lag)

        # The last good copy, until the next attempt is due: 30 s, and the host's delay.
        failed = [fetch for fetch in fetches if not fetch.is_file]
        rest = refresh.REST_AFTER_GIVING_UP if worker.has_store else 30 + 300
        lately = failed and now < failed[-1].landed + rest + 300 * worker.has_store + lag
        if lately or (fetches and isinstance(fetches[-1].reply, Moved)):
            yield from (fetch.reply for fetch in good)

        # A copy that expired within the wait serves the one request that comes next.
        earlier = self.by_host[hit.site.host]
        sent = [one.sent for one in earlier[: earlier.index(hit)] if one.worker is worker]
        for told, origin, _ in worker.told:
            if origin == hit.site.origin and max(sent, default=0) - ROUNDING <= told <= now:
                is_outage = failed and failed[-1].landed > told - rest - 300 - lag
                fresh = [f for f in good if told < f.landed + worker.setup.ttl + lag]
                yield from (fetch.reply for fetch in (good if is_outage else fresh))

    def _asked(self, hit):
        if hit.for_origin:
            return 0
        options = hit.worker.setup.options
        # A newer file may lift the delay while the older one's verdict still stands.
        return min(options.delay_for(file.delay(hit.agent)) for file in self._only_file(hit, hit))

    def _only_file(self, before, hit):
        if before.for_origin:
            return set()
        newer = [f for f in self.fetches[before.site.origin] if f.landed <= hit.sent]
        newer = [f.reply for f in newer if f.is_file][-1:]
        later = set() if hit.for_origin else self.current_files(hit)
        return self.current_files(before) | later | set(newer)

    def _lag(self):
        return 4 * self.world.store_latency + sum(b - a for a, b in self.world.stalls) + ROUNDING

    def _store_held(self, begins, ends):
        """Whether workers of different processes could tell each other meanwhile."""
        if not self.world.workers[0].has_store:
            return False
        faults = [(a, b + 2 + 4 * self.world.store_latency) for a, b in self.world.store_outages]
        return not any(a < ends and begins - LEASE < b for a, b in faults)

    @property
    def _is_broad(self):
        dead = {
            hit.for_origin.origin
            for hit in self.world.web.hits
            if hit.for_origin and hit.reply == DEAD
        }
        return len(dead) > refresh.MANY_REFUSING
