"""Putting sites, workers and a store together, by hand or from a seed."""

import random
import sqlite3

from scrapy_robots_rfc._admission.hosts import Process
from scrapy_robots_rfc._core.options import Options
from scrapy_robots_rfc._stores.sqlite.file import _SCHEMA
from scrapy_robots_rfc._stores.sqlite.store import SqliteStore
from tests.simulation.loop import Loop, SimulatedClock
from tests.simulation.web import AGENTS, DEAD, HANGS, OK, File, Moved, Refuse, Site, Timeline, Web
from tests.simulation.worker import FailingStore, Request, Setup, Worker

HOUR = 3600


class World:
    def __init__(self, sites, seed=0):
        self.rng, self.loop = random.Random(seed), Loop()
        self.began = self.loop.time
        self.web = Web(self.loop, self.rng, sites)
        self.workers, self.requests = [], []
        self.store_latency, self.store_outages, self.stalls = 0.001, [], []
        self._database = None

    def process(self, open_files=4096):
        clock = SimulatedClock(self.loop, lambda: self.store_latency * self.rng.uniform(0.2, 0.5))
        return clock, Process(open_files)

    def worker(self, setup=None, process=None, store=False):
        setup = setup or Setup()
        clock, shared = process or self.process()
        if store:
            if not self._database:
                self._database = sqlite3.connect(":memory:")
                self._database.executescript("".join(f"CREATE {one};" for one in _SCHEMA.values()))
            in_memory = type("InMemory", (SqliteStore,), {"_db": self._database})
            real = in_memory("unused", setup.options.max_crawl_delay, clock.now, clock.now)
            store = FailingStore(real, self._store_is_down)
        self.workers.append(Worker(self.web, clock, shared, setup, store or None))
        return self.workers[-1]

    def ask(self, worker, requests, after=0):
        requests = [Request(one) if isinstance(one, str) else one for one in requests]
        self.requests += [(worker, request) for request in requests]
        worker.add_later(after, requests)
        return requests

    def stall(self, worker, after, seconds):
        begins = self.began + after
        self.stalls.append((begins, begins + seconds))
        self.loop.at(begins, lambda: setattr(worker.clock, "stalled_until", begins + seconds))

    def run(self):
        try:
            self.loop.run()
        finally:
            if self._database:
                self._database.close()
        return self

    def _store_is_down(self):
        return any(begins <= self.loop.time < ends for begins, ends in self.store_outages)


def seeded(seed, hosts=None):
    """A day of crawling in bursts, in which something goes wrong in most of them."""
    rng = random.Random(seed)
    bursts = sorted([0, *(rng.uniform(0, 24 * HOUR) for _ in range(3))])

    def moment():
        return rng.choice(bursts) + rng.choice([3, 30, 300]) * rng.random()

    sites = _sites(rng, hosts or rng.choice([2, 5, 12]), lambda: 1000 + moment())
    world = World(sites, seed)
    has_store = rng.random() < 0.5
    if has_store:
        world.store_latency = rng.choice([0.001, 0.08, 1.5])
        for begins in [1000 + moment() for _ in range(rng.choice([0, 0, 2]))]:
            world.store_outages.append((begins, begins + rng.choice([1, 10, 100])))
    options = Options(
        max_crawl_delay=rng.choice([60, 300]),
        clamp_crawl_delay=rng.random() < 0.2,
        hold=rng.choice([20, 120]),
    )
    process = world.process(rng.choice([16, 4096]))
    for _ in range(rng.choice([1, 1, 2, 3])):
        setup = Setup(
            options,
            ttl=rng.choice([2, 60, 600, 86400]),
            cache_size=rng.choice([1, 3, 1000]),
            concurrency=rng.choice([1, 4, 16]),
            our_queue=rng.random() < 0.75,
            slot_wait=rng.choice([None, None, lambda: rng.choice([0, 0, 0.3, 3])]),
        )
        process = process if rng.random() < 0.4 else world.process(rng.choice([16, 4096]))
        worker = world.worker(setup, process, has_store)
        for burst in bursts:
            for _ in range(2):
                some = rng.sample(sites, max(len(sites) // 3, 1))
                requests = [_request(rng, site) for site in some for _ in range(rng.randint(1, 6))]
                world.ask(worker, requests, burst + rng.choice([0, 20]) * rng.random())
        if rng.random() < 0.3:
            worker.clock.call_later(moment(), worker.stop)
        if has_store and rng.random() < 0.2:
            world.stall(worker, moment(), rng.choice([3, 45]))
    return world


def _request(rng, site):
    direct = rng.random() < 0.15
    return Request(
        f"{site.url}/{rng.randrange(4)}/{rng.getrandbits(40)}",
        AGENTS[rng.random() < 0.25],
        rng.choice([0, 0, 0, 1, 5, rng.randrange(50)]),
        direct,
        rng.choice([None, 0.1, 5, 50]) if direct else None,
    )


def _sites(rng, hosts, moment):
    urls = []
    for n in range(hosts):
        others = rng.choice([[], [], [f"https://h{n}.test"], [f"http://h{n}.test."]])
        urls += [f"http://h{n}.test", *others]

    def file():
        delay = rng.choice([0, 0, 0, 0.2, 1, 5, 40, 100])
        return File(rng.randrange(4), (delay, rng.choice([delay, delay, 2 * delay + 1])))

    def timeline(good, faults):
        changes = []
        for begins in sorted(moment() for _ in range(rng.choice([0, 1, 2, 4]))):
            changes.append((begins, rng.choice([good(), *faults])))
            changes.append((begins + rng.choice([2, 13, 60, 1000]), good()))
        return Timeline(good(), *sorted(changes, key=lambda change: change[0]))

    def site(url):
        moved = Moved(f"{rng.choice(urls)}/robots.txt")
        refusals = [Refuse(), Refuse(429), Refuse(429, 7), Refuse(503, 45), Refuse(429, 500), DEAD]
        robots = timeline(file, [Refuse(), HANGS, DEAD, moved])
        return Site(url, robots, timeline(lambda: OK, refusals), rng.choice([0.01, 0.2, 1.5]))

    return [site(url) for url in urls]
